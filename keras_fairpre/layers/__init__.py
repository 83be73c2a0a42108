"""Encodings, networks and noise that several packages use."""
