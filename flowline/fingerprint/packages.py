"""Tells installed packages, which count by their versions, from the user's modules, which count by their code."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

PYTHON = {"Python": f"{sys.implementation.name} {platform.python_version()}"}
_OURS = "flowline-dataflow"
#: Any other package may compute with torch, without requiring it.
_WITHOUT_TORCH = sys.stdlib_module_names | {"flowline", "flowline_ops", "numpy", "PIL", "pandas", "pyarrow", "polars"}


def versions(module: str) -> Mapping[str, str] | None:
    """The versions of the package that has this module and of all that it requires, or None if it is the user's."""
    top = module.partition(".")[0]
    if top == "__main__":
        return None
    if top in sys.builtin_module_names:
        return PYTHON
    # The module itself goes first, since the parts of a namespace package may be of either kind.
    for name in (module, top):
        if file := getattr(sys.modules.get(name), "__dict__", {}).get("__file__"):
            return _versions_at(top, file)
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None or spec.origin == "frozen":
        return PYTHON if spec else None
    file = spec.origin or os.path.join(next(iter(spec.submodule_search_locations or ()), ""), "__init__.py")
    return _versions_at(top, file)


def modes_for(module: str) -> Mapping[str, str]:
    """The global settings that change what an installed module computes. They count as versions do."""
    if module.partition(".")[0] in _WITHOUT_TORCH:
        return {}
    changed = []
    if (torch := sys.modules.get("torch")) and hasattr(torch, "autocast"):
        changed += [str(torch.get_default_dtype())] if torch.get_default_dtype() != torch.float32 else []
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        changed += [f"autocast to {torch.get_autocast_dtype(device)} on {device}" for device in devices]
    return {"torch's mode": ", ".join(changed) or "the default"}


def other_version(before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """Say which package has another version now, if any."""
    changed = (name for name, version in after.items() if before.get(name, version) != version)
    return next((f"{name} changed from {before[name]} to {after[name]}" for name in changed), None)


def installed_name(file: str) -> str | None:
    """The top-level name of the installed module in this file, which may be another machine's."""
    if found := re.search(r".*-packages[/\\](\w+)", file):
        return found[1] if versions(found[1]) else None
    return next((top for folder, top in _code_folders() if file.startswith(folder)), None)


def is_in_an_installation(path: str) -> bool:
    """Whether it is among the files of Python or of installed packages, which count by their versions."""
    return path.startswith(_installations())


@cache
def _code_folders() -> list[tuple[str, str]]:
    """Those outside site-packages, each with a module whose version stands for it."""
    ours = [(top, importlib.util.find_spec(top)) for top in ("flowline", "flowline_ops")]
    found = [(os.path.dirname(spec.origin), top) for top, spec in ours if spec and spec.origin]
    return [(os.path.join(folder, ""), top) for folder, top in (*found, *((f, "sys") for f in _standard_folders()))]


@cache
def _installations() -> tuple[str, ...]:
    packages = (os.path.join(sysconfig.get_path(name), "") for name in ("purelib", "platlib"))
    return *packages, *(folder for folder, _ in _code_folders())


@cache
def _versions_at(top: str, file: str) -> Mapping[str, str] | None:
    path = Path(file)
    if top in sys.stdlib_module_names and any(path.is_relative_to(folder) for folder in _standard_folders()):
        return PYTHON
    for entry in (path, *path.parents):
        if entry.name.partition(".")[0] == top and (found := _installed(top, str(entry.parent))):
            return found
    if top in ("flowline", "flowline_ops"):
        return _in_checkout(top)
    return None


@cache
def _standard_folders() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs")


@cache
def _installed(top: str, folder: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for package, files in _file_lists(folder):
        if f"\n{top}/" in files or f"\n{top}." in files:
            found |= _with_requirements(package)
            # A package that is installed from a folder or a git URL changes without changing its version.
            if package.read_text("direct_url.json"):
                found[_name(package)] += f" ({hashlib.sha256(files.encode()).hexdigest()[:8]})"
    return found


@cache
def _file_lists(folder: str) -> list[tuple[metadata.Distribution, str]]:
    def files(package: metadata.Distribution) -> str:
        if (record := package.read_text("RECORD")) or not folder.endswith("-packages"):
            return record or ""
        return (package.read_text("top_level.txt") or "").replace("\n", "/\n")  # As system packages have it.

    return [(package, f"\n{files(package)}") for package in metadata.distributions(path=[folder])]


@cache
def _in_checkout(top: str) -> dict[str, str]:
    """A checkout of flowline changes without changing its version, so its sources count too."""
    sources = sorted(Path(importlib.import_module(top).__path__[0]).rglob("*.py"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
    if top == "flowline_ops":
        return _in_checkout("flowline") | {top: digest}
    found = _with_requirements(ours) if (ours := _package(_OURS)) else dict(PYTHON)
    return found | {_OURS: f"{found.get(_OURS, 'a checkout')} ({digest})"}


def _with_requirements(first: metadata.Distribution) -> dict[str, str]:
    found, unseen = dict(PYTHON), [first]
    while unseen:
        name, version, required = _about(unseen.pop())
        if name not in found:
            found[name] = version
            unseen += filter(None, map(_package, required))
    return found


def _name(package: metadata.Distribution) -> str:
    return _about(package)[0]


@cache
def _about(package: metadata.Distribution) -> tuple[str, str, list[str]]:
    required = [re.split(r"[^\w.-]", line)[0] for line in package.requires or () if "extra ==" not in line]
    about = package.metadata
    return about["Name"], about["Version"], required


@cache
def _package(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)
