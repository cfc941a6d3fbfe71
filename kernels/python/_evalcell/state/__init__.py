"""Requests about variables, and snapshots."""
