"""Evidence for a reviewer: what recipients will get from a converted table."""
