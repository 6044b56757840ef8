"""The error of jobs. An exception from a node's function keeps its own type."""


class JobError(ValueError):
    """A job cannot run as it is wired, or its stored state cannot be used."""
