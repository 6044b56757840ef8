import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from flowline import SchemaError, mix, pipe
from tests.training.test_resume import Counting, Reiterable, rows_and_states

same = pipe.input("n").output("n")
batches = pipe.input("n").window("n", "n", 4, 4, list).output("n")
KINDS = {"indexable": lambda rows: rows, "stream": Reiterable, "dataset": lambda rows: same.dataset(rows, shuffle=True)}


@pytest.mark.parametrize("kind", KINDS)
def test_until_first_ends_with_the_first_source_to_end(kind):
    rows = list(same.dataset(mix([KINDS[kind](range(900)), range(900, 1000)], [2, 1], until="first")))
    assert [n for n in rows if n >= 900] == list(range(900, 1000))
    assert len(set(rows)) == len(rows) == pytest.approx(300, abs=70)


def test_until_first_has_a_length_and_reaches_other_rows_in_each_shuffled_epoch():
    mixed = mix([range(900), range(900, 1000)], until="first")
    shards = [same.dataset(mixed, shuffle=True, shard=(rank, 3)) for rank in range(3)]
    first, second = ({n for ds in shards for n in ds} for _ in range(2))
    assert sum(map(len, shards)) == len(first) == len(second) == 200
    assert first != second and first & second >= set(range(900, 1000))
    assert list(same.dataset(mixed)) == list(mixed)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("large", [range(900), Reiterable(range(900))])
@pytest.mark.parametrize("kind", ["indexable", "dataset"])
def test_forever_holds_the_weights_and_starts_a_source_again_in_a_new_order(kind, large, shuffle):
    def dataset():
        mixed = mix([large, KINDS[kind](range(900, 1000))], until="forever")
        return same.dataset(mixed, shuffle=shuffle and kind == "indexable" and isinstance(large, range))

    epoch = iter(ds := dataset())
    small = [n for n in islice(epoch, 5000) if n >= 900]
    assert len(small) == pytest.approx(2500, abs=150)
    laps = {tuple(small[at : at + 100]) for at in range(0, 2000, 100)}
    assert len(laps) == 20 and all(sorted(lap) == list(range(900, 1000)) for lap in laps)
    (resumed := dataset()).load_state_dict(ds.state_dict())
    assert list(islice(resumed, 300)) == list(islice(epoch, 300))


def test_an_endless_mix_has_one_order_however_it_is_read_and_jumps_to_any_epoch():
    sources = [Counting(70), Counting(3)]
    mixed = mix(sources, [3, 1], until="forever")
    whole = list(islice(mix([range(70), range(3)], [3, 1], until="forever"), 6000))
    ds = same.dataset(mixed, shard=(1, 2), uneven="drop", steps_per_epoch=1000)
    assert [n for _ in range(3) for n in ds] == whole[1::2] == list(islice(same.stream(mixed), 1, 6000, 2))
    sources[0].read.clear()
    ds.set_epoch(10**8)
    assert len(list(ds)) == 1000 > len(sources[0].read)
    with pytest.raises(TypeError, match="no length"):
        len(same.dataset(mixed))


