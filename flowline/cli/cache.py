"""`flowline cache`, which lists or clears what steps have stored."""

from __future__ import annotations

import os
from argparse import Namespace
from datetime import datetime

from flowline.cache.folder import clear, sections
from flowline.cli.errors import UsageError
from flowline.model.cache import DEFAULT_FOLDER


def list_or_clear(options: Namespace) -> str:
    folder = options.path or DEFAULT_FOLDER
    if options.path and not os.path.isdir(folder):
        raise UsageError(f"There is no folder {folder}.")
    found = [each for each in sections(folder) if options.step is None or f" {options.step!r} (" in each.step]
    if not found:
        return f"{folder} holds no entries{'' if options.step is None else f' of a step named {options.step!r}'}."
    total = f"{sum(each.entries for each in found):,} entries, {sum(each.size for each in found) / 1e6:,.1f} MB"
    if options.action == "clear":
        for section in found:
            clear(section)
        return f"Removed {total}, from {folder}."
    lines = [f"{'last run':<16}  {'entries':>11}  {'MB':>10}  step"]
    for each in reversed(found):
        when = datetime.fromtimestamp(each.last_used)
        lines.append(f"{when:%Y-%m-%d %H:%M}  {each.entries:>11,}  {each.size / 1e6:>10,.1f}  {each.step}")
    return "\n".join([*lines, f"In all {total}, in {folder}."])
