collect_ignore = ["frameworks.py"]  # Looking for doctests would import it, and the quick suite has no Lightning.
