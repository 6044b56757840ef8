"""Turns what a call read into plain data that can be stored, and later tells what of it has changed.

What the call itself wrote counts as the call left it, so that a log, a cache or a scratch file is no change.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from flowline import storage
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.files import FileDigests
from flowline.fingerprint.hashing import Hasher
from flowline.fingerprint.observing import OBSERVERS, Kind, variable_digest
from flowline.fingerprint.packages import installed_name, is_in_an_installation, other_version
from flowline.fingerprint.reads import Reads
from flowline.storage.versions import is_versioned, version_in

#: The state of what changed during the call. Nothing ever equals it, since the call may have seen either form.
_UNSTEADY = "unsteady"
_OF_THE_SYSTEM = ("/proc/", "/sys/")
_CHANGED_FACTS = {
    "status": "the size, time or permissions of {} changed",
    "link": "the target of {} changed",
    "absent module": "the module {} appeared",
}


@dataclass
class Snapshot:
    """The state of all that a call read. Its fields are of JSON's types."""

    #: By local path or URL.
    files: dict[str, str | None] = field(default_factory=dict)
    #: The files that a value names and that native code seems to write.
    made: list[str] = field(default_factory=list)
    #: Its kind, the folder or pattern, a digest of its entries, and the call's own entries, which are left out.
    listings: list[tuple[Any, str, str | None, list[str]]] = field(default_factory=list)
    #: Its kind, the path and its state, for each status, link's target or absent module that was asked for.
    facts: list[tuple[Any, str, str | None]] = field(default_factory=list)
    #: The salted digests that each may have.
    variables: dict[str, list[str]] = field(default_factory=dict)
    salt: str = ""
    working_directory: str | None = None
    #: The installed packages that were imported, and the classes, functions and modules that were looked up by name.
    objects: list[str] = field(default_factory=list)
    code: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    #: Why the call must be made again in any case.
    blind_spot: str | None = None

    def change(self, digests: FileDigests, hasher: Hasher) -> str | None:
        """Say what has changed since, if anything. `hasher` is a new one."""
        if self.blind_spot:
            return self.blind_spot
        if self.working_directory not in (None, os.getcwd()):
            return "the working directory changed"
        for name, allowed in self.variables.items():
            if self._salted(variable_digest(name)) not in allowed:
                return f"the environment variable {name} changed" if name else "the environment changed"
        code = _digest_of_objects(self.objects, hasher)
        if newer := other_version(self.packages, hasher.packages):
            return newer
        if code != self.code:
            return "the code of an object in its input changed"
        for kind, place, digest, own in self.listings:
            if _digest_of_entries(OBSERVERS[kind](place), own) != digest:
                return f"the listing of {place} changed"
        for kind, path, state in self.facts:
            if OBSERVERS[kind](path) != state:
                return _CHANGED_FACTS[kind].format(path)
        for path, _, found in _states(self.files, digests):
            if (was := self.files[path]) != found:
                return f"the file {path} {_what_happened(was, found)}"
        return None

    def _salted(self, digest: str | None) -> str:
        return hashlib.sha256(f"{self.salt}{digest}".encode()).hexdigest()


