import functools
import inspect
import pickle
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence

import pandas as pd
import pytest

from flowline import SchemaError, node, run
from flowline.io import CSV, JSON, SQL, Files, Pickle, Text, Value


def scale(number: int, *, by: int = 2) -> int:
    """Multiply."""
    return number * by


def test_a_node_is_still_a_plain_function():
    wired = node(scale, inputs=Value(1), outputs=Value())
    assert inspect.isfunction(wired)
    assert (wired(2), wired(2, by=5)) == (4, 10)
    assert (wired.__name__, wired.__doc__, wired.__annotations__) == ("scale", "Multiply.", scale.__annotations__)
    assert inspect.signature(wired) == inspect.signature(scale)
    assert pickle.loads(pickle.dumps(wired)) is wired
    assert vars(scale) == {}


def test_nodes_unpickle_in_another_process(project):
    project.write(job="@node\ndef bare(): return 1\ndef f(): return 2\nwired = node(f)\nbuilt_in = node(list)")
    project.python("from job import *; Pickle('nodes.p').save([bare, wired, built_in])")
    code = "from flowline import run; from flowline.io import Pickle; print(*run(Pickle('nodes.p').load()).status)"
    assert project.python(code) == "bare f list"


def test_a_node_wired_inside_a_function_unpickles_in_a_process_that_wired_others(project):
    project.write(
        job="""
        def double(n): return 2 * n
        def make(start):
            between = Value()
            p = pipe.input("n").map("n", "n", double).output("n")
            first = node(double, inputs=Value([start]), outputs=between)
            return first, node(p.stream, inputs=between, outputs=JSON("out.json"), name="second")
        def unpicklable(): return node(double, inputs=Generic(read=lambda: 1))
        """
    )
    project.python("from job import *; [Pickle(f'{n}.p').save(f) for n, f in enumerate([*make(3), unpicklable()])]")
    code = """
import job, pickle
from flowline.io import JSON, Pickle
own = job.make(100)
first, second, third = (Pickle(f"{n}.p").load() for n in range(3))
print(*job.run(second, first).status, JSON("out.json").load(), third(4), pickle.loads(pickle.dumps(first)) is first)
"""
    assert project.python(code) == "double second [{'n': 6}, {'n': 6}] 8 True"


def test_one_function_wired_twice_gives_two_nodes():
    a, b, c = Value(1), Value(), Value()
    result = run(node(scale, inputs=b, outputs=c), node(scale, inputs=a, outputs=b))
    assert (result[c], list(result.status)) == (4, ["scale#2", "scale"])


def test_a_decorator_above_node_is_called():
    inner = node(lambda: 1, outputs=(out := Value()))
    assert run(functools.wraps(inner)(lambda: inner() + 1))[out] == 2


def test_generators_and_coroutines_do_their_work():
    done = []

    @node
    def lazy():
        yield done.append(1)

    @node(outputs=(out := Value()))
    async def later():
        return 5

    assert inspect.isgeneratorfunction(lazy)
    assert (run(lazy, later)[out], done) == (5, [1])


def taking(annotation):
    def func(data): ...

    func.__annotations__ = {"data": annotation}
    return func


@pytest.mark.parametrize(
    ("annotation", "data", "fix"),
    [
        (list[str], CSV("a.csv"), 'exposed_type="values"'),
        (Sequence[dict], CSV("a.csv"), 'exposed_type="records"'),
        (list[str], CSV("a.csv", exposed_type="records"), 'exposed_type="values"'),
        (pd.DataFrame, CSV("a.csv", exposed_type="arrow"), 'exposed_type="pandas"'),
        (list[str], Text("a.txt"), "lines=True"),
        (list, CSV("a.csv").rows(), "Iterable"),
    ],
)
def test_an_annotation_that_cannot_fit_is_refused_with_the_fix(annotation, data, fix):
    with pytest.raises(SchemaError, match=fix):
        node(taking(annotation), inputs=data)


@pytest.mark.parametrize("annotation", [pd.DataFrame, pd.DataFrame | None, Iterable, object, "Unknown"])
def test_an_annotation_that_may_fit_is_accepted(annotation):
    assert node(taking(annotation), inputs=CSV("a.csv"))(1) is None


@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        ({"inputs": "a.csv"}, "CSV"),
        ({"outputs": Value()}, "passes 0 arguments"),
        ({"inputs": Value(1), "outputs": Files("a")}, "read-only"),
        ({"inputs": Value(1), "outputs": SQL("a.db", query="SELECT 1")}, "read-only"),
        ({"inputs": Value(1), "outputs": [JSON("a"), JSON("b")]}, "has 2 outputs"),
        ({"inputs": Value(1), "outputs": Text("a")}, "Return a str"),
    ],
)
def test_bad_wiring_is_refused_at_once(wiring, message):
    with pytest.raises((TypeError, SchemaError), match=message):
        node(scale, **wiring)


@pytest.mark.parametrize("data", [Pickle(name="model"), Pickle("{scenario}/model.p")])
def test_a_node_with_a_path_for_each_scenario_cannot_be_used_outside_one(data):
    with pytest.raises(LookupError, match="scenario"):
        data.save(1)


def test_importing_flowline_leaves_jobs_for_later():
    code = "import flowline, sys; assert 'flowline.io' not in sys.modules; assert 'Scenario' in dir(flowline)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_bare_node_with_arguments_is_a_plain_function_until_it_is_run():
    bare = node(scale)
    assert bare(2) == 4
    with pytest.raises(SchemaError, match="passes 0 arguments"):
        run(node(lambda: 1, outputs=(first := Value())), bare)
    assert first.is_missing()


@pytest.mark.parametrize("data", [CSV("a", header=False, exposed_type="values"), Text("a", lines=True)])
def test_a_tuple_of_texts_takes_the_values_of_a_column(data):
    def collect(names: tuple[str, ...]):
        return repr(names)

    Text("a").save("Ann\nBo\n")
    assert run(node(collect, inputs=data.moved_to(type(data)("a")), outputs=(out := Value())))[out] == "('Ann', 'Bo')"


@pytest.mark.parametrize("annotation", [Iterable[str], Collection[str], Iterable[str] | None, tuple[str, ...]])
def test_the_names_of_a_tables_columns_never_pass_for_its_items(annotation):
    for exposed_type in ("pandas", "polars", "arrow"):
        with pytest.raises(SchemaError, match='exposed_type="values"'):
            node(taking(annotation), inputs=CSV("a.csv", exposed_type=exposed_type))
    Pickle("a.p").save(table := pd.DataFrame({"name": ["Ann"]}))
    for data in (Pickle("a.p"), Value(table)):
        with pytest.raises(SchemaError, match="gives its columns"):
            run(node(taking(annotation), inputs=data))


def test_an_async_generator_does_its_work():
    @node(outputs=(out := JSON("out.json")))
    async def rows():
        yield 1

    assert run(rows)[out] == [1]
