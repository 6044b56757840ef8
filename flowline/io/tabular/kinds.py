"""Moved to `flowline.io.table.kinds`."""

from flowline.io.table.kinds import holds_arrays as holds_arrays
from flowline.io.table.kinds import is_json as is_json
