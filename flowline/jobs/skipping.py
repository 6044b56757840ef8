"""Decides whether a node may be skipped, by holding what is there against the record of its last success."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

from flowline.io import IO, Value
from flowline.io.base import digest_of
from flowline.jobs.contents import Contents
from flowline.jobs.errors import Opaque
from flowline.jobs.graph import Task
from flowline.jobs.places import is_durable, is_missing, label, source_of
from flowline.jobs.reach import Reach, options_of
from flowline.jobs.store import Store, as_key
from flowline.jobs.work import Work


@dataclass
class Record:
    """A node's digests. As JSON, it is part of the store's format."""

    #: Before and after it ran: a cache that it fills, or an operator that it sets up, is no change to its code.
    code: list[str]
    functions: dict[str, str]
    packages: dict[str, str]
    options: list[str]
    inputs: list[str | None]
    outputs: list[str | None] = field(default_factory=list)
    #: The classes and functions that came in with its inputs, and their digest and packages.
    met: list[list[str]] = field(default_factory=list)
    met_code: str = ""
    met_packages: dict[str, str] = field(default_factory=dict)
    is_partial: bool = False


class Check(NamedTuple):
    reason: str | None  # Why it must run.
    now: Record | None  # None if something cannot be fingerprinted.
    #: The data nodes that its code names, as they were before it ran.
    contents: Callable[[IO], str | None]


class Ledger:
    def __init__(self, store: Store, scenario: str | None) -> None:
        self._store, self._scenario, self.contents = store, scenario, Contents(store)
        #: By place, the digests of the outputs that it has found unchanged or recorded.
        self.outputs: dict[str, str | None] = {}

    def check(self, task: Task, pending: Collection[str] = ()) -> Check:
        """The inputs at the places `pending` are yet to be written, and are left out."""
        reach = Reach(contents := cache(self.contents.of))
        try:
            code = reach.digest(task.wiring.func)
            options = _options(task, reach)
            inputs = [None if data.place in pending else self._input(data, reach) for data in task.reads]
            now = Record([code], reach.functions, reach.packages, options, inputs)
            stored = self._store.one("SELECT record FROM records WHERE node = ?", self._key(task))
        except Opaque as error:
            return Check(f"there is no fingerprint for {error}", None, contents)
        if stored is None:
            return Check("there is no record of it having succeeded", now, contents)
        try:
            return Check(self._change(task, Record(**json.loads(stored)), now), now, contents)
        except Opaque as error:
            return Check(f"there is no fingerprint for {error}", now, contents)

    def _change(self, task: Task, then: Record, now: Record) -> str | None:
        if then.is_partial:
            return "it dropped failed rows last time"
        if len(then.inputs) != len(now.inputs) or len(then.options) != len(now.options):
            return "its data nodes changed"
        if newer := _other_version(then.packages, now.packages):  # First, since another Python has other bytecode.
            return newer
        if now.code[0] not in then.code:
            edited = [name for name, digest in now.functions.items() if then.functions.get(name, digest) != digest]
            return f"its code changed: {', '.join(edited[:3])}" if edited else "its code, or a value in it, changed"
        for data, old, new in zip((*task.reads, *task.outputs), then.options, now.options, strict=True):
            if old != new:
                return f"the data node {label(data)} changed"
        for data, was, found in zip(task.reads, then.inputs, now.inputs, strict=True):
            if found is not None and found != was:
                return f"the input {label(data)} changed"
        met_code, met_packages = self._met(then.met)
        if met_code != then.met_code:
            return "the code of an object in its input changed"
        if newer := _other_version(then.met_packages, met_packages):
            return newer
        for data, was in zip(task.outputs, then.outputs, strict=True):
            if (found := self._data(data)) is None:
                return f"the output {label(data)} {'is missing' if is_missing(data) else 'has no fingerprint'}"
            if found != was:
                return f"the output {label(data)} changed"
        self.outputs.update(zip((data.place for data in task.outputs), then.outputs, strict=True))
        return None

    def record(self, task: Task, check: Check | None, work: Work) -> None:
        """Note a node's success, once all its outputs are saved."""
        record = self._completed(task, check, work) if check else None
        if check:
            self.outputs.update(zip_longest((data.place for data in task.outputs), record.outputs if record else ()))
        if not (check or self._scenario):
            return
        with self._store.transaction():
            if record:
                self._store.query("REPLACE INTO records VALUES (?, ?)", self._key(task), json.dumps(vars(record)))
            elif check:
                self._store.query("DELETE FROM records WHERE node = ?", self._key(task))
            for output in filter(is_durable, task.outputs if self._scenario else ()):
                self._note_writer(output.place)

    def _completed(self, task: Task, check: Check, work: Work) -> Record | None:
        if (record := check.now) is None:
            return None
        try:
            # If an input changed meanwhile, there is no telling which form of it the node saw.
            if [self._data(data) for data in task.reads] != record.inputs:
                return None
            record.options = _options(task, Reach(check.contents))  # A `Generic`'s functions may hold what it saved.
            record.met = sorted(map(list, work.met))
            record.met_code, record.met_packages = self._met(record.met)
            record.outputs = [self._data(data) for data in task.outputs]
        except Opaque:
            return None
        record.is_partial = bool(work.failures)
        with suppress(Opaque):
            record.code.append(Reach(check.contents).digest(task.wiring.func))
        return record

    def _note_writer(self, place: str) -> None:
        last = self._store.one("SELECT scenario FROM writers WHERE place = ?", as_key(place))
        if last != self._scenario:
            self._store.query("REPLACE INTO writers VALUES (?, ?)", as_key(place), self._scenario)
            if last is not None:
                message = "Scenario %r overwrote %s, which scenario %r wrote. Put {scenario} in the path to keep both."
                logging.getLogger("flowline").warning(message, self._scenario, place, last)

    def _key(self, task: Task) -> str:
        """Scenarios that write the same places share a record, so that one's work spares the other's."""
        places = [data.place for data in task.outputs if is_durable(data)]
        if places and len(places) == len(task.outputs):
            return digest_of([task.wiring.name, places])
        return digest_of([task.name, places, self._scenario, [data.place for data in task.reads if is_durable(data)]])

    def _input(self, data: IO, reach: Reach) -> str:
        if (found := self._data(data, reach)) is None:
            raise Opaque(f"the input {label(data)}")
        return found

    def _data(self, data: IO, reach: Reach | None = None) -> str | None:
        data = source_of(data)
        if isinstance(data, Value):  # Its own fingerprint is a pickle's, which holds only the names of functions.
            return (reach or Reach(self.contents.of)).digest(data.load()) if data._held else None
        return self.contents.of(data)

    def _met(self, names: Iterable[Any]) -> tuple[str, dict[str, str]]:
        reach = Reach(self.contents.of)
        return reach.digest([reach.named(*name) for name in names]), reach.packages


def _other_version(before: dict[str, str], after: dict[str, str]) -> str | None:
    changed = (name for name, version in after.items() if before.get(name, version) != version)
    return next((f"{name} changed from {before[name]} to {after[name]}" for name in changed), None)


def _options(task: Task, reach: Reach) -> list[str]:
    """A data node may hold a connection, since its fingerprint vouches for what lies behind that."""
    passed = [options_of(data) for data in task.inputs]
    watched = [("watched", options_of(data)) for data in task.reads[len(passed) :]]
    return [reach.digest(options, lenient=True) for options in (*passed, *watched, *map(options_of, task.outputs))]
