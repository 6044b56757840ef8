"""An annotation may name what is imported only for type checkers: as text, or unquoted since Python 3.14."""

import sys

import pytest

from tests.jobs.support import Project

HEADER = """
import typing
from typing import TYPE_CHECKING, NamedTuple, TypedDict
from flowline import Cache, Operator, SchemaError, node, pipe, run
from flowline.io import IO, JSON, Value, data_node
import dataclasses, os
if TYPE_CHECKING:
    from decimal import Decimal
"""
DEFINITIONS = """
def plain(n: Decimal) -> list[Decimal]:
    return [n, n][:1][0] + 1

def half_known(n: int, scale: os.Missing = 1) -> Decimal | None:
    return n + scale

class Pair(NamedTuple):
    left: int
    right: Decimal = 1

@dataclasses.dataclass
class Settings:
    step: Decimal = 1

class Row(TypedDict):
    n: Decimal

class Add(Operator):
    step: Decimal = 1
    def __call__(self, n: Decimal) -> Decimal:
        return n + self.step

def with_classes(n: Decimal):
    def inner(m: Decimal) -> Decimal:
        return m
    return inner(Row(n=n)["n"]) + Pair(0).right * Settings().step

def noisy(n: Decimal, rng: Decimal):
    return n + 1

STEPS = plain, half_known, with_classes, Add()
"""


@pytest.fixture(params=["as text", "deferred"])
def write(request, tmp_path):
    if request.param == "deferred" and sys.version_info < (3, 14):
        pytest.skip("annotations are deferred since Python 3.14")
    future = "from __future__ import annotations\n" * (request.param == "as text")

    def write(name, *parts):
        (tmp_path / f"{name}.py").write_text("\n".join([future, HEADER, *parts]))

    return write


@pytest.mark.parametrize("definitions", [DEFINITIONS, "from steps import *"], ids=["in the script", "imported"])
def test_steps_run_here_in_processes_and_from_the_cache(write, tmp_path, definitions):
    program = """
for options in {}, {"executor": "process", "workers": 1}, {"cache": "kept"}:
    p = pipe.input(n=int).map("n", "n", noisy, random=True)
    p = p.map("n", "n", lambda n: [step(0) for step in STEPS].count(1) + n, **options)
    for step in () if "executor" in options else STEPS:
        p = p.map("n", "n", step, **options)
    print(p.output("n")(0).get())
"""
    write("steps", DEFINITIONS)
    write("job", definitions, program)
    printed = Project(tmp_path).python("exec(compile(open('job.py').read(), 'job.py', 'exec'))")
    assert printed.splitlines() == ["[9]", "[5]", "[9]"]


def test_the_annotations_that_can_be_evaluated_are_still_checked(write, tmp_path):
    program = """
for build in lambda: pipe.input(n=str).map("n", "n", half_known), lambda: pipe.input("n").map((), "n", plain):
    try:
        build()
    except SchemaError as error:
        print(error)
"""
    write("job", DEFINITIONS, program)
    wrong_type, too_few = Project(tmp_path).python("import job").splitlines()
    assert "str" in wrong_type and "int" in wrong_type
    assert "plain(n) cannot take" in too_few


def test_a_node_skips_until_the_code_that_it_uses_changes(write, tmp_path):
    program = """
class Own(JSON):
    def save(self, data: Decimal) -> None:
        super().save(data)

@node(inputs=Value(1), outputs=Own("out.json"), skippable=True)
def task(n: Decimal) -> Decimal:
    return [step(n) for step in STEPS]
"""
    project = Project(tmp_path)
    write("job", DEFINITIONS, program)
    assert project.run() == {"task": "ran"}
    write("job", "\n" * 300, DEFINITIONS, "UNUSED = object()", program)
    assert project.run() == {"task": "skipped"}
    project.edit("right: Decimal = 1", "right: Decimal = 2")
    assert project.run() == {"task": "ran"}
    project.edit("left: int", "left: float")
    assert project.run() == {"task": "ran"}
    assert project.run() == {"task": "skipped"}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_a_scripts_type_aliases_and_type_parameters_reach_a_process_and_count_as_code(tmp_path):
    program = """
type Known = list[int]
type Unknown[K] = dict[K, Decimal]

def describe[T: Decimal](n: T, more: Unknown[str] = None) -> Known:
    return [str(Known.__value__), type(more).__name__]

print(*pipe.input("n").map("n", "m", describe, executor="process", workers=1, cache=True).output("m")(0)[0])
"""
    (tmp_path / "job.py").write_text(HEADER + program)
    project, as_main = Project(tmp_path), "exec(compile(open('job.py').read(), 'job.py', 'exec'))"
    assert project.python(as_main) == "list[int] NoneType"
    project.edit("list[int]", "list[str]")
    assert project.python(as_main) == "list[str] NoneType"
