"""Works out what a result depends on besides its row, and later whether all of that is still the same.

A call may use what an earlier one read and kept, as with a table that is loaded on first use. So only a file that the
row *names* counts for that row alone. All else is *shared*: it counts for each call that ends later in this process.

Stored, `Dependencies` are plain data. Shared ones are entries of their own, each with what is new and the key of the
one before, so that a row holds just one key however many there are.
"""

from __future__ import annotations

import hashlib
import marshal
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any

from flowline.cache.store import Store, packed
from flowline.cache.values import Unstorable
from flowline.fingerprint.attached import Attached
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.files import FileDigests
from flowline.fingerprint.hashing import Hasher
from flowline.fingerprint.native import NativeReads, Seen
from flowline.fingerprint.observing import Kind, stamp_of
from flowline.fingerprint.reads import Reads, unrecorded
from flowline.fingerprint.snapshot import Snapshot, take_snapshot

#: A path, its digest, and its stamp if any change is sure to alter that.
File = tuple[str, str | None, Any]
#: The key of further dependencies or nothing, the files that a row names, and the fields of a `Snapshot` of the rest.
Dependencies = tuple[bytes, tuple[File, ...], dict[str, Any] | None]
Read = tuple[Kind, str]

NONE: Dependencies = (b"", (), None)
_PLACES = frozenset({"file", "named", "status", "link", "written", "folder", "url", "listing"})
_MOST_DIGESTS = 200_000
_LONGEST_NAME = 1024
#: For so long, a run trusts its last look at what many rows share.
_TRUSTED_SECONDS = 1.0


def entry_of(dependencies: Dependencies) -> tuple[bytes, bytes | bytearray]:
    """A key for dependencies that many rows have, and their entry."""
    key = hashlib.sha256(b"dependencies" + marshal.dumps(dependencies, 2)).digest()
    return key, packed(key, dependencies)


class Shared:
    """Holds the shared reads of all calls that this process has made for one identity."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.digests = FileDigests()
        #: By a value in a row, what was read under that name. A later row with that value may be served from a memo.
        self.by_name: dict[str, dict[Read, Any]] = {}
        self._named: dict[Read, Any] = {}  # Those of them that are not shared yet.
        self._states: dict[Read, Any] = {}
        self._new: dict[Read, Any] = {}
        self._entries: list[bytes | bytearray] = []
        self._key, self._blind_spot = b"", ""

    def renew_lock(self) -> None:
        """This process is a fork, and another thread may have held the lock."""
        self.lock = threading.RLock()

    def add_named(self, name: str, read: Read, state: Any) -> None:
        with self.lock:
            self.by_name.setdefault(name, {})[read] = state
            if read in self._states:
                self.add(read, state)
            else:
                self._named[read] = state

    def share_named(self) -> None:
        """A call may have been served from a memo under another name, as "en-US" is from what was read for "en"."""
        with self.lock:
            for read, state in self._named.items():
                self.add(read, state)
            self._named.clear()

    def forget_named(self) -> None:
        with self.lock:
            self.by_name.clear()
            self._named.clear()

    def add_unseen(self, read: Read, state: Any, may_be_kept: bool) -> None:
        """Add what native code may read. If that has changed and `may_be_kept`, nothing tells which form calls use."""
        has_changed = read[0] == "named" and self._states.get(read, state) != state
        self.add(read, "conflict" if has_changed and may_be_kept else state)

    def add_all(self, reads: Reads) -> None:
        """Each run adds those of its operator's setup again, and loading a model makes thousands."""
        with self.lock:
            known = self._states.items()
            for item in reads.items():
                if item not in known or item[0][0] == "relative":
                    self.add(*item)

    def add(self, read: Read, state: Any) -> None:
        kind, name = read
        if kind == "relative":
            state = os.getcwd()
        with self.lock:
            if read in self._states and self._states[read] == state:
                return
            is_read, is_named = ("file", name) in self._states, ("named", name) in self._states
            # A written file matters only if it also counts as read, as a log does whose path is a setting.
            if (kind == "written" and not (is_read or is_named)) or (kind == "named" and is_read):
                return
            if kind == "named" and ("written", name) in self._states:
                return
            must_restart = read in self._states or kind == "written" or (kind == "file" and is_named)
            if kind == "file":  # Its state when it was last opened is the one that counts.
                self._states.pop(("named", name), None)
            self._states[read] = self._new[read] = state
            if must_restart:
                self._new, self._entries, self._key, self._blind_spot = dict(self._states), [], b"", ""

    def entries(self, known: bytes, snapshots: Snapshots, seen: Reads) -> tuple[bytes, Sequence[bytes | bytearray]]:
        """The key of all shared reads, and the entries for it that follow the one with the key `known`.

        `seen` is what the call that has just ended read. Another may since have read a newer form of it.
        """
        with self.lock:
            for (kind, name), state in seen.items() if seen else ():
                if kind not in ("relative", "named") and self._states.get((kind, name), state) != state:
                    raise Unstorable(f"{name or 'the environment'} changed during the call")
            if self._new:
                new, self._new = self._new, {}
                try:
                    self._key, entry = entry_of((self._key, (), snapshots.take(new)))
                    self._entries.append(entry)
                except BaseException as error:
                    self._blind_spot = str(error) or "it was interrupted"
                    raise
            if self._blind_spot:
                raise Unstorable(self._blind_spot)
            start = len(self._entries)
            while start and not (known and self._entries[start - 1].startswith(known, 8)):
                start -= 1
            return self._key, self._entries[start:]

    def state_of(self, path: str) -> tuple[Any, str | None, bool]:
        """A file's stamp and digest, and whether any later change is sure to alter that stamp."""
        if len(self.digests.new) > _MOST_DIGESTS:
            self.digests.new.clear()
        with unrecorded():
            ((stamp, digest),) = self.digests.of([path])
        return stamp, digest, self.digests.vouches_for(path, stamp)


