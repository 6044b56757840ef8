"""Moved to `flowline.io.sql.writing`."""

from flowline.io.sql.writing import _Change as _Change
