import json
import logging
import random
import subprocess
import sys
from itertools import islice

import pytest

from flowline import STREAM, mix, pipe
from tests.training import programs


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.ERROR, logger="flowline")


def through_a_file(state):
    return json.loads(json.dumps(state))


def rows_and_states(ds):
    states, rows = [ds.state_dict()], []
    for row in ds:
        rows.append(row)
        states.append(through_a_file(ds.state_dict()))
    return rows, states


class Reiterable:
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class Counting:
    """An indexable source that notes what is read."""

    def __init__(self, length):
        self.length, self.read = length, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.read.append(index)
        return index


def resumes_everywhere(seed):
    choose = random.Random(seed)
    rows = programs.source(seed)
    source = choose.choice([rows, rows, rows, Reiterable(rows), mix([rows[:9], rows[9:]], seed=seed)])
    settings = {
        "seed": seed,
        "shuffle": not isinstance(source, Reiterable) and choose.random() < 0.3,
        "shard": choose.choice([None, None, (1, 2), (4, 5)]),
        "uneven": choose.choice([None, "drop", "pad"]),
    }
    serial, parallel = programs.build(seed), programs.build(seed, workers=3)
    if choose.random() < 0.2 and len(list(serial.dataset(source, **settings))) > 8:
        settings["steps_per_epoch"] = 40
    expected, states = rows_and_states(parallel.dataset(source, **settings, prefetch=choose.choice([0, 3])))
    for position, state in list(enumerate(states))[:: len(states) // 40 + 1]:
        ds = serial.dataset(source, **settings)
        ds.load_state_dict(state)
        rest, later = rows_and_states(ds)
        assert rest == expected[position:], f"seed {seed}, position {position}"
        # A resumed run's own states must be as good as the first run's.
        ds.load_state_dict(later[min(2, len(rest))])
        assert list(ds) == rest[2:], f"seed {seed}, position {position}, resumed twice"
    return len(expected)


def test_random_pipelines_resume_exactly_at_every_position(some_of):
    seeds = some_of(range(60))
    assert sum(map(resumes_everywhere, seeds)) > 5 * len(seeds)


@pytest.mark.heavy
@pytest.mark.parametrize("first", range(60, 1500, 240))
def test_many_random_pipelines_resume_exactly_at_every_position(first):
    assert sum(map(resumes_everywhere, range(first, first + 240))) > 1200


@pytest.mark.parametrize("size", [1, 2, 7, 40, 500])
def test_a_shuffle_buffer_is_rebuilt_exactly(size):
    p = pipe.input("n").flat_map("n", "m", lambda n: [(n, i) for i in range(n % 4)]).shuffle("m", "m", size).output("m")
    expected, states = rows_and_states(p.dataset(range(200)))
    for position in range(0, len(states), 3):
        ds = p.dataset(range(200))
        ds.load_state_dict(states[position])
        assert list(ds) == expected[position:]


SHAPES = {
    "rows": lambda chain: chain,
    "children": lambda chain: chain.flat_map("n", "n", lambda n: (n, -n)),
    "overlapping windows": lambda chain: chain.window("n", "n", 8, 2, sum),
    "windows over children": lambda chain: chain.flat_map("n", "n", lambda n: (n, n)).window(
        "n", "n", 5, 3, sum, per=STREAM
    ),
    "a shuffle, then batches": lambda chain: chain.shuffle("n", "n", 20).window("n", "n", 4, 4, tuple),
    "time windows": lambda chain: chain.time_window("n", "n", "n", 8, 2, sum, unit="s", lateness=3),
    "paired time windows": lambda chain: (
        chain.time_window("n", "long", "n", 8, 2, sum, unit="s")
        .concat(chain.time_window("n", "short", "n", 2, 2, sum, unit="s"))
        .map(("long", "short"), "n", max)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_resuming_reads_only_the_rows_near_the_position(shape):
    p = SHAPES[shape](pipe.input("n")).output("n")
    ds = p.dataset(Counting(10**9))
    rows = iter(ds)
    assert len(list(islice(rows, 3000))) == 3000
    state, source = ds.state_dict(), Counting(10**9)
    resumed = p.dataset(source)
    resumed.load_state_dict(state)
    assert next(iter(resumed)) == next(rows)
    assert len(source.read) < 70
    assert len(json.dumps(state)) < 450


NEED_EVERY_ROW = {
    "windows by key": lambda chain: chain.map("n", "k", lambda n: n % 7).window("n", "n", 2, 2, sum, key="k"),
    "a total": lambda chain: chain.reduce("n", "all", sum).map(("n", "all"), "n", max),
    "a total on a branch": lambda chain: chain.window_all("n", "all", len).concat(chain).map(("n", "all"), "n", min),
}


@pytest.mark.parametrize("shape", NEED_EVERY_ROW)
@pytest.mark.parametrize("then", ["rows", "children", "windows over children", "a shuffle, then batches"])
def test_the_steps_after_one_that_needs_every_row_run_only_from_the_position_on(shape, then):
    loaded = []
    chain = NEED_EVERY_ROW[shape](pipe.input("n")).map("n", "n", lambda n: loaded.append(n) or n, on_error="skip")
    ds = SHAPES[then](chain).output("n").dataset(range(4000))
    rows = iter(ds)
    assert len(list(islice(rows, 400))) == 400
    state, following = ds.state_dict(), list(islice(rows, 3))
    loaded.clear()
    ds.load_state_dict(through_a_file(state))
    assert list(islice(ds, 3)) == following
    assert len(loaded) < 80


@pytest.mark.parametrize("shape", NEED_EVERY_ROW)
def test_a_state_without_a_mark_leads_to_right_states_among_children(shape):
    ds = SHAPES["children"](NEED_EVERY_ROW[shape](pipe.input("n"))).output("n").dataset(range(40))
    expected, states = rows_and_states(ds)
    ds.load_state_dict(states[9] | {"mark": None, "skip": 9})
    assert next(iter(ds)) == expected[9]
    ds.load_state_dict(ds.state_dict())
    assert list(ds) == expected[10:]


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_jumps_into_a_mix_of_indexable_sources(shuffle):
    sources = [Counting(10**11), Counting(10**9), Counting(10**12)]
    ds = pipe.input("n").output("n").dataset(mix(sources, [2, 5, 1]), shuffle=shuffle)
    far = 10**11
    ds.load_state_dict(ds.state_dict() | {"rows": far, "mark": far - 1, "skip": 1})
    rows = list(islice(ds, 900))
    first, ended, last = (len(source.read) for source in sources)
    assert (first + last, ended) == (901, 0)
    assert 550 < first < 650
    ds.load_state_dict(ds.state_dict() | {"rows": far + 500, "mark": far + 499})
    assert list(islice(ds, 400)) == rows[500:]


def test_a_state_is_refused_by_a_mix_whose_sources_have_other_lengths():
    p = pipe.input("n").output("n")
    with pytest.raises(ValueError, match="saved with mix"):
        p.dataset(mix([range(3), range(5)])).load_state_dict(p.dataset(mix([range(5), range(3)])).state_dict())


def test_a_position_is_refused_by_a_pipeline_that_gives_up_its_order():
    def dataset(ordered):
        return pipe.input("n").map("n", "n", abs, workers=2, ordered=ordered).output("n").dataset(range(9))

    _, states = rows_and_states(dataset(True))
    with pytest.raises(ValueError, match="ordered=False"):
        dataset(False).load_state_dict(states[4])


def test_time_windows_that_only_decide_a_filter_are_rebuilt_too():
    rows = pipe.input("n")
    long = rows.time_window("n", "long", "n", 9, 2, len, unit="s")
    both = rows.time_window("n", "short", "n", 2, 2, sum, unit="s").concat(long)
    late = rows.window("n", "n", 3, 3, max).time_window("n", "long", "n", 9, 2, sum, unit="s")
    for chain in (both, rows.time_window("n", "short", "n", 2, 2, sum, unit="s").concat(late)):
        p = chain.filter("short", "short", ("short", "long"), lambda a, b: (a + b) % 5, on_empty="skip").output("short")
        expected, states = rows_and_states(p.dataset(range(60)))
        assert len(expected) > 9
        for position, state in enumerate(states):
            ds = p.dataset(range(60))
            ds.load_state_dict(state)
            assert list(ds) == expected[position:]


def test_a_state_resumes_in_a_new_process_with_other_workers():
    ds = programs.build(4).dataset(programs.source(4, 60), shuffle=True, seed=5)
    ds.set_epoch(3)
    expected, states = rows_and_states(ds)
    assert len(expected) > 6
    code = f"""
from tests.training import programs
ds = programs.build(4, workers=2, executor="process").dataset(programs.source(4, 60), shuffle=True, seed=5)
ds.load_state_dict({states[5]!r})
print(list(ds))
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.strip() == repr(expected[5:])


def batches(size=2, name="n"):
    return pipe.input(name).shuffle(name, "m", 4).window("m", "batch", size, size, list).output("batch")


def test_a_state_of_format_1_gives_the_rows_that_it_gave_when_it_was_saved():
    for length, state, rest in FORMAT_1:
        ds = batches().dataset(range(length), shuffle=True, seed=7)
        ds.load_state_dict(state)
        assert list(islice(ds, 3)) == rest


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda: batches(3).dataset(range(9)), "different pipeline"),
        (lambda: batches(name="x").dataset(range(9)), "different pipeline"),
        (lambda: batches().dataset(range(9), seed=1), "seed 0, and this dataset has 1"),
        (lambda: batches().dataset(range(10)), "source length 9, and this dataset has 10"),
        (lambda: batches().dataset(range(9), shuffle=True), "shuffle False"),
        (lambda: batches().dataset(range(9), shard=(0, 2)), "shard"),
        (lambda: batches().dataset(range(9), steps_per_epoch=4), "steps_per_epoch"),
    ],
)
def test_a_state_from_elsewhere_is_refused_with_the_reason(other, reason):
    _, states = rows_and_states(batches().dataset(range(9)))
    with pytest.raises(ValueError, match=reason):
        other().load_state_dict(states[1])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"version": 3}, "format version 3"),
        ({"version": None}, "not a state"),
        ({"skip": "1"}, "damaged"),
        ({"mark": ["x"]}, "damaged"),
        ({"mark": [1]}, "damaged"),
    ],
)
def test_a_damaged_or_newer_state_is_refused(change, reason):
    ds = batches().dataset(range(9))
    _, states = rows_and_states(ds)
    with pytest.raises(ValueError, match=reason):
        ds.load_state_dict(states[1] | change)


def test_between_epochs_a_state_moves_to_another_number_of_shards():
    ds = batches().dataset(range(9), shard=(0, 2))
    list(ds)
    moved = batches().dataset(range(9), shard=(2, 3))
    moved.load_state_dict(ds.state_dict())
    assert moved.epoch == 1
    assert sorted(n for batch in moved for n in batch) == [2, 5, 8]


def test_naming_the_restored_epoch_keeps_the_position_and_naming_another_does_not():
    ds = batches().dataset(range(9), shuffle=True)
    ds.set_epoch(2)
    expected, states = rows_and_states(ds)
    ds.load_state_dict(states[2])
    ds.set_epoch(2)
    assert list(ds) == expected[2:]
    ds.load_state_dict(states[2])
    ds.set_epoch(3)
    assert len(list(ds)) == len(expected)


def test_after_an_error_the_state_is_at_the_last_row_given():
    broken = {5}
    p = pipe.input("n").map("n", "n", lambda n: 1 // (n not in broken) * n, workers=3).output("n")
    ds, seen = p.dataset(range(9)), []
    with pytest.raises(ZeroDivisionError):
        seen += ds
    broken.clear()
    ds.load_state_dict(ds.state_dict())
    assert seen + list(ds) == list(range(9))


def test_a_position_that_cannot_be_known_is_an_error():
    ds = pipe.input("n").map("n", "n", abs, workers=2, ordered=False).output("n").dataset(range(9))
    next(iter(ds))
    with pytest.raises(RuntimeError, match="ordered=False"):
        ds.state_dict()


def test_a_source_that_shrank_is_an_error_and_not_a_short_epoch():
    source, p = Reiterable([1, 2, 3]), pipe.input("n").output("n")
    _, states = rows_and_states(p.dataset(source))
    ds = p.dataset(Reiterable([1]))
    ds.load_state_dict(states[3])
    with pytest.raises(ValueError, match="past the end"):
        list(ds)


# Saved by the first release of this format. Users hold such states, so these never change.
FORMAT_1 = [
    (
        100,
        {
            "version": 1,
            "pipeline": "89fd3670788cd483",
            "seed": 7,
            "shuffle": True,
            "source_length": 100,
            "mix": None,
            "shard": [0, 1],
            "uneven": None,
            "worker": [0, 1],
            "steps_per_epoch": None,
            "epoch": 2,
            "rows": 20,
            "lap": 0,
            "mark": [[33, 33, 38]],
            "skip": 1,
            "is_finished": False,
        },
        [[61, 44], [22, 74], [7, 67]],
    ),
    (
        100000,
        {
            "version": 1,
            "pipeline": "89fd3670788cd483",
            "seed": 7,
            "shuffle": True,
            "source_length": 100000,
            "mix": None,
            "shard": [0, 1],
            "uneven": None,
            "worker": [0, 1],
            "steps_per_epoch": None,
            "epoch": 2,
            "rows": 20,
            "lap": 0,
            "mark": [[33, 33, 38]],
            "skip": 1,
            "is_finished": False,
        },
        [[99210, 18143], [85872, 67315], [3439, 87961]],
    ),
]
