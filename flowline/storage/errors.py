"""The error that storage and the data sources above it share."""


class DataError(ValueError):
    """Data is damaged or ambiguous, or would not survive being saved. The message says what settles it."""

    __module__ = "flowline.io.errors"  # Tracebacks name the package that users import it from.