class Snapshots:
    """Takes those of one step. With `trusts_programs`, the user has answered for what other programs read."""

    def __init__(self, shared: Shared, attached: Attached, code_files: Collection[str], trusts_programs: bool) -> None:
        self._shared, self._attached, self._code_files = shared, attached, code_files
        self._trusts_programs = trusts_programs

    def take(self, states: dict[Read, Any]) -> dict[str, Any]:
        reads = Reads(states)
        if self._trusts_programs:
            reads.discard("declarable")
        try:
            with unrecorded():
                snapshot = take_snapshot(reads, self._shared.digests, Hasher(None, self._attached), self._code_files)
        except Opaque as error:
            raise Unstorable(f"there is no fingerprint for {error}") from None
        if snapshot.blind_spot:
            raise Unstorable(f"{snapshot.blind_spot}. To store it anyway, pass cache=flowline.Cache(version=1)")
        return vars(snapshot)

    def is_current(self, fields: dict[str, Any]) -> bool:
        try:
            with unrecorded():
                return Snapshot(**fields).change(self._shared.digests, Hasher(None, self._attached)) is None
        except Opaque:
            return False


class CallReads(Reads):
    """Records one call. It hands on each shared read at once, since a call that ends sooner may use what was read."""

    def __init__(self, shared: Shared, rows: Sequence[Sequence[Any]], may_have_memo: bool) -> None:
        super().__init__()
        self._shared, self._rows, self._may_have_memo = shared, rows, may_have_memo
        self._names: set[str] | None = None
        self._own: dict[Read, Any] = {}
        self._is_noting_arguments = False

    def note_arguments(self) -> None:
        """Native code may open the files that they name unseen, and a memo may hold what an earlier call read."""
        self.for_own_rows(lambda: self.note_values([value for row in self._rows for value in row]))
        if self._shared.by_name:
            for name in (*self.names, *self.of("named")):
                self._own.update(self._shared.by_name.get(name, ()))

    def for_own_rows(self, note: Callable[[], None]) -> None:
        """Whatever `note` notes counts for this call's rows alone."""
        self._is_noting_arguments = True
        note()
        self._is_noting_arguments = False

    @property
    def names(self) -> set[str]:
        if self._names is None:
            self._names = set(_names_in(self._rows, depth=4))
        return self._names

    @property
    def has_own_files(self) -> bool:
        return bool(self._own)

    def adopts_this_thread(self) -> bool:
        """One of flowline's threads that works for this call has its context, so any other works for another step."""
        return not threading.current_thread().name.startswith("flowline")

    def noted(self, read: Read, state: Any) -> None:
        kind, path = read
        if kind == "named folder":
            return
        if kind not in _PLACES:
            self._shared.add(read, state)
        elif self._is_noting_arguments or (not self._may_have_memo and ("named", path) in self._own):
            self._own[read] = state
        elif (name := self._name_of(path)) is not None or ("named", path) in self._own:
            self._own[read] = state
            if self._may_have_memo and kind != "written":
                self._shared.add_named(path if name is None else name, read, state)
        else:
            self._shared.add(read, state)

    def _name_of(self, path: str) -> str | None:
        """The value in the row that is the end of this path, with or without its extension."""
        for whole in (path, os.path.splitext(path)[0]):
            ends = [whole, *(whole[at + 1 :] for at, letter in enumerate(whole) if letter in "/\\")]
            for end in (*ends, ends[-1].lstrip("0") or "0"):
                if end in self.names:
                    return end
        return None

    def own(self, results: Iterable[Any], snapshots: Snapshots) -> tuple[list[File], dict[str, Any] | None]:
        """What counts for this call's rows alone. Raises `Unstorable` if some of it changed during the call."""
        if not (self or self._own):
            return [], None
        own, stamps, rest = self._own.copy(), dict[str, Any](), dict[Read, Any]()
        if self and (written := self.of("written")):
            # A result that names a file which the call made is good only while that file is there.
            with unrecorded():
                (named := Reads()).note_values(results)
            stamps = {path: stamp for path, stamp in named.of("named").items() if path in written}
        for (kind, path), state in own.items():
            if kind == "written" or (kind == "named" and ("written", path) in own):
                stamps.setdefault(path, own.get(("file", path), stamp_of(path)))
            elif kind not in ("file", "named"):
                rest[kind, path] = state
            elif stamps.setdefault(path, state) != state:
                stamps[path] = "conflict"
        files = []
        for path, then in stamps.items():
            try:
                stamp, digest, is_telling = self._shared.state_of(path)
            except OSError as error:
                raise Unstorable(f"a file that it names cannot be read: {error}") from None
            if stamp != then or stamp == "special" or stamp_of(path) != then:
                raise Unstorable(f"{path} changed during the call, or is no regular file")
            files.append((path, digest, stamp if is_telling else None))
        return files, snapshots.take(rest) if rest else None


