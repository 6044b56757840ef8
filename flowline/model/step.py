"""One step as the user wrote it, and the checks on what goes into and comes out of its function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from flowline.errors import SchemaError
from flowline.markers import EMPTY, Marker
from flowline.model.column_types import alternatives, fits, type_name
from flowline.model.preview import preview


@dataclass(frozen=True)
class Options:
    """Where and how a step's function is called. `flowline.model.options` checks them and fills in the defaults."""

    workers: int | Literal["auto"] = 1
    executor: Any = "thread"
    resources: tuple[tuple[str, float], ...] = ()  # What each of a Ray step's actors asks for.
    batch_size: int | None = None
    max_wait: float | None = None
    ordered: bool = True
    rate: float | None = None
    retries: int = 0
    backoff: float = 0.1
    timeout: float | None = None
    on_error: Literal["raise", "skip"] | Callable[[Any], object] = "raise"
    max_errors: int | None = None


@dataclass(frozen=True)
class Windowing:
    """How rows are grouped. `size` and `step` count rows, or seconds where there is a `stamp`."""

    per: str | Marker | None = None
    key: str | None = None
    size: int | Fraction | None = None
    step: int | Fraction | None = None
    partial: bool = True
    stamp: str | None = None
    unit: str | None = None
    lateness: Fraction = Fraction(0)
    skip_late: bool = False
    start: str | None = None


class Declared:
    """A column's declared type, which every value is held against."""

    def __init__(self, who: str, column: str, kind: Any) -> None:
        self.who, self.column, self.kind = who, column, kind
        self.options = alternatives(kind)

    def check(self, value: object) -> None:
        if not fits(value, self.options) and value is not EMPTY:
            raise SchemaError(
                f"{self.who} declares column {self.column!r} as {type_name(self.kind)}, "
                f"but got {type(value).__name__}: {preview(value)}"
            )


@dataclass(eq=False, kw_only=True)
class Step:
    verb: str
    name: str
    site: str  # The file and line that built it.
    func: Callable[..., Any] = object
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    #: What is known of each column's type, whether declared or annotated.
    input_types: tuple[Any, ...] = ()
    output_types: tuple[Any, ...] = ()
    #: The declared ones alone, by position.
    input_checks: dict[int, Declared] = field(default_factory=dict)
    output_checks: dict[int, Declared] = field(default_factory=dict)
    #: A filter's input and output schemas; its `inputs` are the columns that it tests.
    kept: dict[str, Any] = field(default_factory=dict)
    kept_as: dict[str, Any] = field(default_factory=dict)
    buffer_size: int = 0  # A shuffle's.
    on_empty: str = "raise"
    windowing: Windowing = Windowing()
    options: Options = Options()
    operator: Any = None  # What must be set up before `func` is called.
    is_async: bool = False
    is_random: bool = False
    nests: bool = False  # Its function is a pipeline that skips rows or has coroutines, and so must know the outer run.
    may_return_empty: bool = False

    def __str__(self) -> str:
        return f"{self.verb}{f' {self.name!r}' if self.name else ''} ({self.site})"

    @property
    def width(self) -> int:
        """The number of arguments of `func`. A step that draws random numbers gets its row's identity last."""
        return len(self.inputs) + self.is_random

    @property
    def inner(self) -> Any:
        """The `Runner` of the pipeline that is its function, or None."""
        return getattr(self.operator, "_runner", None)

    @property
    def skips(self) -> bool:
        return self.options.on_error != "raise"

    @property
    def queued(self) -> bool:
        """Whether rows wait in a queue for this step, rather than call it one by one."""
        options = self.options
        return options.workers != 1 or options.executor != "thread" or options.batch_size is not None

    @property
    def supervised(self) -> bool:
        """Whether a call takes more than calling `func`."""
        options = self.options
        return bool(self.skips or self.nests or self.is_async or options.retries or options.rate or options.timeout)

    @property
    def may_run_anywhere(self) -> bool:
        """Whether any thread can make a call by itself, as opposed to waiting for another thread, loop or process."""
        return self.options.executor == "thread" and not (self.is_async or self.options.timeout)

    @property
    def checks_args(self) -> bool:
        """Whether `func` gets single rows. For the others, declared input types are checked as rows are gathered."""
        return self.verb in ("map", "flat_map", "filter")

    def row(self, result: Any) -> Sequence[Any]:
        """`result` as one value for each of several output columns."""
        names, is_input = self.outputs, self.verb == "input"
        if is_input and (isinstance(result, Mapping) or (hasattr(result, "keys") and hasattr(result, "__getitem__"))):
            present = result.keys()
            if missing := [name for name in names if name not in present]:
                raise SchemaError(f"{self} got a row without {missing[0]!r}. It has: {preview(list(present))}")
            return [result[name] for name in names]
        values = as_sequence(result)
        if values is None or len(values) != len(names):
            wanted = "takes rows that are a mapping or" if is_input else "must give"
            got = f"a {type(result).__name__}" if values is None else f"{len(values)} values"
            raise SchemaError(
                f"{self} {wanted} a sequence of {len(names)} values ({', '.join(names)}), not {got}: {preview(result)}"
            )
        return values

    def children(self, result: Any) -> Iterator[Any]:
        try:
            return iter(result)  # type: ignore[no-any-return]
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # From the user's own __iter__.
            raise SchemaError(f"{self} must return an iterable of rows, but returned {preview(result)}") from None

    def refuse_empty(self, value: object) -> None:
        if value is EMPTY:
            raise SchemaError(f"{self} returned EMPTY, which is not a value. Return None, or filter the row out.")

    def checked(self, result: Any) -> Any:
        """One row from `func`, checked: the value for one output column, a tuple for several."""
        if not self.outputs:
            return None
        values = (result,) if len(self.outputs) == 1 else tuple(self.row(result))
        for index, declared in self.output_checks.items():
            declared.check(values[index])
        if self.may_return_empty:
            for value in values:
                self.refuse_empty(value)
        return result if len(values) == 1 else values


def as_sequence(value: Any) -> Sequence[Any] | None:
    """`value` if it holds values by position. Text, mappings and sets would unpack too, but into nonsense."""
    if isinstance(value, str | bytes | bytearray | Mapping) or hasattr(value, "columns"):
        return None
    if isinstance(value, Sequence) or (hasattr(value, "__getitem__") and len(getattr(value, "shape", ())) > 0):
        return value  # type: ignore[no-any-return]
    return None
