"""Moved to `flowline.io.parquet.files`."""

from flowline.io.parquet.files import parts_of as parts_of
from flowline.io.parquet.files import pieces as pieces
