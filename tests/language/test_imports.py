"""Imports go one way, and `import flowline` stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import flowline

ROOT = Path(__file__).parents[2]
#: What every layer may use.
BASICS = {"array", "column_types", "errors", "extras", "markers"}


def imported(folder):
    """Each module of flowline that the files under `folder` import, with one file that does."""
    found = {}
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found.update((alias.name, path.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                found.update((f"{node.module}.{alias.name}", path.name) for alias in node.names)
    assert found
    return {name.split(".")[1]: file for name, file in found.items() if name.startswith("flowline.")}


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("flowline/engine", {"engine", *BASICS}),
        ("flowline/plan", {"plan", "engine", *BASICS}),
        ("operators/flowline_ops", {*flowline.__all__, "atomic", "io"}),
    ],
)
def test_a_layer_knows_nothing_above_it(folder, allowed):
    assert {name: file for name, file in imported(folder).items() if name not in allowed} == {}


def test_importing_and_running_loads_no_heavy_library():
    program = """
import sys
from flowline import pipe
assert pipe.input(t=int).time_window("t", "n", "t", 1, 1, len).output("n").batch(iter([5]))[0].get() == [1]
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, cwd=ROOT)
    heavy = {"numpy", "PIL", "torch", "pandas", "pyarrow", "soundfile", "asyncio", "multiprocessing", "flowline_ops"}
    assert heavy & set(loaded.stdout.split()) == set()


def test_the_package_says_that_it_is_typed():
    assert (Path(flowline.__file__).parent / "py.typed").is_file()
