"""Fair scores for a model that cannot be retrained (Hu, Ratz and Charpentier)."""
