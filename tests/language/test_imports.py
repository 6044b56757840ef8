"""Imports go one way, and `import flowline` stays light."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import flowline

ROOT = Path(__file__).parents[2]
#: A module or package may import those on earlier lines, and its own files. That holds for type checkers' imports too.
LAYERS = [
    "errors extras markers moved",
    "storage",
    "atomic",
    "model",
    "fingerprint",
    "cache io",
    "blocks",
    "engine.__init__ engine.runtime",
    "engine.workers",
    "engine.codegen",
    "plan",
    "display",
    "running",
    "observing training",
    "api",
    "ray torch",
    "jobs",
    "__init__",
    "cli",
    "__main__",
]


def layer_of(module):
    parts = module.split(".")
    return ".".join(parts[1:3]) if parts[1] == "engine" else parts[1]


def imports_under(folder):
    """For each module under `folder`, the project's names that it imports, at its top or in a function."""
    found = {}
    for path in (ROOT / folder).rglob("*.py"):
        names = found[".".join(path.relative_to((ROOT / folder).parent).with_suffix("").parts)] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names if alias.name.startswith("flowline"))
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names.update(f"{node.module}.{each.name}" for each in node.names if node.module.startswith("flowline"))
    return found


def graph_of(folder):
    """For each module under `folder`, those that it imports."""
    found = imports_under(folder)

    def module_of(name):
        parent = name.rpartition(".")[0]
        return next((each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in found), None)

    return {module: set(filter(None, map(module_of, names))) for module, names in found.items()}


def test_a_layer_knows_nothing_beside_or_above_it():
    height = {name: number for number, line in enumerate(LAYERS) for name in line.split()}
    pairs = [(module, other) for module, others in graph_of("flowline").items() for other in others]
    assert len(pairs) > 500
    for module, other in pairs:
        own, imported = layer_of(module), layer_of(other)
        assert own == imported or height[own] > height[imported], f"{module} imports {other}"


@pytest.mark.parametrize("folder", ["flowline", "operators/flowline_ops"])
def test_no_two_modules_depend_on_each_other(folder):
    graph = graph_of(folder)
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_operators_use_only_public_names_and_flowline_knows_no_operator():
    public = {"flowline.atomic.atomic_write", "flowline.storage", *(f"flowline.{name}" for name in flowline.__all__)}
    used = set().union(*imports_under("operators/flowline_ops").values())
    assert {
        name for name in used if name.startswith("flowline.") and name.split(".")[:-1] != ["flowline", "storage"]
    } - public == set()
    assert not [name for names in imports_under("flowline").values() for name in names if "flowline_ops" in name]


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
