"""Decides whether a node may be skipped, by holding what is there against the record of its last success."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache, partial
from itertools import zip_longest
from typing import Any, NamedTuple

from flowline.fingerprint.attached import Attached
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.files import FileDigests
from flowline.fingerprint.hashing import Hasher, Rules
from flowline.fingerprint.native import NativeReads, Seen
from flowline.fingerprint.packages import other_version
from flowline.fingerprint.reads import Reads
from flowline.fingerprint.snapshot import Snapshot, take_snapshot
from flowline.io import IO, Generic, Value
from flowline.io.base import digest_of
from flowline.jobs.contents import contents_of, is_whole_files, options_of, parts_of_node
from flowline.jobs.graph import Task, descendants
from flowline.jobs.places import label, source_of
from flowline.jobs.store import Store
from flowline.jobs.wiring import Wiring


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
    is_partial: bool = False
    #: The fields of a `Snapshot` of what it read by itself.
    reads: dict[str, Any] = field(default_factory=lambda: {"blind_spot": "there is no record of what it read"})


class Check(NamedTuple):
    reason: str | None  # Why it must run.
    now: Record | None  # None if something cannot be fingerprinted.
    then: Record | None
    hasher: Hasher  # It has met the node's code and inputs, as they were before it ran.
    contents: Callable[[IO], str | None]  # And so has this, of the data sources that its code names.


class Ledger:
    """The records of one store, for one run of a job."""

    def __init__(self, store: Store, scenario: str | None) -> None:
        self._store, self._scenario, self._attached = store, scenario, Attached()
        self.digests = FileDigests(store.known_digests)
        self._contents = partial(contents_of, digests=self.digests)
        #: By place, the digests of the outputs that it has found unchanged or recorded.
        self.outputs: dict[str, str | None] = {}

    def check(self, task: Task, pending: Collection[str] = ()) -> Check:
        """The inputs at the places `pending` are yet to be written, and are left out."""
        hasher, now, then = self._hasher(contents := cache(self._contents)), None, None
        try:
            options = _options(task, hasher)
            hasher.values.clear()  # A data source's fingerprint covers the files that its options name.
            code = hasher.digest(task.wiring.func)
            inputs = [None if data.place in pending else self._input(data, hasher) for data in task.reads]
            now, then = Record([code], hasher.functions, hasher.packages, options, inputs), self._last(task)
            reason = self._change(task, then, now) if then else "there is no record of it having succeeded"
        except Opaque as error:
            reason = f"there is no fingerprint for {error}"
        return Check(reason, now, then, hasher, contents)

    def _last(self, task: Task) -> Record | None:
        if (text := self._store.one("SELECT record FROM records WHERE node = ?", self._key(task))) is None:
            return None
        stored = json.loads(text)  # Version 1 has other fields.
        return Record(**{known.name: stored[known.name] for known in fields(Record) if known.name in stored})

    def _change(self, task: Task, then: Record, now: Record) -> str | None:
        if then.is_partial:
            return "it dropped failed rows last time"
        if len(then.inputs) != len(now.inputs) or len(then.options) != len(now.options):
            return "its data sources changed"
        if newer := other_version(then.packages, now.packages):  # First, since another Python has other bytecode.
            return newer
        if now.code[0] not in then.code:
            edited = [name for name, digest in now.functions.items() if then.functions.get(name, digest) != digest]
            return f"its code changed: {', '.join(edited[:3])}" if edited else "its code, or a value in it, changed"
        for data, old, new in zip((*task.reads, *task.outputs), then.options, now.options, strict=True):
            if old != new:
                return f"the data source {label(data)} changed"
        for data, was, found in zip(task.reads, then.inputs, now.inputs, strict=True):
            if found is not None and found != was:
                return f"the input {label(data)} changed"
        if change := Snapshot(**then.reads).change(self.digests, self._hasher()):
            return change
        for data, was in zip(task.outputs, then.outputs, strict=True):
            if (found := self._data(data)) is None:
                return f"the output {label(data)} {'is missing' if data.is_missing() else 'has no fingerprint'}"
            if found != was:
                return f"the output {label(data)} changed"
        self.outputs.update(zip((data.place for data in task.outputs), then.outputs, strict=True))
        return None

    def record(self, task: Task, check: Check, reads: Reads, is_partial: bool) -> None:
        """Note a node's success, once all its outputs are saved. It lasts once the store is flushed."""
        record = self._completed(task, check, reads)
        self.outputs.update(zip_longest((data.place for data in task.outputs), record.outputs if record else ()))
        if record:
            record.is_partial = is_partial
            self._store.defer("REPLACE INTO records VALUES (?, ?)", self._key(task), json.dumps(vars(record)))
        else:
            self._store.defer("DELETE FROM records WHERE node = ?", self._key(task))

    def _completed(self, task: Task, check: Check, reads: Reads) -> Record | None:
        if (record := check.now) is None:
            return None
        try:
            record.reads = vars(self._snapshot(task, check, reads))
        except Opaque as error:
            record.reads = {"blind_spot": f"there is no fingerprint for {error}"}
        try:
            # If an input changed meanwhile, there is no telling which form of it the node saw.
            if [self._data(data) for data in task.reads] != record.inputs:
                return None
            if not all(map(_has_fixed_options, (*task.reads, *task.outputs))):
                record.options = _options(task, self._hasher(check.contents))
            record.outputs = [self._data(data) for data in task.outputs]
        except Opaque:
            return None
        with suppress(Opaque):
            record.code.append(self._hasher(check.contents).digest(task.wiring.func))
        return record

    def _snapshot(self, task: Task, check: Check, reads: Reads) -> Snapshot:
        covered = set()
        for data in filter(is_whole_files, (*task.reads, *task.outputs)):
            with suppress(FileNotFoundError):
                if files := data.source_files():
                    covered.update([data.place, *files])
        later: set[str] = set()
        if native := NativeReads(check.hasher):
            # What is made from the node's results cannot be what it read.
            later = {data.container_place() for each in descendants(task) for data in each.outputs}
            seen = Seen.by(reads, apart_from=covered)
            reads.note_values(native.quoted)
            native.note_stores(reads)
            for place in native.places(reads.of("named folder")):
                native.note(reads, place, seen)
            later.difference_update(seen.touched)
            covered |= later
        if task.wiring.depends_on:  # The user has declared what it reads through programs and remote stores.
            reads.discard("declarable")

        def is_ignored(path: str) -> bool:
            return path in covered or self._store.is_own_file(path)

        made = check.then.reads.get("made", ()) if check.then else ()
        return take_snapshot(reads, self.digests, self._hasher(), check.hasher.code_files, made, is_ignored, later)

    def _key(self, task: Task) -> str:
        """Scenarios that write the same places share a record, so that one's work spares the other's."""
        places = [data.place for data in task.outputs if data.is_durable()]
        if places and len(places) == len(task.outputs):
            return digest_of([task.wiring.name, places])
        return digest_of([task.name, places, self._scenario, [data.place for data in task.reads if data.is_durable()]])

    def _hasher(self, contents: Callable[[IO], str | None] | None = None) -> Hasher:
        # A node that is called as a function uses none of its data sources.
        rules: Rules = {IO: partial(parts_of_node, contents=contents or self._contents), Wiring: lambda wiring: ()}
        return Hasher(rules, self._attached)

    def _input(self, data: IO, hasher: Hasher) -> str:
        if (found := self._data(data, hasher)) is None:
            raise Opaque(f"the input {label(data)}")
        return found

    def _data(self, data: IO, hasher: Hasher | None = None) -> str | None:
        data = source_of(data)
        if isinstance(data, Value):  # Its own fingerprint is a pickle's, which holds only the names of functions.
            return None if data.is_missing() else (hasher or self._hasher()).digest(data.load())
        return self._contents(data)


def _has_fixed_options(data: IO) -> bool:
    """A `Generic`'s functions, or a user's own class, may hold what was saved."""
    kind = type(source_of(data))
    return kind is not Generic and kind.__module__.startswith("flowline.")


def _options(task: Task, hasher: Hasher) -> list[str]:
    """A data source may hold a connection, since its fingerprint vouches for what lies behind that."""
    passed = [options_of(data) for data in task.inputs]
    watched = [("watched", options_of(data)) for data in task.reads[len(passed) :]]
    return [hasher.digest(options, lenient=True) for options in (*passed, *watched, *map(options_of, task.outputs))]
