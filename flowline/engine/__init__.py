"""Runs a planned line: `codegen` writes its loops, `workers` has its queues and back ends, and `runtime` the rest."""
