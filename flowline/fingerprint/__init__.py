"""Tells whether a call would give what it gave before: by its code, its values, and what it read as it ran."""
