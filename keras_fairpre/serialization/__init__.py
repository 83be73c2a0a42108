"""Stored records, model directories, checksums, format versions and migrations."""
