"""Tells whether a call would give what it gave before: by its code, its values, and what it read as it ran.

| question | answer |
|---|---|
| Are the code and its settings the same? | `hashing.Hasher().digest(func)` |
| Are the arguments the same? | `keys.value_key(arguments)` |
| What does the call read? | `with reads.recording() as seen:` |
| Is that still the same? | `snapshot.take_snapshot(seen, ...)`, which is plain data, and later its `change(...)` |

Whatever cannot be told raises `errors.Opaque`. This module imports none of them, since each run imports `reads`.
"""
