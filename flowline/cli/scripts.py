"""Runs a file as `python file.py` does, but for its `if __name__ == "__main__"` blocks.

It really is `__main__`, so that its pickles, its jobs' fingerprints and what goes to worker processes are the same.
"""

from __future__ import annotations

import ast
import builtins
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

_IMPORTED_NAME = "__imported_name__"


def _disarm_guards(tree: ast.Module) -> None:
    """Make tests of `__name__` see another name. Functions stay as they are, since their code is fingerprinted."""
    unseen: list[tuple[ast.AST, bool]] = [(tree, False)]
    while unseen:
        node, in_test = unseen.pop()
        if isinstance(node, ast.Name) and node.id == "__name__" and in_test:
            node.id = _IMPORTED_NAME
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            in_test |= isinstance(node, ast.Compare)
            test = getattr(node, "test", None) or getattr(node, "subject", None)
            unseen += [(child, in_test or child is test) for child in ast.iter_child_nodes(node)]


def run_as_main(path: Path) -> ModuleType:
    module = ModuleType("__main__")
    file = str(path.absolute())
    vars(module).update(__file__=file, __builtins__=builtins, __loader__=SourceFileLoader("__main__", file))
    folder = path.resolve().parent
    sys.path.insert(0, str(folder))
    packages: list[str] = []
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        packages, folder = [folder.name, *packages], folder.parent
    if packages:  # Then its relative imports work too, as under `python -m`.
        module.__package__ = ".".join(packages)
        sys.path.append(str(folder))
    sys.argv[:] = [str(path)]
    sys.modules["__main__"] = module
    _disarm_guards(tree := ast.parse(path.read_bytes(), file))
    vars(module)[_IMPORTED_NAME] = path.stem.strip("_")
    exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    return module
