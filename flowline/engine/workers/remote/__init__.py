"""What every back end needs to call a function in another process. Start with `protocol.py`."""
