"""Starts the runs of a pipeline, and gives their rows to the user."""
