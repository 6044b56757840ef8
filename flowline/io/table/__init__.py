"""What all table formats share: their base class, and the conversions between Arrow and Python values."""
