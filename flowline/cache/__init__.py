"""Keeps the results of the steps that have `cache=`. It knows nothing of queues or workers.

| module | job |
|---|---|
| `step_cache` | what one run asks of one step's cache: find a row, and record and store a call |
| `identity` | the part of the key that stands for the step's code and settings |
| `settings` | whether one of those is changed during the run |
| `dependencies` | what a call read, and whether that is still the same |
| `values` | results as bytes |
| `store` | the entries of one identity, in append-only files |
| `folder` | a whole cache on disk: its owner, its size, and what goes when it is full |
"""
