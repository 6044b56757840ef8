"""Whatever of the user's a node can reach counts as its code. In each case, EDIT becomes 1 and then 2."""

import shutil
from pathlib import Path

import pytest

import flowline

JOB = "@node(outputs=JSON('out.json'), skippable=True)\ndef task():\n    return {}\n"
STREAM = "list(p.stream([1]))"
CASES = {
    "the body": ("", "EDIT"),
    "a global": ("K = EDIT", "K"),
    "deep in a global": ("K = {'a': [(0, {EDIT, 'x', 'y'})]}", "len(K)"),
    "a helper's helper": ("def g(): return EDIT\ndef f(): return g()", "f()"),
    "recursion": ("def f(n): return g(n - 1) if n else EDIT\ndef g(n): return f(n)", "f(2)"),
    "a default": ("def f(k=EDIT): return k", "f()"),
    "a keyword default": ("def f(*, k=EDIT): return k", "f()"),
    "a closure": ("def make(k): return lambda: k\nf = make(EDIT)", "f()"),
    "a comprehension's global": ("K = EDIT", "[K for _ in 'a']"),
    "an except clause": ("def f():\n try: return 1 / 0\n except ZeroDivisionError: return EDIT", "f()"),
    "a function's attribute": ("def f(): return f.k\nf.k = EDIT", "f()"),
    "a table of functions": ("T = {'a': lambda: EDIT}", "T['a']()"),
    "a partial": ("f = functools.partial(pow, EDIT)", "f(2)"),
    "a cached helper": ("@functools.cache\ndef f(): return EDIT", "f()"),
    "a dispatched helper": ("f = functools.singledispatch(lambda x: 0)\nf.register(int, lambda x: EDIT)", "f(1)"),
    "a context manager": ("import contextlib\n@contextlib.contextmanager\ndef f(): yield EDIT", "f().__enter__()"),
    "a decorator": ("def d(f): return functools.wraps(f)(lambda x: f(x) + EDIT)\nf = d(abs)", "f(1)"),
    "a base's method": ("class A:\n def f(self): return EDIT\nclass B(A):\n def g(s): return super().f()", "B().g()"),
    "a property": ("class A:\n @property\n def k(self): return EDIT", "A().k"),
    "a cached property": ("class A:\n @functools.cached_property\n def k(self): return EDIT\na = A()", "a.k"),
    "a class method": ("class A:\n @classmethod\n def f(cls): return EDIT", "A.f()"),
    "a thread's own": ("import threading\nL = threading.local()\nL.k = EDIT", "L.k"),
    "a slot": ("class A:\n __slots__ = ('k',)\na = A()\na.k = EDIT", "a.k"),
    "a dataclass": ("@dataclasses.dataclass\nclass A:\n k: int = EDIT\n o: object = object()", "A().k"),
    "a named tuple": ("import typing\nclass A(typing.NamedTuple):\n k: int = EDIT", "A().k"),
    "an abstract class": ("import abc, typing as t\nclass A(abc.ABC, t.Generic[t.AnyStr]): k = EDIT", "A.k"),
    "an enum": ("class E(enum.Enum): A = EDIT", "E.A.value"),
    "a pattern": ("import re\nR = re.compile('EDIT')", "R.pattern"),
    "an array": ("import numpy as np\nA = np.full(5000, 7)\nA[2500] = EDIT", "int(A.sum())"),
    "a table": ("import pandas as pd\nT = pd.DataFrame({'a': ['x', 'EDIT'], 'b': [1, 2]})", "len(T)"),
    "a query's variable": ("import pandas as pd\nK = EDIT", "len(pd.DataFrame({'a': [1]}).query('a < @K'))"),
    "an annotation": ("class A: k = EDIT\ndef f(a: A): ...", "f.__annotations__['a'].k"),
    "a generator's seed": ("import numpy as np\nG = np.random.default_rng(EDIT)", "G.random()"),
    "beside a logger": ("import logging\nfrom random import seed\nL = logging.getLogger()", "L.info(seed) or EDIT"),
    "another module's member": ("import helpers", "helpers.f()"),
    "a member by getattr": ("import helpers", "getattr(helpers, 'f')()"),
    "an import inside": ("def g():\n from helpers import f\n return f()", "g()"),
    "a module imported inside": ("def g():\n import helpers\n return helpers.f()", "g()"),
    "a data source loaded by hand": ("V = Value(EDIT)", "V.load()"),
    "another node, called": ("def f(): return EDIT\nT = [node(f)]", "T[0]()"),
    "a step": ("p = pipe.input(a=int).map('a', 'b', lambda a: EDIT).map('b', 'c', abs).output('c')", STREAM),
    "a window's size": ("p = pipe.input('a').window('a', 'b', EDIT, 1, len).output('b')", STREAM),
    "a step's wiring": ("p = pipe.input('c1').map('c1', 'c2', str).output('cEDIT')", STREAM),
    "an unfinished chain": ("c = pipe.input('a').map('a', 'b', lambda a: EDIT)", "c.output('b')(1).get()"),
    "an inner pipeline": (
        "q = pipe.input('a').map('a', 'b', lambda a: EDIT).output('b')\n"
        "p = pipe.input('a').map('a', 'b', q).output('b')",
        STREAM,
    ),
    "an operator's field": (
        "class Add(Operator):\n def __init__(self, k): self.k = k\n def setup(self): self.ready = self.k\n"
        " def __call__(self, a): return a + self.ready\np = pipe.input('a').map('a', 'b', Add(EDIT)).output('b')",
        STREAM,
    ),
    "a built-in operator's field": (
        "from flowline_ops import image\np = pipe.input('a').map('a', 'b', image.resize(EDIT)).output('b')",
        "list(p.stream([]))",
    ),
}  # fmt: skip


