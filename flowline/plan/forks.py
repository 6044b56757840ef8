"""Finds the paired time windows whose rows come from separate loops.

Run one after the other, the first loop's windows would all wait for the second's. As lines of their
own, the pair can pull whichever is behind.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowline.model.ops import Fork, Loop, Op, Pair, Place, Value


def needs(op: Op) -> Iterator[Op]:
    """The ops without which `op` cannot run."""
    yield from (slot.op for slot in op.reads())
    if op.place.flow.parent:
        yield op.place.flow.maker
    if isinstance(op, Pair):
        yield from op.feeds


def flatten(ops: Iterable[Op]) -> Iterator[Op]:
    """`ops`, and all inside their forks."""
    for op in ops:
        yield op
        if isinstance(op, Fork):
            yield op.pair
            yield from flatten(inner for branch in op.branches for inner in branch)


def find_forks(ops: list[Op]) -> list[Op]:
    """`ops`, with each pair of independent branches replaced, together with those branches, by one `Fork`."""
    for pair in [op for op in reversed(ops) if isinstance(op, Pair)]:
        if pair not in ops:
            continue  # It is inside a branch now, whose own line will look at it.
        owner = {inner: op for op in ops for inner in flatten([op])}
        branches: list[set[Op]] = []
        for feed in pair.feeds:
            branch = _leading_to(feed, pair.place, owner)
            joined = branch.union(*(other for other in branches if other & branch))
            branches = [other for other in branches if not other & branch] + [joined]
        if len(branches) > 1:
            fork = _fork(pair, [[op for op in ops if op in branch] for branch in branches])
            taken = {pair}.union(*branches)
            first = next(op for op in ops if op in taken)
            ops = [fork if op is first else op for op in ops if op is first or op not in taken]
    return ops


def _leading_to(feed: Op, scope: Place, owner: dict[Op, Op]) -> set[Op]:
    """The ops that make the rows of `feed` under one row of `scope`."""
    found, stack = {feed}, [feed]
    while stack:
        for need in needs(stack.pop()):
            op = owner.get(need)
            if op is None or op in found:
                continue
            if isinstance(op, Loop | Fork | Pair) if op.place is scope else scope in op.place.lineage():
                found.add(op)
                stack.append(op)
    return found


def _fork(pair: Pair, branches: list[list[Op]]) -> Fork:
    inside = dict.fromkeys(flatten(op for branch in branches for op in branch))
    given = dict.fromkeys(slot for op in inside for slot in op.reads() if slot.op not in inside)
    after = dict.fromkeys(earlier for op in inside for earlier in op.after if earlier not in inside)
    fork = Fork(pair=pair, branches=branches, args=[*map(Value, given)], after=tuple(after))
    fork.place = pair.place
    return fork
