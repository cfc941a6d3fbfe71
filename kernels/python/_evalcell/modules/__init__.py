"""Keeps track of imported files that change, and patches libraries that expect code in files."""
