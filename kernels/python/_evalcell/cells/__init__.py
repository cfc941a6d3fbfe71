"""Compiles and runs cells, with their tools."""
