"""Writes a generator function for each stage of a line."""
