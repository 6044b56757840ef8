"""Moved to `flowline.io.table.exposing`."""

from flowline.io.table.exposing import expose_paths as expose_paths