def test_a_failure_in_an_endless_mix_names_the_row_in_its_sources():
    p = pipe.input("n").map("n", "n", lambda n: 1 // n, on_error="skip").output("n")
    list(ds := p.dataset(mix([[1, 1], [1, 0, 1]], until="forever"), steps_per_epoch=50))
    assert {failure.row for failure in ds.failures} == {3}


def test_what_cannot_go_on_forever_is_refused():
    for source in ([], Reiterable([]), iter([1])):
        with pytest.raises(SchemaError, match="forever"):
            list(islice(same.dataset(mix([[1], source], until="forever")), 99))
    with pytest.raises(ValueError, match="saved with"):
        same.dataset(mix([[1], [2]], until="first")).load_state_dict(same.dataset(mix([[1], [2]])).state_dict())


def noting(made):
    return pipe.input("n").map("n", "n", lambda n: made.append(n) or n).output("n")


@pytest.mark.parametrize("prefetch", [0, 30])
@pytest.mark.parametrize("shard", [None, (1, 2)])
@pytest.mark.parametrize("until", ["all", "first", "forever"])
def test_resuming_a_mix_of_datasets_makes_none_of_their_earlier_rows_again(until, shard, prefetch):
    made = []

    def dataset():
        parts = [noting(made).dataset(rows, shuffle=True) for rows in (range(900), range(900, 1700))]
        return batches.dataset(mix(parts, until=until), shard=shard, prefetch=prefetch)

    epoch = iter(ds := dataset())
    taken = [n for batch in islice(epoch, 150) for n in batch]
    state, following = ds.state_dict(), list(islice(epoch, 5))
    epoch.close()
    made.clear()
    (resumed := dataset()).load_state_dict(json.loads(json.dumps(state)))
    assert list(islice(resumed, 5)) == following
    assert len(set(made) & set(taken)) <= 4 + 2  # The last batch, and the last row of each dataset before it.


def nested():
    pairs = pipe.input("n").flat_map("n", "n", lambda n: (n, -n)).shuffle("n", "n", 3).output("n")
    inner = mix([pairs.dataset(range(1, 6), shuffle=True), Reiterable(range(10, 14))], seed=1)
    steps = same.dataset(range(20, 27), steps_per_epoch=4)
    return [same.dataset(inner), mix([range(30, 33), range(40, 45)]), steps, range(50, 52)]


@pytest.mark.parametrize("options", [{}, {"shard": (1, 3)}, {"shard": (0, 2), "uneven": "drop"}])
@pytest.mark.parametrize("until", ["all", "forever"])
def test_every_position_of_a_nested_mix_resumes(until, options):
    def dataset():
        return batches.dataset(mix(nested(), [4, 2, 1, 1], until=until), steps_per_epoch=9, **options)

    expected, states = rows_and_states(ds := dataset())
    following = list(ds)
    for position, state in enumerate(states[: len(expected) + 1]):
        (ds := dataset()).load_state_dict(json.loads(json.dumps(state)))
        assert (list(ds), list(ds)) == (expected[position:], following)


@pytest.mark.parametrize("kind", KINDS)
def test_the_ranks_of_an_endless_mix_read_each_row_equally_often_even_of_a_tiny_source(kind):
    def dataset(rank):
        return same.dataset(mix([KINDS[kind](range(3000)), KINDS[kind]([-1, -2])], until="forever"), shard=(rank, 3))

    shards = [list(islice(dataset(rank), 400)) for rank in range(3)]
    large = [n for shard in shards for n in shard if n >= 0]
    assert len(set(large)) == len(large) == pytest.approx(600, abs=60)
    assert [n for shard in shards for n in shard].count(-1) == pytest.approx(300, abs=50)


@pytest.mark.parametrize(("until", "ranks"), [("all", 1), ("first", 1), ("forever", 1), ("forever", 2)])
@pytest.mark.parametrize("kind", KINDS)
def test_weights_change_at_a_restore_and_no_row_is_lost_or_repeated(kind, until, ranks):
    """Packing holds rows back, which a resumed run must find again under the earlier weights."""
    packed = pipe.input("n").map("n", "ids", lambda n: [n] * (1 + n % 3)).pack("ids", "ids", 7, pool=20).output("ids")
    size = 1500 * ranks

    def dataset(weights, rank):
        sources = [KINDS[kind](range(1, size + 1)), KINDS[kind](range(size + 1, 2 * size + 1))]
        return packed.dataset(mix(sources, weights, until=until), shard=(rank, ranks))

    everything = []
    for rank in range(ranks):
        state, seen = None, []
        for weights, count in ([1, 1], 53), ([9, 1], 1), ([9, 1], 150), ([1, 4], 2), ([1, 9], 150):
            ds = dataset(weights, rank)
            if state:
                ds.load_state_dict(json.loads(json.dumps(state)))
            epoch = iter(ds)
            rows = [n for row in islice(epoch, count) for n in row.tolist() if n]
            state, seen = ds.state_dict(), seen + rows
            if count > 100:
                assert np.mean(np.array(rows) <= size) == pytest.approx(weights[0] / sum(weights), abs=0.08)
        later = [n for row in islice(epoch, None if until == "all" else 20) for n in row.tolist() if n]
        counts = Counter(seen + later)
        assert all(counts[n] == 1 + n % 3 for n in seen)
        if until == "all":
            assert len(counts) == 2 * size
        elif kind != "dataset":  # Those are shuffled. Here each source must have been read without a gap.
            first = sorted(n for n in counts if n <= max(n for n in seen if n <= size))
            assert first == list(range(1 + rank, first[-1] + 1, ranks))
        everything += counts
    assert len(set(everything)) == len(everything)


def test_weights_change_between_epochs_that_go_on_where_the_last_one_stopped():
    def dataset(weights):
        return same.dataset(mix([range(500), range(500, 1000)], weights, until="forever"), steps_per_epoch=100)

    rows = list(ds := dataset([1, 1]))
    (resumed := dataset([1, 9])).load_state_dict(ds.state_dict())
    rows += [*resumed, *resumed]
    small = [n for n in rows if n < 500]
    assert small == list(range(len(small))) and len(small) == pytest.approx(70, abs=20)
    assert [n for n in rows if n >= 500] == list(range(500, 800 - len(small)))


@pytest.mark.parametrize(("until", "uneven"), [("all", None), ("all", "pad"), ("first", None), ("forever", "drop")])
@pytest.mark.parametrize("kind", KINDS)
def test_ranks_that_deal_out_one_order_change_weights_given_all_their_states(kind, until, uneven):
    """Each has read another number of documents for as many packed rows, and further still with prefetch."""
    packed = pipe.input("n").map("n", "ids", lambda n: [n] * (1 + n % 3)).pack("ids", "ids", 7, pool=9).output("ids")

    def dataset(weights, rank):
        mixed = mix([KINDS[kind](range(1, 2101)), KINDS[kind](range(2101, 4201))], weights, until=until)
        return packed.dataset(mixed, shard=(rank, 3), uneven=uneven, prefetch=4 * rank)

    states, seen = None, []
    for weights, count in ([1, 1], 23), ([9, 1], 1), ([9, 1], 80), ([1, 4], 2), ([1, 9], 80):
        ranks = [dataset(weights, rank) for rank in range(3)]
        for ds in ranks if states else ():
            ds.load_state_dict(states)
        epochs = [*map(iter, ranks)]
        rows = [n for epoch in epochs for row in islice(epoch, count) for n in row.tolist() if n]
        states, seen = json.loads(json.dumps([ds.state_dict() for ds in ranks])), seen + rows
        if count == 80:
            assert np.mean(np.array(rows) <= 2100) == pytest.approx(weights[0] / sum(weights), abs=0.17)
    later = [n for epoch in epochs for row in islice(epoch, None if until == "all" else 30) for n in row.tolist() if n]
    counts = Counter(seen + later)
    assert all(counts[n] == 1 + n % 3 for n in seen)
    if until == "all":
        assert len(counts) == 4200
    elif kind != "dataset":
        assert all(n in counts for n in range(2101, max(seen)))


def test_weights_that_ranks_would_change_at_different_places_are_refused():
    def dataset(weights, rank=0, **options):
        return same.dataset(mix([range(50), range(50, 99)], weights, **options), shard=(rank, 2), shuffle=True)

    states = rows_and_states(ended := dataset([1, 1]))[1]
    with pytest.raises(ValueError, match="list of all ranks' states"):
        dataset([1, 2]).load_state_dict(states[3])
    with pytest.raises(ValueError, match="list of all ranks' states"):
        dataset([1, 2]).load_state_dict([states[3], states[3]])
    (ds := dataset([1, 2])).load_state_dict(ended.state_dict())
    (fresh := dataset([1, 2])).set_epoch(1)
    assert list(ds) == list(fresh)
    next(iter(endless := dataset([1, 1], until="forever")))
    with pytest.raises(ValueError, match="another shard's"):
        dataset([1, 2], 1, until="forever").load_state_dict(endless.state_dict())


def test_a_state_is_refused_once_a_source_of_its_mix_would_give_other_rows():
    def dataset(seed=0, weights=(1, 1)):
        return same.dataset(mix([same.dataset(range(9), shuffle=True, seed=seed), mix([[1], [2, 3]], weights)]))

    state = rows_and_states(dataset())[1][4]
    for other in dataset(seed=1), dataset(weights=(1, 2)):
        with pytest.raises(ValueError, match="have changed"):
            other.load_state_dict(state)
    state["bookmark"][1] += 1
    with pytest.raises(ValueError, match="damaged"):
        dataset().load_state_dict(state)


def test_a_mix_of_an_unordered_dataset_has_no_position_within_an_epoch():
    unordered = pipe.input("n").map("n", "n", abs, workers=2, ordered=False).output("n").dataset(range(9))
    next(epoch := iter(ds := same.dataset(mix([unordered, [1]]))))
    with pytest.raises(RuntimeError, match="ordered=False"):
        ds.state_dict()
    epoch.close()


def test_a_position_far_behind_the_reading_is_still_near_a_cursor():
    made = []

    def dataset():
        source = mix([noting(made).dataset(range(40_000)), [-1]])
        return pipe.input("n").window("n", "n", 13_000, 13_000, sum).output("n").dataset(source)

    expected, states = rows_and_states(dataset())
    made.clear()
    (ds := dataset()).load_state_dict(states[3])
    assert list(ds) == expected[3:] and 25_000 < made[0] < 26_000
