"""Forwards to `flowline.io.documents.json_reading`."""

from flowline.io.documents.json_reading import loads as loads
