"""Keeps track of imported files that change, and mends libraries that expect code in files."""
