"""`Scenario`: a job with parameters, paths and a history of its own."""

from __future__ import annotations

import builtins
import hmac
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

from more_itertools import unique_everseen

from flowline.api.drawable import Drawable
from flowline.io import IO, Generic, Value
from flowline.io.errors import brief
from flowline.io.file import file_name
from flowline.io.records import materialised
from flowline.jobs import settings
from flowline.jobs.authors import Authors
from flowline.jobs.binding import Binding, flavour, managed_folder
from flowline.jobs.errors import JobError
from flowline.jobs.graph import Graph
from flowline.jobs.locks import claimed
from flowline.jobs.places import label, source_of
from flowline.jobs.result import JobResult
from flowline.jobs.running import Job
from flowline.jobs.store import Store
from flowline.jobs.wiring import wirings_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from flowline.display.diagram import Diagram

D = TypeVar("D", bound=IO)
Root = str | os.PathLike[str]
_DECLARED = "<declared>"


@dataclass(frozen=True)
class Submission:
    """One `submit()`, as a scenario's history keeps it."""

    started: datetime
    seconds: float
    status: dict[str, str]
    reasons: dict[str, str]
    #: A short repr of each named `Value` that the job read, with stars for secrets. Those that were only
    #: declared are not stored: they show while the nodes declare the same, and otherwise as "<declared>".
    parameters: dict[str, str]
    #: The class of the exception that ended it. Its message is not kept, since it may hold a secret.
    error: str | None


