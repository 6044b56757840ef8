"""One run's use of one step's cache: it finds rows, and records and stores the calls for those that are missing."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from flowline.cache import folder
from flowline.cache.dependencies import NONE, CallReads, Checker, NativeFiles, Shared, Snapshots, entry_of
from flowline.cache.identity import Identity
from flowline.cache.store import Store, packed
from flowline.cache.values import Unstorable, decode, encode
from flowline.fingerprint import reads
from flowline.fingerprint.attached import Attached
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.keys import value_key
from flowline.model.failures import Failed
from flowline.model.step import FunctionStep

MISSING = object()

_shared: dict[
    object, Shared
] = {}  # By identity. A memo in the step's code lasts as long as the process, so these do too.


def _after_fork() -> None:
    for shared in _shared.values():
        shared.renew_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Kept:
    """What a pipeline keeps of a step's cache between runs, since it is slow to make."""

    def __init__(self) -> None:
        self.attached = Attached()
        self.store: Store | None = None
        self.shared = Shared()  # A new identity takes it over, since a worker's memo outlasts a change of settings.


class StepCache:
    """Made as the run starts. `set_up` sets up the step's operator, and `is_set_up` tells whether anyone has."""

    def __init__(
        self, step: FunctionStep, kept: Kept, set_up: Callable[[], None] | None, is_set_up: Callable[[], bool]
    ) -> None:
        assert step.options.cache
        self._step, self._cache, self._attached = step, step.options.cache, kept.attached
        self._set_up, self._is_set_up = set_up, is_set_up
        #: The rows that were found, and those that got the result of an equal row in flight.
        self.hits = self.shared_results = 0
        self._identity = identity = Identity(step, is_set_up(), kept.attached)
        self.digest = identity.digest
        self._store = kept.store = Store.at(folder.section_path(self._cache.path, identity.digest), str(step))
        try:
            self._store.open(self)
        except OSError as error:
            error.add_note(f"{step} cannot use {self._cache.path} as its cache.")
            raise
        if not step.backend.has_own_processes:  # Those end with the pipeline, and their memos with them.
            # Unrelated steps in other folders may well have the same name and version.
            scope = None if self._cache.version is None else self._cache.path
            kept.shared = _shared.setdefault((identity.digest, scope), kept.shared)
        self._shared = shared = kept.shared
        if not (identity.may_keep_state or is_set_up() or self._store.runs > 1):
            shared.forget_named()
        self._snapshots = Snapshots(shared, kept.attached, identity.code_files, self._cache.version is not None)
        self._checker = Checker(self._store, shared, self._snapshots)
        self._stored_shared = b""
        self._native: NativeFiles | None = None
        self._is_prepared = self._has_warned = self._is_off = False
        self._exit = ExitStack()
        self._holders, self._lock = 1, threading.RLock()

    def key_of(self, args: Sequence[Any]) -> bytes | None:
        """None if this row must do without the cache."""
        if not self._is_usable():
            return None
        try:
            return value_key(args[0] if len(args) == 1 else tuple(args), None, self._attached)
        except Opaque as error:
            self._warn(f"there is no fingerprint for {error} in its input")
            return None

    def _is_usable(self) -> bool:
        if self._identity.is_retrained:
            self._is_off = True
            self._warn("its model has been changed since its setup. Save the model, and have setup load that")
        elif not (self._is_off or self._identity.settings.are_unchanged()):
            self._is_off = True
            self._warn("one of its settings was changed during the run")
        return not self._is_off

    def find(self, key: bytes | None) -> Any:
        """The stored result, or `MISSING`, after which the step is ready to be called. Only the run's reader asks."""
        if key is not None:
            result = self._find(key)
            if result is MISSING and self._store.look_for_more():
                result = self._find(key)
            if result is not MISSING:
                self.hits += 1
                return result
        if not self._is_prepared:
            self._prepare()
        return MISSING

    def _find(self, key: bytes) -> Any:
        for (dependencies, form), memory in self._store.find(key):
            if dependencies == NONE or self._checker.holds(dependencies, reads.current()):
                try:
                    return decode(form, memory)
                except Exception:  # A pickle's class may be gone, and may refuse with any error at all.
                    continue
        return MISSING

    def _prepare(self) -> None:
        self._exit.enter_context(reads.listening())
        named = reads.Reads()
        with reads.unrecorded():
            named.note_values(
                [*self._identity.values, *self._identity.native.quoted]
            )  # Native code may open these unseen.
        # An operator that is about to be set up reads them anew.
        may_be_kept = self._is_set_up() if self._set_up else self._identity.may_keep_state
        for read, state in named.items():
            self._shared.add_unseen(read, state, may_be_kept)
        if self._set_up:
            if not self._is_set_up():
                self._identity.set_up(self._set_up)
            self._set_up()
            if setup := self._identity.setup_reads:
                self._shared.add_all(setup)
        if native := self._identity.native:
            self._native = NativeFiles(native, named, self._identity.setup_reads or reads.Reads())
        self._is_prepared = True

    def begin(self, rows: Sequence[Sequence[Any]]) -> tuple[list[bytes | None], CallReads]:
        """The keys of the rows of a call that is about to start, and what it must be recorded into.

        The keys are taken anew, since a row may have been changed while it waited, or by an attempt that failed.
        """
        seen = CallReads(self._shared, rows, self._identity.has_users_code)
        seen.note_arguments()
        if self._native:
            self._native.before_call(seen)
        return [*map(self.key_of, rows)], seen

    def end(self, keys: Sequence[bytes | None], seen: CallReads, outcomes: Sequence[Any]) -> None:
        """Store those of the call's outcomes that are results. Whatever keeps it from that fails no row."""
        done = [(key, result) for key, result in zip(keys, outcomes, strict=True) if key and type(result) is not Failed]
        if not (done and self._is_usable()):
            return
        try:
            if self._native:
                with self._shared.lock:
                    self._native.after_call(seen)
            if self._shared.by_name and not seen.has_own_files and self._identity.can_keep_reads:
                self._shared.share_named()
            files, rest = seen.own(outcomes, self._snapshots)
            shared, needed = self._shared.entries(self._stored_shared, self._snapshots, seen)
            entries, dependencies = [*needed], (shared, tuple(files), rest)
            if len(done) > 1 and (files or rest):  # There is no telling which row of a batch needed which file.
                batch, entry = entry_of(dependencies)
                entries, dependencies = [*entries, entry], (batch, (), None)
            for key, result in done:
                try:
                    form, buffers = encode(result)
                    entries.append(packed(key, (dependencies, form), buffers))
                except Unstorable as error:
                    self._warn(str(error))
            self._store.add(entries, self._cache.max_bytes)
            self._stored_shared = shared
        except Unstorable as error:
            self._warn(str(error))

    def _warn(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            with reads.unrecorded():
                warnings.warn(f"{self._step} does not cache some rows, as {why}.", RuntimeWarning, stacklevel=1)

    def hold(self) -> bool:
        """Have it take one more `close`, for a shared batch that may outlast the run. False if that comes too late."""
        with self._lock:
            self._holders += self._holders > 0
            return self._holders > 0

    def close(self, was_abandoned: bool) -> None:
        """A stream that `was_abandoned` may have lain open while its user changed anything."""
        with self._lock:
            self._holders -= 1
            if self._holders > 0:
                return
        self._exit.close()
        self._store.close(self)
        if self._is_prepared and not self._is_off:
            self._is_prepared = False
            settings = self._identity.settings
            if not settings.are_unchanged() or settings.are_wholly_unchanged():  # Each store has made the quick check.
                self._identity.note_own_changes(is_sure=not was_abandoned)
            else:
                self._store.remove_own()
                self._warn("one of its settings was changed during the run, and some rows may be from before that")
