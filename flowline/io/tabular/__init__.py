"""The Arrow machinery behind the table nodes, which import it on first use."""

from flowline.extras import require

require("pyarrow", extra="data")
