"""What the tests of the language share."""

from flowline import pipe

#: An input `xs`, expanded into `x`.
items = pipe.input("xs").flat_map("xs", "x", iter)
#: Inputs `xs` and `ys`, expanded into the siblings `x` and `y`.
siblings = pipe.input("xs", "ys").flat_map("xs", "x", iter).flat_map("ys", "y", iter)


def same(value):
    return value


def ticks(count):
    """Values with stamps that are 100 ms apart."""
    return ((i, i * 100) for i in range(count))


class Counted:
    """An endless source of 0, 1, 2, ... that knows how many items were taken."""

    def __init__(self):
        self.taken = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.taken += 1
        return self.taken - 1