def _names_in(values: Iterable[Any], depth: int) -> Iterator[str]:
    """Yield each value as a path might spell it. All that no path would are one name, which matches none."""
    for value in values:
        if isinstance(value, list | tuple | dict) and depth:
            yield from _names_in(value.values() if isinstance(value, dict) else value, depth - 1)
        elif isinstance(value, str | os.PathLike) or (hasattr(value, "__index__") and not getattr(value, "ndim", 0)):
            is_long = isinstance(value, int) and value.bit_length() > _LONGEST_NAME
            yield name if not is_long and len(name := str(value)) <= _LONGEST_NAME else "\0"
        else:
            yield "\0"


class NativeFiles:
    """Adds what native code may open unseen to the calls of one run. `named` is what the settings name."""

    def __init__(self, native: NativeReads, named: Reads, setup: Reads) -> None:
        self._native, self._before = native, (named, setup)
        #: The places that neither have been seen to be read, nor count whole for every row yet.
        self._places = native.places(named.of("named folder"))
        self._is_first = True

    def before_call(self, seen: CallReads) -> None:
        if places := self._places:
            seen.for_own_rows(lambda: seen.note_values(self._native.guesses(places, seen.names)))

    def after_call(self, seen: CallReads) -> None:
        native, in_rows = self._native, self._native.among(seen.of("named folder"))
        if not (self._is_first or self._places or in_rows):
            return
        known = Seen.by(seen, *self._before)
        if self._is_first:
            native.note_stores(seen)
            self._is_first = False
        for place in in_rows:
            seen.for_own_rows(partial(native.note, seen, place, known))
        # Unless a row names a file that the call did not open itself, any that fits may be what it read.
        if not any(isinstance(stamp, tuple) and path not in known.opened for path, stamp in seen.of("named").items()):
            for place in self._places:
                native.note(seen, place, known)
            self._places = []


class Checker:
    """Tells one run whether stored dependencies still hold."""

    def __init__(self, store: Store, shared: Shared, snapshots: Snapshots) -> None:
        self._store, self._shared, self._snapshots = store, shared, snapshots
        self._verdicts: dict[bytes, bool] = {}
        self._expiry = 0.0

    def holds(self, dependencies: Dependencies, outer: Reads | None) -> bool:
        """`outer` is a recording around the run, such as a job's, which must learn what the call would have read."""
        return self._own_part_holds(dependencies, outer) and self._chain_holds(dependencies[0], outer)

    def _own_part_holds(self, dependencies: Dependencies, outer: Reads | None) -> bool:
        _, files, snapshot = dependencies
        if outer is not None:
            for read in _reads_of(files, snapshot):
                outer.note(*read)
        for path, digest, stamp in files:
            if stamp is None or stamp_of(path) != stamp:
                try:
                    if self._shared.state_of(path)[1] != digest:
                        return False
                except OSError:
                    return False
        return snapshot is None or self._snapshots.is_current(snapshot)

    def _chain_holds(self, key: bytes, outer: Reads | None) -> bool:
        if not key:
            return True
        if (start := monotonic()) > self._expiry:
            self._verdicts, self._expiry = {}, start + _TRUSTED_SECONDS
        chain, verdicts = [], self._verdicts
        while key and key not in verdicts:
            if (found := next(self._store.find(key), None)) is None:
                return False
            chain.append((key, found[0]))
            key = found[0][0]
        verdict = verdicts.get(key, True)
        for key, dependencies in reversed(chain):
            verdict = verdicts[key] = verdict and self._own_part_holds(dependencies, outer)
        if chain:
            self._expiry += 20 * (monotonic() - start)
        return verdict


def _reads_of(files: Sequence[File], fields: dict[str, Any] | None) -> Iterator[Read]:
    yield from (("file", path) for path, _, _ in files)
    if fields:
        snapshot = Snapshot(**fields)
        yield from (("url" if "://" in place else "file", place) for place in snapshot.files)
        yield from (listing[:2] for listing in snapshot.listings)
        yield from (fact[:2] for fact in snapshot.facts)
        yield from (("variable", name) for name in snapshot.variables)
        yield from (("object", name) for name in snapshot.objects)
        if snapshot.working_directory:
            yield "relative", ""
