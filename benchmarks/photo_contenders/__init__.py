"""The contenders of the photo benchmark, a module for each library.

A module has `contenders(work)`, which gives each of its ways to do that work a name and an `Epoch`. It runs in a
process of its own, some in an environment that has only their library and NumPy: see `process.py`.
"""
