"""Blocks: many rows that travel as one array for each column, with no Python object for a row."""
