"""Turns the data sources that a job declares into those that one run of it uses."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path

from flowline.io import IO, Rows
from flowline.io.base import digest_of
from flowline.jobs.places import is_value, source_of

#: The start of the place of a data source without a path.
MANAGED = "managed:"


def managed_folder(root: Path, scenario: str) -> Path:
    return root / "scenarios" / scenario


def flavour(data: IO) -> str:
    """What sets apart two data sources of one place."""
    options = [(option, getattr(data, option.name)) for option in fields(data) if option.compare]
    # Stored digests do not know of an option that was added later, so it counts only once it is set.
    values = (value for option, value in options if not (option.metadata.get("added") and value == option.default))
    return digest_of([type(data).__name__, *values])


class Binding:
    def __init__(self, root: Path, scenario: str) -> None:
        self.root, self.scenario = root, scenario
        #: The files that it has given to data sources without a path.
        self.managed: set[str] = set()
        self._swaps: dict[str, dict[str, IO]] = {}
        self._bound: dict[int, tuple[IO, IO]] = {}
        self._values: dict[str, IO] = {}

    def swap(self, place: str, of_flavour: str, other: IO) -> None:
        self._swaps.setdefault(place, {})[of_flavour] = other

    def __call__(self, data: IO) -> IO:
        if not self._swaps and is_value(data):
            return self._placed(data)
        if id(data) not in self._bound:
            self._bound[id(data)] = data, self._bind(data)
        return self._bound[id(data)][1]

    def _bind(self, data: IO) -> IO:
        swaps = self._swaps.get(data.place)
        if swaps and flavour(data) in swaps:
            return self._placed(swaps[flavour(data)])
        if isinstance(data, Rows):
            return self(data.source).rows()
        if not swaps:
            return self._placed(data)
        # Every node of a place moves with it, or a writer would part from its readers.
        return data.moved_to(self._placed(source_of(next(iter(swaps.values())))))

    def _placed(self, data: IO) -> IO:
        if is_value(data):  # Nodes that were pickled apart each have a copy of it.
            return self._values.setdefault(data.place, data)
        if isinstance(data, Rows):
            return self._placed(data.source).rows()
        if data.place.startswith(MANAGED):
            self.managed.add(data.container_place().removeprefix(MANAGED))
        return data.in_scenario(self.scenario, managed_folder(self.root, self.scenario))
