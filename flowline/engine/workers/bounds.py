"""How much a step with workers may have in flight."""

#: The most rows. It is far above the number of workers so that one slow row does not idle the rest.
MAX_ROWS = 4096
#: The most bytes of rows that wait for workers, and again of results that wait to be read.
BUDGET = 64 << 20
#: The most children that a flat_map's worker makes ahead of their reader.
MAX_CHILDREN = 256


def most_in_flight(workers: int, batch_size: int | None) -> int:
    return max(MAX_ROWS, 4 * (workers + 1) * (batch_size or 1))


def most_shared_rows(workers: int, batch_size: int) -> tuple[int, int]:
    """How many rows wait for a shared step before each run may add only one, and how many of them may be one run's."""
    return 4 * (workers + 1) * batch_size, (workers + 1) * batch_size
