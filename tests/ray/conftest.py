import os

# test_offline.py runs these, in a network namespace of their own.
collect_ignore = [] if os.environ.get("RAY_TESTS_ARE_OFFLINE") else ["on_cluster"]
