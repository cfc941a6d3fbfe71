"""Keeps, confines and copies the process."""
