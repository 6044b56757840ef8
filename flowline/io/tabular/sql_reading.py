"""Moved to `flowline.io.sql.reading`."""

from flowline.io.sql.reading import NoSuchTableError as NoSuchTableError
from flowline.io.sql.reading import is_view as is_view
