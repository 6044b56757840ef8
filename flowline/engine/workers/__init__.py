"""Calls a step's function somewhere else, or more than once: threads, processes, executors and coroutines."""
