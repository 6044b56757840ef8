"""The back end of `executor="ray"`, which is that of processes with actors for workers."""
