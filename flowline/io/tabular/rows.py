"""Moved to `flowline.io.table.rows`."""

from flowline.io.table.rows import without_index as without_index
