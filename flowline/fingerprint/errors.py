"""The error for what cannot be fingerprinted."""


class Opaque(Exception):
    """There is no telling whether something has changed. The message names it."""
