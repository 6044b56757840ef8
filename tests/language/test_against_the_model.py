"""Random pipelines give the model's rows, calls and errors, however they are run."""

import asyncio
from collections import Counter

import pytest

import flowline
from tests.language import model
from tests.language.programs import Program, digest, functions

BAD_ROW = "a late or unpaired row"  # A run that has both may meet either first.
ERRORS = {
    **dict.fromkeys([flowline.LateRowError, flowline.UnpairedRowError, model.LateRow, model.UnpairedRow], BAD_ROW),
    **dict.fromkeys([flowline.SchemaError, model.Refused], "refused"),
}
#: For each way to run: the input rows of each of its runs, and the ways in which the product makes those runs.
WAYS = {
    "call": (
        lambda rows: [rows[:1]],
        [lambda p, rows: [p(*rows[0])], lambda p, rows: [asyncio.run(p.acall(*rows[0]))]],
    ),
    "batch": (lambda rows: [[row] for row in rows], [lambda p, rows: p.batch(rows)]),
    "stream": (
        lambda rows: [rows],
        [
            lambda p, rows: [p.stream(iter(rows))],
            lambda p, rows: [p.stream(rows, prefetch=2)],
            lambda p, rows: [p.stream(iter(rows), live=True)],
        ],
    ),
}


def outcome(program, library, options, run):
    """For each run its rows and late counts, with the number of calls of each step; or the kind of error."""
    calls = {}
    scope = {"pipe": library.pipe, "STREAM": library.STREAM, **functions(program.clock, calls)}
    try:
        exec(program.source(options), scope)
        runs = run(scope["p"])
    except Exception as error:
        return ERRORS.get(type(error), repr(error))
    runs = [([[digest(0, [value]) for value in row] for row in rows], late) for rows, late in runs]
    return runs, {step: len(log) for step, log in calls.items()}


def read(result):
    return result.to_list(), {name: counts["late"] for name, counts in result.stats().items() if counts["late"]}


def compare(seed, options):
    """Fails where the product differs from the model. Gives the kinds of outcome that it saw."""
    program, kinds = Program(seed), []
    for way, (split, starts) in WAYS.items():
        expected = outcome(program, model, "", lambda p, split=split: [p.run(rows) for rows in split(program.rows)])
        for number, start in enumerate(starts):
            got = outcome(program, flowline, options, lambda p, start=start: [*map(read, start(p, program.rows))])
            assert got == expected, f"seed {seed}, {way} {number}, {program.clock}\n{program.source(options)}"
        kinds.append(expected if isinstance(expected, str) else "rows" if expected[0][0][0] else "no rows")
    return kinds


@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        ("", range(90)),
        ("workers=3", range(90, 126)),
        ("batch_size=3", range(126, 162)),
        ("batch_size=3, shared=True", range(162, 198)),
    ],
)
def test_random_pipelines_mean_what_the_model_says(options, seeds, some_of):
    seeds = some_of(seeds) if options else seeds  # It takes all of these to meet each kind of outcome.
    kinds = Counter(kind for seed in seeds for kind in compare(seed, options))
    assert kinds["rows"] > kinds.total() / 2
    assert options or (kinds["refused"] and kinds[BAD_ROW])


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", range(1000, 4000, 1000))
@pytest.mark.parametrize("options", ["", "workers=3", "workers='auto'", "batch_size=3", "on_error='skip'"])
def test_many_more_random_pipelines_mean_what_the_model_says(options, first):
    for seed in range(first, first + (150 if options else 600)):
        compare(seed, options)
