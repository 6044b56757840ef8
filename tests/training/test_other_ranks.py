"""Epochs that go on from the last one's end, resumed on another number of ranks."""

import random
from itertools import count, islice

import pytest

from flowline import mix, pipe
from flowline.io import Files
from tests.training.test_defaults import flat, odd, same
from tests.training.test_resume import Counting, Reiterable, through_a_file


def batches(size):
    return pipe.input("n").window("n", "n", size, size, list).output("n")


def resumed(p, source, ranks, states, **options):
    found = [p.dataset(source, shard=(rank, ranks), **options) for rank in range(ranks)]
    for ds in found if states else ():
        ds.load_state_dict(through_a_file(states))
    return found


class Model:
    """Ranks that read `range(length)` pass after pass. A row is the pair of its pass and its number."""

    def __init__(self, length, size, uneven):
        self.length, self.size, self.uneven, self.latest = length, size, uneven, []

    def deal(self, ranks):
        lap, last = max((row for batch in self.latest for row in batch), default=(0, -1))
        self.shards = [self._shard(rank, ranks, lap, last + 1) for rank in range(ranks)]

    def _shard(self, rank, ranks, first_lap, start):
        for lap in count(first_lap):
            rows = [(lap, n) for n in range(start if lap == first_lap else 0, self.length)]
            rows = rows[: len(rows) // ranks * ranks if self.uneven else None][rank::ranks]
            yield from (rows[at : at + self.size] for at in range(0, len(rows), self.size))

    def take(self, steps):
        taken = [list(islice(shard, steps)) for shard in self.shards]
        self.latest = [rows[-1] for rows in taken] if steps else self.latest
        return [[[n for _, n in batch] for batch in rows] for rows in taken]

    def is_level(self):
        """Whether the last batches began in one pass, side by side."""
        starts = [batch[0] for batch in self.latest]
        return all(start == (starts[0][0], starts[0][1] + rank) for rank, start in enumerate(starts))


@pytest.mark.parametrize("seed", range(300))
def test_any_number_of_ranks_goes_on_where_the_last_ones_stopped_or_is_refused(seed):
    choose = random.Random(seed)
    length, size, uneven = choose.randint(5, 90), choose.randint(1, 3), choose.choice([None, "drop"])
    source, model = choose.choice([list, Reiterable])(range(length)), Model(length, size, uneven)
    states, running, ranks, done, steps = None, [], 0, 0, 0
    for _ in range(6):
        earlier, ranks = ranks, choose.randint(1, 4)
        if done and ranks == earlier:  # Within an epoch, the same ranks take their own states.
            states = [ds.state_dict() for ds in running]
        steps = steps if done or (steps and choose.random() < 0.7) else choose.randint(1, 6)
        try:
            running = resumed(batches(size), source, ranks, states, uneven=uneven, steps_per_epoch=steps)
            if choose.random() < 0.3:
                states = [ds.state_dict() for ds in running]
                running = resumed(batches(size), source, ranks, states, uneven=uneven, steps_per_epoch=steps)
            copies = resumed(batches(size), source, ranks, states, uneven=uneven, steps_per_epoch=steps)
            next(iter(copies[0]))
        except ValueError as error:
            assert "shorter shard" in str(error) and not uneven and 1 < earlier != ranks
            assert max(next(shard) for shard in model.shards)[0][0] > 0  # Some rank is done with the first pass.
            return
        if ranks != earlier:
            assert model.is_level()
            if uneven and model.latest and 0 < length - 1 - model.latest[-1][-1][1] < earlier:
                return  # Only the rows that the old ranks drop are left, and these may come or not.
            model.deal(ranks)
        for _ in range(choose.randint(0, 3)):
            assert [list(ds) for ds in running] == model.take(steps - done)
            done = 0
        if more := choose.choice([0, choose.randint(0, steps - done - 1)]):
            assert [list(islice(ds, more)) for ds in running] == model.take(more)
            done += more
        states = choose.choice(running).state_dict()


def numbers(path):
    return range(int(path[-1]) * 100, int(path[-1]) * 100 + 24)


@pytest.mark.parametrize("counts", [(2, 4, 1), (4, 2, 3), (1, 3, 2)])
@pytest.mark.parametrize("kind", ["shuffled files", "an endless mix"])
def test_sources_that_need_uneven_go_on_in_their_one_order(kind, counts, tmp_path):
    for name in "012":
        (tmp_path / name).touch()
    source = Files(tmp_path).flat_map(lambda path: numbers(str(path)))
    if kind == "an endless mix":
        source = mix([range(9), range(100, 150)], until="forever")
    options = {"shuffle": kind == "shuffled files", "uneven": "drop", "steps_per_epoch": 6}
    seen, state = [], None
    for ranks in counts * 2:
        running = resumed(same, source, ranks, state, **options)
        seen += [n for _ in range(12 // ranks) for step in zip(*running, strict=True) for n in step]
        state = running[-1].state_dict()
    assert seen == list(same.dataset(source, **options | {"steps_per_epoch": 6 * 72}))


@pytest.mark.parametrize(("old", "new"), [(2, 4), (4, 2)])
def test_an_iterator_is_read_once(old, new):
    def ranks(number, state):
        return [resumed(same, count(), number, state, steps_per_epoch=5)[rank] for rank in range(number)]

    list(ds := ranks(old, None)[0])
    assert sorted(n for each in ranks(new, ds.state_dict()) for n in each) == list(range(5 * old, 5 * (old + new)))


def test_set_epoch_counts_from_where_the_ranks_changed_and_reads_no_earlier_row():
    source = Counting(10**9)
    old = batches(2).dataset(source, shard=(0, 2), steps_per_epoch=5)
    old.set_epoch(1000)
    ds = resumed(batches(2), source, 4, old.state_dict(), steps_per_epoch=5)[1]
    for epoch in (1000, 1003, 1001, 1000):
        ds.set_epoch(epoch)
        assert flat(ds) == list(range(20_001 + (epoch - 1000) * 40, 10**9, 4)[:10])
    assert len(source.read) < 50
    ds.set_epoch(0)
    assert next(iter(ds)) == [1, 5]


def test_another_ranks_state_serves_after_steps_per_epoch_has_changed():
    first, second = resumed(odd, range(999), 3, None, steps_per_epoch=4)[:2]
    list(first), list(second)
    ds = resumed(odd, range(999), 3, first.state_dict(), steps_per_epoch=8)[1]
    assert list(ds) == [*second, *second]


def test_without_steps_per_epoch_the_next_epoch_is_whole():
    list(ds := same.dataset(range(20), shard=(0, 2), steps_per_epoch=4))
    assert sorted(n for each in resumed(same, range(20), 3, ds.state_dict()) for n in each) == list(range(20))


@pytest.mark.parametrize("taken", [None, 2])
@pytest.mark.parametrize(
    ("p", "source", "cause"),
    [
        (odd, [1] * 99, "a step does not"),
        (pipe.input("n").shuffle("n", "n", 3).output("n"), range(99), "a step does not"),
        (same, mix([range(9), range(9)], until="forever"), "larger parts"),
        (same, range(3), "shorter shard"),
        (same, Reiterable(range(3)), "shorter shard"),
    ],
)
def test_a_place_that_cannot_be_worked_out_is_refused_with_the_cause(p, source, cause, taken):
    ds = p.dataset(source, shard=(0, 2), steps_per_epoch=4)
    (fresh,) = resumed(p, source, 1, ds.state_dict(), steps_per_epoch=4)
    assert list(fresh) == list(p.dataset(source, steps_per_epoch=4))
    list(islice(ds, taken))
    with pytest.raises(ValueError, match=f"{cause}.*set_epoch"):
        next(iter(resumed(p, source, 3, ds.state_dict(), steps_per_epoch=4)[0]))


def test_a_state_from_after_a_change_of_weights_serves_only_its_own_rank():
    def ranks(weights, states, number=2):
        source = mix([range(99), range(100, 199)], weights, until="forever")
        return resumed(same, source, number, states, uneven="drop", steps_per_epoch=4)

    states = None
    for weights in [1, 1], [1, 5]:
        states = [list(ds) and ds.state_dict() for ds in ranks(weights, states)]
    for number in 2, 3:
        with pytest.raises(ValueError, match="weights have changed"):
            list(ranks([1, 5], states[0], number)[1])


def test_a_state_of_version_1_starts_at_the_first_row_on_any_ranks_and_then_goes_on():
    state = same.dataset(range(99), shard=(0, 2), steps_per_epoch=3).state_dict()
    later = ("borrowed", "dealt", "behind", "revision", "probe", "bookmark", "origin")
    state = {name: value for name, value in state.items() if name not in later} | {"version": 1, "epoch": 5}
    seen = []
    for ranks in (3, 3, 2, 4):
        running = resumed(same, range(99), ranks, state, steps_per_epoch=3)
        seen += sorted(n for ds in running for n in ds)
        state = running[0].state_dict()
    assert seen == list(range(36))
