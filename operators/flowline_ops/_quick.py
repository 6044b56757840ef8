"""The base of operators that do too little for threads to help."""

from flowline import Operator


class QuickOperator(Operator):
    """An operator that keeps no state, so it needs no lock, and whose call costs less than handing it to a thread."""

    thread_safe = True
    wants_threads = False
