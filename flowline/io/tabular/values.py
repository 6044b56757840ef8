"""Moved to `flowline.io.table.values`."""

from flowline.io.table.values import values_of as values_of
