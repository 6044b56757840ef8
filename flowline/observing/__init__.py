"""Watching a run: live counts, profiles, traces and progress bars. A run that is not watched imports none of it."""
