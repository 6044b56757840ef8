"""Pipelines in training loops: epochs, shards, mixed sources and positions to resume from."""
