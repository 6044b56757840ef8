"""What all table formats share: the base of their nodes, and the conversions between Arrow and Python values."""
