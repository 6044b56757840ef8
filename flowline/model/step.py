"""What all steps have in common. `flowline.model.verbs` has the record of each verb."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from flowline.errors import SchemaError
from flowline.model.backends import THREAD, BackendKind, kind_of
from flowline.model.cache import Cache
from flowline.model.preview import preview
from flowline.model.schema import Columns

Vectorized: TypeAlias = bool | Literal["arrow"]


@dataclass(frozen=True)
class Options:
    """Where and how a step's function is called. `flowline.model.options` checks them and fills in the defaults."""

    workers: int | Literal["auto"] = 1
    #: Whether the user gave `workers=`. Only then does it limit the calls of all runs together.
    has_workers_given: bool = field(default=False, compare=False)
    executor: Any = "thread"
    resources: tuple[tuple[str, float], ...] = ()  # What each of a Ray step's actors asks for.
    batch_size: int | None = None
    max_wait: float | None = None
    shared: bool = False
    ordered: bool = True
    rate: float | None = None
    retries: int = 0
    #: The classes of the errors that are tried again, or a function that tells of an error whether it is.
    retry_on: tuple[type[BaseException], ...] | Callable[[Any], object] = (Exception,)
    backoff: float = 0.1
    #: The function that was given as `backoff=`. Where it returns None, the number in `backoff` applies.
    step_pause: Callable[[Any, int], object] | None = None
    timeout: float | None = None
    on_error: Literal["raise", "skip"] | Callable[[Any], object] = "raise"
    max_errors: int | None = None
    cache: Cache | None = None

    @property
    def is_paced(self) -> bool:
        """Whether a call may have to wait before it starts, for `rate=` or for a pause of the whole step."""
        return bool(self.rate or self.step_pause)


def describe(verb: str, name: str, site: str) -> str:
    """How errors refer to a step."""
    return f"{verb} {name!r} ({site})" if name else f"{verb} ({site})"


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """One call of a verb, as the user wrote it. Steps are equal only to themselves."""

    verb: ClassVar[str]
    name: str
    site: str  # The file and line that built it.
    inputs: Columns = field(default_factory=Columns)
    outputs: Columns = field(default_factory=Columns)
    on_empty: str = "raise"

    def __str__(self) -> str:
        return describe(self.verb, self.name, self.site)

    @property
    def may_leave_out_rows(self) -> bool:
        """Whether the run must be told of rows that it drops, because they failed or were late."""
        return False

    def row(self, result: Any) -> Sequence[Any]:
        """`result` as one value for each of several output columns."""
        return self._values(result, "must give")

    def _values(self, row: Any, wanted: str) -> Sequence[Any]:
        values, names = as_sequence(row), self.outputs
        if values is None or len(values) != len(names):
            got = f"a {type(row).__name__}" if values is None else f"{len(values)} values"
            raise SchemaError(
                f"{self} {wanted} a sequence of {len(names)} values ({', '.join(names)}), not {got}: {preview(row)}"
            )
        return values


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionStep(Step):
    """A step that calls a function of the user's."""

    #: Whether `func` gets single rows, rather than the lists or iterators of gathered ones.
    takes_rows: ClassVar[bool] = True
    #: Whether the verb takes `batch_size=`.
    may_batch: ClassVar[bool] = False
    #: Whether the verb takes `cache=`.
    may_cache: ClassVar[bool] = False
    #: Whether it may have no input columns, and is then called once for each input row.
    may_take_nothing: ClassVar[bool] = False

    func: Callable[..., Any]
    options: Options = Options()
    operator: Any = None  # What must be set up before `func` is called.
    is_async: bool = False
    is_random: bool = False
    #: Whether `func` takes and gives an array for each column, and of which library.
    vectorized: Vectorized = False
    #: Whether the user chose `batch_size=`. For a vectorized step, the options have one in any case.
    has_batch_size: bool = False
    #: The steps of the pipeline that is its function, if it is one.
    inner_steps: tuple[Step, ...] = ()
    #: Whether that pipeline reports rows to the outer run, or shares its event loop.
    needs_outer_run: bool = False
    #: The function inside `func`, where a profile has put its meter around that.
    unwatched: Callable[..., Any] | None = None

    @property
    def backend(self) -> BackendKind:
        return kind_of(self.options.executor, self.is_async)

    @property
    def width(self) -> int:
        """The number of arguments of `func`. A step that draws random numbers gets its row's key last."""
        return len(self.inputs) + self.is_random

    @property
    def skips(self) -> bool:
        return self.options.on_error != "raise"

    @property
    def may_leave_out_rows(self) -> bool:
        return self.skips

    @property
    def has_workers(self) -> bool:
        return self.options.workers != 1 or not self.backend.is_local

    @property
    def is_coroutine(self) -> bool:
        """Whether its calls are coroutines on an event loop of this process."""
        return self.is_async and self.backend.is_local

    @property
    def is_queued(self) -> bool:
        """Whether rows wait in a queue for this step, rather than call it one by one."""
        return self.has_workers or self.options.batch_size is not None

    @property
    def is_supervised(self) -> bool:
        """Whether a call takes more than calling `func`."""
        options = self.options
        has_policy = options.retries or options.rate or options.timeout or options.cache
        return bool(self.skips or self.is_async or has_policy or self.needs_outer_run)

    @property
    def runs_on_any_thread(self) -> bool:
        """Whether a thread can make a call by itself, as opposed to waiting for another thread, loop or process."""
        return self.backend is THREAD and not self.options.timeout

    @property
    def has_unsafe_operator(self) -> bool:
        """Whether its operator must never be entered by two threads."""
        return self.operator is not None and not (self.operator.thread_safe or self.inner_steps)


def calling(steps: Iterable[Step]) -> list[FunctionStep]:
    """Those of `steps` that call a function."""
    return [step for step in steps if isinstance(step, FunctionStep)]


def with_inner_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Each step, followed by those of the pipeline that is its function."""
    for step in steps:
        yield step
        if isinstance(step, FunctionStep):
            yield from with_inner_steps(step.inner_steps)


def as_sequence(value: Any) -> Sequence[Any] | None:
    """`value` if it holds values by position. Text, mappings and sets would unpack too, but into nonsense."""
    if isinstance(value, str | bytes | bytearray | Mapping) or hasattr(value, "columns"):
        return None
    if isinstance(value, Sequence) or (hasattr(value, "__getitem__") and len(getattr(value, "shape", ())) > 0):
        return value  # type: ignore[no-any-return]
    if hasattr(value, "to_pylist"):  # An Arrow array, whose own items would be Arrow's scalars.
        return value.to_pylist()  # type: ignore[no-any-return]
    return None
