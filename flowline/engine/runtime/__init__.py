"""What generated code and workers use while a run is under way."""
