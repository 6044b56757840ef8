"""Moved to `flowline.io.table.incoming`."""

from flowline.io.table.incoming import Incoming as Incoming