def write(project, case, value, layout=""):
    definitions, expression = CASES[case]
    job = f"{layout}{definitions}\n{layout}{JOB.format(expression)}"
    project.write(job=job.replace("EDIT", str(value)), helpers=f"{layout}def f(): return {value}")


@pytest.mark.parametrize("case", CASES)
def test_an_edit_reruns_the_node_and_moved_lines_do_not(project, case):
    write(project, case, 1)
    assert project.run_here() == {"task": "ran"}
    write(project, case, 1, layout="\n# A comment.\n\n")
    assert project.run_here() == {"task": "skipped"}, project.reasons
    write(project, case, 2)
    assert project.run_here() == {"task": "ran"}
    assert "code" in project.reasons["task"]


def test_every_kind_of_code_has_the_same_fingerprint_in_another_process(project):
    project.write(helpers="def f(): return 1")
    for number, (definitions, expression) in enumerate(CASES.values()):
        text = f"{definitions}\n{JOB.format(expression)}".replace("out.json", f"{number}.json")
        project.write(**{f"case{number}": text.replace("EDIT", "1")})
    project.write(job="\n".join(f"from case{n} import task as task{n}" for n in range(len(CASES))))
    project.run(PYTHONHASHSEED="1")
    assert list(project.run(PYTHONHASHSEED="2").values()) == ["skipped"] * len(CASES), project.reasons


def test_code_that_the_node_cannot_reach_does_not_count(project):
    project.write(job="import helpers\n" + JOB.format("helpers.f()"), helpers="def f(): return 1\ndef g(): return 55")
    project.run_here()
    project.edit("55", "66")
    assert project.run_here() == {"task": "skipped"}


@pytest.mark.parametrize(
    "case",
    [
        ("import sqlite3\nC = sqlite3.connect(':memory:')", "C.total_changes"),
        ("G = (n for n in range(9))", "next(G)"),
        ("import importlib", "importlib.import_module('math').pi"),
        ("import numpy as np\nU = np.frompyfunc(lambda x: x, 1, 1)", "U(1)"),
        ("S = Generic(read=list)", "S.load()"),
    ],
)
def test_what_cannot_be_fingerprinted_runs(project, case):
    project.write(job=f"{case[0]}\n{JOB.format(case[1])}")
    assert project.run_here() == project.run_here() == {"task": "ran"}
    assert "no fingerprint" in project.reasons["task"]


def test_the_class_of_a_pickled_input_counts_though_its_bytes_are_the_same(project):
    project.write(
        job="""
        class Model:
            def predict(self): return 11
        train = node(lambda: {"model": Model()}, outputs=Pickle("m.p"), skippable=True, name="train")
        @node(inputs=Pickle("m.p"), outputs=JSON("o.json"), skippable=True)
        def use(m): return m["model"].predict()
        """
    )
    project.run()
    assert project.run()["use"] == "skipped"
    project.edit("11", "22")
    assert project.run()["use"] == "ran"


@pytest.mark.parametrize(
    "wiring",
    [
        "lambda rows: [m.predict() for m in rows], inputs=M.rows()",
        "lambda: M.load()[0].predict()",
        "pipe.input('m').map('m', 'n', lambda m: m.predict()).output('n').stream, inputs=M.rows()",
        "pipe.input('m').map('m', 'n', lambda m: m.predict(), workers=2).output('n').stream, inputs=M.rows()",
    ],
)
def test_the_classes_in_a_pickle_count_however_it_is_read(project, wiring):
    project.write(
        job=f"""
        class Model:
            def predict(self): return 11
        (M := Pickle("m.p")).save([Model()])
        use = node({wiring}, outputs=JSON("o.json"), skippable=True, name="use")
        """
    )
    project.run_here()
    assert project.run_here() == {"use": "skipped"}
    project.edit("11", "22")
    assert project.run_here() == {"use": "ran"}


def test_a_function_in_a_parameter_counts(project):
    project.write(
        job="""
        def rule(): return 11
        task = node(lambda f: f(), inputs=Value(rule), outputs=JSON("o.json"), skippable=True, name="task")
        """
    )
    project.run_here()
    project.edit("11", "22")
    assert project.run_here() == {"task": "ran"}


def test_a_new_version_of_a_package_or_of_one_that_it_requires_reruns_the_node(project, tmp_path):
    def install(name, version, requires=""):
        (info := tmp_path / "site" / f"{name}-1.dist-info").mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{requires}")
        (info / "RECORD").write_text(f"{name}.py,,\n")
        (info.parent / f"{name}.py").write_text("def f(): return 1")

    install("upper", "1.0", "Requires-Dist: lower>=1\n")
    install("lower", "1.0")
    project.write(job="def g():\n import upper\n return upper.f()\n" + JOB.format("g()"))
    site = {"PYTHONPATH": str(tmp_path / "site")}
    project.run(**site)
    assert project.run(**site) == {"task": "skipped"}
    install("lower", "1.1")
    assert project.run(**site) == {"task": "ran"}
    assert project.reasons["task"] == "lower changed from 1.0 to 1.1"


def test_an_edit_to_a_checkout_of_flowline_counts(project, tmp_path):
    shutil.copytree(Path(flowline.__file__).parent, tmp_path / "flowline", ignore=shutil.ignore_patterns("*.pyc"))
    project.write(job="@node(outputs=JSON('o.json'), skippable=True)\ndef one(): return 1")
    assert [project.run(), project.run()] == [{"one": "ran"}, {"one": "skipped"}]
    with open(tmp_path / "flowline" / "io" / "base.py", "a") as file:
        file.write("INDENT = 4\n")
    assert project.run() == {"one": "ran"}
    assert "flowline-dataflow changed" in project.reasons["one"]
