"""The back end of `executor="process"`."""
