"""Finds what `file.py:name` or `module:name` refers to."""

from __future__ import annotations

import ast
import importlib
import os
import re
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from flowline import Chain, Pipeline
from flowline.cli.errors import UsageError, guess
from flowline.cli.scripts import run_as_main
from flowline.model.annotations import signature

if TYPE_CHECKING:
    from flowline import Scenario

Job: TypeAlias = "Scenario | list[Any]"
Target: TypeAlias = "Pipeline | Chain | Job"

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"(.+?\.(?i:pyw?)|{_NAME})(?::({_NAME})(\(.*\))?)?", re.DOTALL)


class Reference(NamedTuple):
    where: str  # A file or a module.
    name: str | None
    call: str | None  # The arguments of a function that makes it, in their brackets.

    @property
    def is_file(self) -> bool:
        return self.where.lower().endswith((".py", ".pyw"))


def reference(text: str) -> Reference | None:
    """Split a reference to something in Python code.

    >>> reference(r"C:\\work\\clean.py:pipeline")
    Reference(where='C:\\\\work\\\\clean.py', name='pipeline', call=None)
    >>> reference("shop.jobs:build(size=3)"), reference("C:/data.csv")
    (Reference(where='shop.jobs', name='build', call='(size=3)'), None)
    """
    return Reference(*found.groups()) if (found := _REFERENCE.fullmatch(text)) else None


def load_target(text: str, wants_pipeline: bool) -> Target:
    if (found := reference(text)) is None:
        raise UsageError(f"A target is file.py:name or module:name, not {text!r}.")
    # `python -m` has the working directory on its path, and so must the `flowline` script.
    sys.path.insert(len(sys.path) if found.is_file else 0, os.getcwd())
    sys.argv[1:] = []
    value = _member(run_as_main(_existing(found.where)) if found.is_file else _imported(found.where), found)
    if isinstance(value, ModuleType):
        return _content(value, text, wants_pipeline)
    if isinstance(value, Pipeline | Chain) or _is_scenario(value):
        return value  # type: ignore[no-any-return]
    if _is_job(value):
        return [value]
    hint = f" To call it for one, write '{text}()'." if isinstance(value, FunctionType) and not found.call else ""
    raise UsageError(f"{text} is a {type(value).__name__}, not a pipeline, a job or a scenario.{hint}")


def load_value(found: Reference) -> Any:
    """Something beside the target. Another file is imported by name, so that it is the one that the target imports."""
    if not found.is_file:
        return _member(_imported(found.where), found)
    path, main = _existing(found.where), sys.modules["__main__"]
    if _is_at(main, path):
        return _member(main, found)
    sys.path.append(str(path.resolve().parent))
    if "." in path.stem or not _is_at(module := _imported(path.stem), path):
        raise UsageError(f"{path} cannot be imported as {path.stem!r}. Rename it, or give it as package.module:name.")
    return _member(module, found)


def _is_at(module: ModuleType, path: Path) -> bool:
    return os.path.realpath(getattr(module, "__file__", None) or "") == os.path.realpath(path)


def _existing(file: str) -> Path:
    if not (path := Path(file).expanduser()).is_file():
        raise UsageError(f"There is no file {file}.{guess(file, map(str, path.parent.glob('*.py')))}")
    return path


def _imported(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and lacks something of its own.
        if os.path.isfile(name):
            raise UsageError(f"A target is file.py:name or module:name, and {name} is no Python file.") from None
        import pkgutil

        package, dot, last = str(error.name).rpartition(".")
        paths = getattr(sys.modules.get(package), "__path__", []) if package else [os.getcwd()]
        near = guess(last, (found.name for found in pkgutil.iter_modules(paths))).replace(" '", f" '{package}{dot}")
        raise UsageError(f"There is no module {error.name!r}.{near}") from None


def _member(module: ModuleType, found: Reference) -> Any:
    value: Any = module
    for part in found.name.split(".") if found.name else ():
        if not hasattr(value, part):
            hint = guess(part, dir(value)) or f" It has: {', '.join(_targets_in(value)) or 'no pipeline or job'}."
            guard = "" if _targets_in(value) else " Code under if __name__ == '__main__' is not run."
            raise UsageError(f"{found.where} has no {found.name!r}.{hint}{guard}")
        value = getattr(value, part)
    return _called(value, found) if found.call else value


def _called(function: Any, found: Reference) -> Any:

    try:
        call = ast.parse(f"f{found.call}", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError
        values = [ast.literal_eval(value) for value in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        raise UsageError(f"The arguments {found.call} must be plain values, such as (2, mode='fast').") from None
    try:
        signature(function).bind(*values, **keywords)
    except TypeError as error:
        raise UsageError(f"Cannot call {found.name}{found.call}: {error}.") from None
    except ValueError:  # A built-in one may have no signature.
        pass
    return function(*values, **keywords)


def _content(module: ModuleType, text: str, wants_pipeline: bool) -> Target:
    """A module stands for its nodes, or else for its only pipeline."""
    pipelines = {value: name for name, value in vars(module).items() if isinstance(value, Pipeline)}
    if _holds_nodes(module) and not (wants_pipeline and pipelines):
        return [module]
    if len(pipelines) == 1:
        return pipelines.popitem()[0]
    if names := _targets_in(module):
        raise UsageError(f"{text} has {', '.join(names)}. Name one, as in {text}:{names[0]}.")
    raise UsageError(f"{text} has no pipeline or job. Code under if __name__ == '__main__' is not run.")


def _targets_in(holder: object) -> list[str]:
    members = getattr(holder, "__dict__", {}).items()
    return [name for name, value in members if isinstance(value, Pipeline) or _is_scenario(value) or _is_job(value)]


def _is_job(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(_is_job(item) or _holds_nodes(item) for item in value)
    return _is_node(value)


def _holds_nodes(value: object) -> bool:
    return isinstance(value, ModuleType) and any(map(_is_node, vars(value).values()))


# No value can be a node or a scenario unless their modules are imported, and a pipeline should not wait for those.
def _is_node(value: object) -> bool:
    wiring = sys.modules.get("flowline.jobs.wiring")
    return wiring is not None and callable(value) and wiring.WIRING in getattr(value, "__dict__", ())


def _is_scenario(value: object) -> bool:
    scenario = sys.modules.get("flowline.jobs.scenario")
    return scenario is not None and isinstance(value, scenario.Scenario)
