"""`explain` shows stages, queues and columns. What it says of memory is tested with memory."""

from contextlib import suppress

from flowline import STREAM, Array, SchemaError, pipe
from tests.language.programs import Program, functions
from tests.language.support import items, same


def section(p, title):
    lines = p.explain().partition(f"{title}\n")[2].splitlines()
    end = next((i for i, line in enumerate(lines) if not line.startswith(" ")), len(lines))
    return [" ".join(line.split()) for line in lines[:end]]


def test_serial_steps_fuse_into_one_stage_that_holds_nothing():
    p = items.filter("x", "x", "x", bool).map("x", "y", str).output("y")
    assert section(p, "Stages") == ["1. input, flat_map iter, rows of flat_map iter, filter bool, map str, output"]
    assert section(p, "Can grow with the input") == ["nothing"]


def test_a_queue_is_shown_with_its_workers_and_its_bound():
    _, queue, _ = section(items.map("x", "y", same, workers=3, name="slow").output("y"), "Stages")
    assert queue.startswith("queue: map slow (3 threads, in order, at most ")


def test_each_column_is_shown_with_its_type_and_level():
    chain = pipe.input(path=str).flat_map("path", {"frame": Array("uint8")}, iter, name="frames")
    assert section(chain.window("frame", "clip", 4, 4, list, name="clips").output("clip"), "Columns") == [
        "path str on input",
        "frame Array('uint8', None) on input > flat_map frames",
        "clip Any on input > window clips",
    ]


def test_any_pipeline_can_be_explained():
    explained = 0
    for seed in range(100):
        program = Program(seed)
        scope = {"pipe": pipe, "STREAM": STREAM, **functions(program.clock, {})}
        with suppress(SchemaError):
            exec(program.source("workers=2"), scope)
            explained += bool(section(scope["p"], "Stages"))
    assert explained > 80
