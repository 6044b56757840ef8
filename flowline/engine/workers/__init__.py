"""Queues, and the workers that call the functions of their steps. Start with `queue.py`."""
