"""How a plan runs: generated loops, windows, queues and workers."""