def take_snapshot(
    reads: Reads,
    digests: FileDigests,
    hasher: Hasher,
    code_files: Collection[str] = (),
    made: Collection[str] = (),
    is_ignored: Callable[[str], bool] = lambda path: False,
    to_come: Collection[str] = (),
) -> Snapshot:
    """Call it as soon as the call has ended. `hasher` is a new one, and `made` is that of the call's last snapshot.

    `code_files` are the modules that a code fingerprint covers already, so that their comments need not count.
    `to_come` are files that will be made from the call's result, and so are no change to a listing.
    """
    snapshot, own = Snapshot(salt=os.urandom(16).hex()), set(reads.of("written"))
    named = {path: stamp for path, stamp in reads.of("named").items() if path not in own and path not in code_files}
    seen, objects = reads.of("file") | reads.of("url"), set(reads.of("object"))
    for file, stamp in reads.of("module").items():
        if package := installed_name(file):
            objects.add(f"{package}:")
        elif file not in code_files:
            seen.setdefault(file, stamp)

    def counts(path: str) -> bool:
        return not (path.startswith(_OF_THE_SYSTEM) or is_in_an_installation(path) or is_ignored(path))

    stamps, made = seen | named, set(made)
    for path, stamp, digest in _states(filter(counts, stamps), digests):
        if stamp != stamps[path] and not _is_within(path, own):
            # No event tells of a native write. A named file that appears, or changes in every call, is taken for one.
            if path not in seen:
                snapshot.made.append(path)
            if path in seen or (stamps[path] is not None and path not in made):
                digest = _UNSTEADY
        snapshot.files[path] = digest
    own.update(snapshot.made)
    kind: Kind
    for kind in ("folder", "listing"):
        for place, entries in reads.of(kind).items():
            if counts(place):
                digest, left_out = _listing(OBSERVERS[kind](place), entries, own, is_ignored)
                coming = (path for path in to_come if path.startswith(place.partition("*")[0]))
                snapshot.listings.append((kind, place, digest, sorted({*left_out, *coming})))
    for kind in ("status", "link", "absent module"):
        facts = reads.of(kind).items()
        snapshot.facts += [(kind, path, state) for path, state in facts if counts(path) and not _is_within(path, own)]
    assigned = reads.of("assigned")
    for name, digest in reads.of("variable").items():
        allowed = {digest, assigned[name], variable_digest(name)} if name in assigned else {digest}
        snapshot.variables[name] = sorted(map(snapshot._salted, allowed))
    if reads.of("relative"):
        snapshot.working_directory = os.getcwd()
    snapshot.objects = sorted(objects)
    snapshot.code, snapshot.packages = _digest_of_objects(snapshot.objects, hasher), hasher.packages
    for what in reads.of("unseen"):
        snapshot.blind_spot = f"there is no telling what {what} read"
    for deed in reads.of("declarable"):
        snapshot.blind_spot = f"it {deed}, whose reads cannot be seen"
    return snapshot


def _states(places: Iterable[str], digests: FileDigests) -> Iterator[tuple[str, Any, str | None]]:
    """Yield each path or URL with its stamp and digest."""
    paths = []
    try:
        for place in places:
            if "://" in place:
                yield place, *_remote_state(place)
            else:
                paths.append(place)
        for path, (stamp, digest) in zip(paths, digests.of(paths), strict=True):
            yield path, stamp, digest
    except (OSError, ValueError) as error:
        raise Opaque(f"a file that it read ({type(error).__name__})") from error


def _remote_state(url: str) -> tuple[Any, str | None]:
    if "***" in url:  # Another process could not open it.
        raise Opaque(f"{url}, since its secret is not stored")
    if not isinstance(stamp := OBSERVERS["url"](url), tuple):
        return stamp, stamp
    return stamp, (is_versioned(url) and version_in(stamp)) or storage.digest(url)


def _is_within(path: str, own: set[str]) -> bool:
    """Whether the call wrote this file, or made a folder that holds it."""
    while path not in own:
        if (parent := os.path.dirname(path)) == path:
            return False
        path = parent
    return True


def _listing(now: Any, then: Any, own: set[str], is_ignored: Callable[[str], bool]) -> tuple[str | None, list[str]]:
    """The digest that a listing must keep, and the entries that do not count."""
    if isinstance(then, str):  # Two workers saw different entries.
        return _UNSTEADY, []
    left_out = sorted(path for path in {*(now or ()), *(then or ())} if _is_within(path, own) or is_ignored(path))
    is_steady = set(now or ()).difference(left_out) == set(then or ()).difference(left_out)
    return _digest_of_entries(now, left_out) if is_steady else _UNSTEADY, left_out


def _digest_of_entries(entries: frozenset[str] | None, left_out: list[str]) -> str | None:
    return None if entries is None else hashlib.sha256(ascii(sorted(entries.difference(left_out))).encode()).hexdigest()


def _digest_of_objects(objects: list[str], hasher: Hasher) -> str:
    return hasher.digest([hasher.named(*name.split(":", 1)) for name in objects]) if objects else ""


def _what_happened(was: str | None, found: str | None) -> str:
    if was == _UNSTEADY:
        return "changed during its last run"
    return "appeared" if was is None else "is missing" if found is None else "changed"
