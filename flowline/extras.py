"""Imports heavy libraries on first use."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, *, extra: str) -> Any:
    """Import `module`, or raise an ImportError that says which of flowline's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The library is there, and lacks something of its own.
        hint = f'In a flowline checkout, run: pip install ".[{extra}]"'
        raise ImportError(f"This needs {module}, which comes with the extra '{extra}'. {hint}", name=module) from None
