"""Forwards to `flowline.io.documents.json_writing`."""

from flowline.io.documents.json_writing import dumps as dumps
