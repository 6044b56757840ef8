"""Calls are counted in a file, which works from any process and is no part of a step's fingerprint."""

from pathlib import Path


def note(value):
    with open("calls.log", "a") as log:
        log.write(f"{value}\n")


def calls():
    """Those since it was last asked, sorted."""
    log = Path("calls.log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(lines)