class Scenario(Drawable):
    """A job under a name. Making one again with that name, in any process, reopens it.

    >>> from flowline import node
    >>> from flowline.io import JSON
    >>> rate, price = Value(0.1, name="rate"), JSON(name="price")
    >>> task = node(lambda rate: 100 + 100 * rate, inputs=rate, outputs=price)
    >>> low, high = Scenario("low", task), Scenario("high", task)
    >>> high[rate] = 0.5
    >>> _ = low.submit(), high.submit()
    >>> Scenario.compare(price)
    {'high': 150.0, 'low': 110.0}
    """

    def __init__(self, name: str, *nodes: Any, root: Root = ".flowline") -> None:
        self.name, self.root = file_name(name, "A scenario's name"), _absolute(root)
        self._wirings = wirings_of(nodes)
        self._declared = [source_of(data) for w in self._wirings for data in (*w.inputs, *w.depends_on, *w.outputs)]
        self._written = {data.place for wiring in self._wirings for data in wiring.outputs}
        self._results: dict[str, Value] = {}  # Its own copy of each `Value` that the job writes.
        self._unstored: dict[str, IO] = {}
        values: dict[str, Value] = {}
        for data in self._declared:
            if isinstance(data, Value) and data.name and values.setdefault(data.name, data) is not data:
                raise JobError(f"Two Values are named {data.name!r}, and a scenario knows them by their names.")
        with Store(self.root) as store, store.transaction():
            for (other,) in store.query("SELECT name FROM scenarios"):
                if other != name and other.casefold() == name.casefold():
                    raise JobError(f"On some file systems, {name!r} would share its files with scenario {other!r}.")
            store.query("INSERT OR IGNORE INTO scenarios VALUES (?)", name)
        self._key_of = store.key_of  # It needs no connection.

    @classmethod
    def list(cls, root: Root = ".flowline") -> builtins.list[str]:
        """The names of the scenarios, sorted."""
        with Store(_absolute(root), create=False) as store:
            return [name for (name,) in store.query("SELECT name FROM scenarios ORDER BY name")]

    @classmethod
    def open(cls, name: str, *nodes: Any, root: Root = ".flowline") -> Scenario:
        """Reopen a scenario, which must exist. Its nodes are needed only to submit it."""
        if name not in (names := cls.list(root)):
            raise JobError(f"There is no scenario {name!r} in {_absolute(root)}. It has: {', '.join(names) or 'none'}.")
        return cls(name, *nodes, root=root)

    @classmethod
    def compare(cls, data: IO, *scenarios: Scenario | str, root: Root = ".flowline") -> dict[str, Any]:
        """Each scenario's data in one data source, by its name. By default, that of all scenarios that have some.

        Raises `JobError` rather than give data that is not the scenario's own, as in a file that another overwrote.
        """
        opened = [s if isinstance(s, Scenario) else cls.open(s, root=root) for s in scenarios or cls.list(root)]
        if len({scenario.name for scenario in opened}) < len({(scenario.name, scenario.root) for scenario in opened}):
            raise JobError("Scenarios of one name in two roots cannot be compared, since the result goes by name.")
        compared = {}
        for scenario in opened:
            bound = scenario[data]
            with scenario._store() as store:
                authors = Authors(store, source_of(bound), scenario.name, is_as_declared=bound.place == data.place)
            is_written = data.place in scenario._written
            is_input = not is_written and any(data.place == other.place for other in scenario._declared)
            if not (is_input or authors.has_data(is_written)):
                if scenarios:
                    raise JobError(
                        f"{label(bound)} holds nothing that scenario {scenario.name!r} wrote. Submit it first. "
                        "A Value lasts only as long as the Scenario object that wrote it."
                    )
            elif scenarios or not bound.is_missing():
                compared[scenario.name] = bound.load()
                authors.refuse_overwritten()
        return compared

    def submit(
        self,
        *,
        io: Mapping[Any, IO] | None = None,
        force: bool = False,
        workers: int | Literal["auto"] | None = None,
        executor: Literal["thread", "process", "ray"] | Executor = "thread",
        dry_run: bool = False,
        progress: bool = False,
    ) -> JobResult:
        """Run the job as `run` does, with this scenario's parameters and paths, and add that to its history."""
        job = Job(self._wirings, self._binding(self._declared, io or ()), io)
        if dry_run:
            return job.run(force, workers, executor, dry_run, in_scenario=True)
        self._note_managed(job.binding)
        read = [data for _, data in job.graph.sources.values() if isinstance(data, Value)]
        shown = {data: settings.shown(data.name, data.load()) for data in read if data.name and not data.is_missing()}
        # No list of words tells every secret, so only what was stored on purpose is kept in clear.
        parameters = {data.name: text if vars(data).get("_is_set") else _DECLARED for data, text in shown.items()}
        salt = os.urandom(16).hex()
        digests = {data.name: _digest(salt, text) for data, text in shown.items() if parameters[data.name] == _DECLARED}
        started, error = datetime.now(UTC), None
        try:
            return job.run(force, workers, executor, dry_run, progress, in_scenario=True)
        except BaseException as raised:
            error = type(raised).__name__
            raise
        finally:
            entry = {"started": started.isoformat(), "seconds": (datetime.now(UTC) - started).total_seconds()}
            entry |= {"status": job.result.status, "reasons": job.result.reasons}
            entry |= {"parameters": parameters, "error": error, "salt": salt, "declared": digests}
            with self._store() as store:
                store.query("INSERT INTO history (scenario, entry) VALUES (?, ?)", self.name, json.dumps(entry))

    @property
    def history(self) -> builtins.list[Submission]:
        """Its submissions, oldest first."""
        with self._store() as store:
            rows = store.query("SELECT entry FROM history WHERE scenario = ? ORDER BY id", self.name)
        entries = [json.loads(entry) for (entry,) in rows]
        values = {data.name: data for data in self._declared if isinstance(data, Value) and not data.is_missing()}
        for entry in entries:
            salt = entry.pop("salt", "")
            for name, digest in entry.pop("declared", {}).items():
                if name in values and _digest(salt, text := settings.shown(name, values[name].load())) == digest:
                    entry["parameters"][name] = text
        return [Submission(**entry | {"started": datetime.fromisoformat(entry["started"])}) for entry in entries]

    def delete(self) -> None:
        """Forget the scenario, and remove the files of its data sources that have no path. No other file is touched."""
        folder = managed_folder(self.root, self.name)
        with self._store() as store:
            files = [folder / name for (name,) in store.query("SELECT file FROM managed WHERE scenario = ?", self.name)]
            with claimed(store, [os.path.realpath(file) for file in files]):
                for file in files:
                    if file.is_symlink() or file.is_file():
                        file.unlink()
                store.leave_no_traces()
                with store.transaction():
                    gone = [(store.portable(os.path.realpath(file)),) for file in files]
                    store.for_each("DELETE FROM outputs WHERE place = ?", gone)
                    store.query("UPDATE OR REPLACE outputs SET scenario = '' WHERE scenario = ?", self.name)
                    store.query("DELETE FROM scenarios WHERE name = ?", self.name)
        with suppress(OSError):
            folder.rmdir()

    def __getitem__(self, key: D | str) -> D:
        """The data source that stands for `key` in this scenario. `key` is a data source, or the name of one."""
        data = self._find(key)
        binding = self._binding([source_of(data)])
        bound: Any = binding(data)
        self._note_managed(binding)
        return bound  # type: ignore[no-any-return]

    def __setitem__(self, key: IO | str, value: Any) -> None:
        """Set a parameter's value, or put another data source in one's stead."""
        data = source_of(self._find(key))
        if isinstance(data, Value) and not data.name:
            raise JobError(f"A scenario keeps a parameter under its name, so give {data!r} one: Value(x, name=...).")
        is_declared = any(data is other for other in self._declared)  # The usual case, at far less cost.
        if self._wirings and not is_declared and self._key(data) not in map(self._key, self._declared):
            raise JobError(f"No node of scenario {self.name!r} reads or writes {data!r}.")
        if not isinstance(value, IO) and (not isinstance(data, Value) or data.place in self._written):
            raise TypeError(
                f"{data!r} is no parameter, so only a data source can replace it, not {brief(value)}. For another "
                "path, assign one such as Pickle(path). To save data, call scenario[data].save(value)."
            )
        if not isinstance(value, IO) or (isinstance(value, Value) and value._held):
            value = Value(value.load() if isinstance(value, Value) else value, name=getattr(data, "name", None))
        stored: tuple[str, bytes | str]
        if isinstance(value, Value) and value._held and (pickled := settings.dump_value(value.load(), value.name)):
            stored = "value", pickled
        else:
            form = None if isinstance(value, Value) and value._held else settings.dump_node(value, self.root)
            stored = "node", json.dumps({"for": flavour(data), "node": form, "shown": label(value)})
            self._unstored[self._key(data)] = value
        with self._store() as store:
            store.leave_no_traces()
            store.query("REPLACE INTO settings VALUES (?, ?, ?, ?)", self.name, self._key(data), *stored)

    def __delitem__(self, key: IO | str) -> None:
        """Go back to what the job declares."""
        with self._store() as store:
            stored = self._key(source_of(self._find(key)))
            store.leave_no_traces()
            store.query("DELETE FROM settings WHERE scenario = ? AND key = ?", self.name, stored)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} lives in {self.root}. Reopen it by its name, with Scenario.open().")

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r}>"

    def _diagram(self) -> Diagram:
        """Its job with its own parameters and paths, and what its last submission did."""
        from flowline.display.diagram import Diagram
        from flowline.jobs.diagram import job_diagram

        if not self._wirings:
            diagram = Diagram()
            diagram.add("data", "Scenario", self.name, ["opened without its nodes"])
            return diagram
        status = history[-1].status if (history := self.history) else {}
        tasks = Graph(self._wirings, self._binding(self._declared)).tasks
        return job_diagram(tasks, {name: f"last time: {each}" for name, each in status.items()})

    @contextmanager
    def _store(self) -> Iterator[Store]:
        with Store(self.root, create=False) as store:
            if not store.one("SELECT 1 FROM scenarios WHERE name = ?", self.name):
                raise JobError(f"Scenario {self.name!r} has been deleted.")
            yield store

    def _key(self, data: IO) -> str:
        if isinstance(data, Generic):  # Its place holds an address, which the next process will not share.
            stem = data.place.rpartition("@")[0]
            alike = [*dict.fromkeys(d.place for d in (*self._declared, data) if d.place.startswith(f"{stem}@"))]
            return f"{stem}#{alike.index(data.place)}"
        return self._key_of(data)

    def _find(self, key: object) -> IO:
        if isinstance(key, IO):
            return key
        if not isinstance(key, str):
            raise TypeError(f"A scenario is indexed by a data source or its name, not by {brief(key)}.")
        named = {data.place: data for data in self._declared if getattr(data, "name", None) == key}
        if len(named) != 1:
            names = sorted({name for data in self._declared if (name := getattr(data, "name", None))})
            raise KeyError(
                f"{len(named)} data sources of {self!r} are named {key!r}. The names are: {', '.join(names)}."
            )
        return named.popitem()[1]

    def _binding(self, declared: Iterable[IO], swapped: Iterable[Any] = ()) -> Binding:
        binding = Binding(self.root, self.name)
        done = {data.place for data in swapped if isinstance(data, IO)}
        wanted = [data for data in unique_everseen(declared, attrgetter("place")) if data.place not in done]
        with self._store() as store:
            statement = "SELECT kind, value FROM settings WHERE scenario = ? AND key = ?"
            keys = {key for (key,) in store.query("SELECT key FROM settings WHERE scenario = ?", self.name)}
            stored = [store.query(statement, self.name, key) if key in keys else [] for key in map(self._key, wanted)]
        for data, rows in zip(wanted, stored, strict=True):
            kind, value = rows[0] if rows else ("", b"")
            if kind == "node":
                other = self._stand_in(data, setting := json.loads(value))
                if isinstance(other, Value) and other._held and data.place not in self._written:
                    other = _Parameter(self, data, other._held, is_set=True)
                binding.swap(data.place, setting["for"], other)
            elif isinstance(data, Value) and data.place in self._written:
                binding.swap(data.place, flavour(data), self._results.setdefault(data.place, Value(name=data.name)))
            elif kind == "value" or (isinstance(data, Value) and data.name):
                held = [settings.load_value(value, data)] if kind else vars(data)["_held"]
                binding.swap(data.place, flavour(data), _Parameter(self, data, held, is_set=bool(kind)))
        return binding

    def _stand_in(self, data: IO, setting: dict[str, Any]) -> IO:
        if setting["node"]:
            return settings.load_node(setting["node"], self.root)
        if (found := self._unstored.get(self._key(data))) is None:
            raise JobError(
                f"Scenario {self.name!r} uses {setting['shown']} for {data!r}. That holds a secret, a function or "
                "an object, and so was not stored. Assign it again, or remove it with del scenario[data]."
            )
        return found

    def _note_managed(self, binding: Binding) -> None:
        if binding.managed:
            with self._store() as store:
                store.for_each("INSERT OR IGNORE INTO managed VALUES (?, ?)", [(self.name, f) for f in binding.managed])


class _Parameter(Value):
    """A scenario's own value of a parameter. Saving to it sets that."""

    _keep: Callable[[Any], None]

    def __init__(self, scenario: Scenario, declared: IO, held: list[Any], is_set: bool) -> None:
        super().__init__(name=getattr(declared, "name", None))
        self._set(_held=held[:], _is_set=is_set, _keep=lambda value: scenario.__setitem__(declared, Value(value)))

    def save(self, data: Any) -> None:
        self._keep(data := materialised(data))
        super().save(data)


def _digest(salt: str, text: str) -> str:
    return hmac.new(salt.encode(), ascii(text).encode(), "sha256").hexdigest()


def _absolute(root: Root) -> Path:
    return Path(root).expanduser().absolute()
