"""Watching a run: profiles and traces. A run that is not watched imports none of it."""
