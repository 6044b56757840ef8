"""The verbs."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

from flowline.api.pipeline import Pipeline
from flowline.api.steps import complete, new_step, read_inputs, read_outputs
from flowline.display.drawable import Drawable
from flowline.errors import SchemaError
from flowline.markers import Marker
from flowline.model.options import RowOptions, StepOptions, amount, one_of, whole_number
from flowline.model.schema import Schema, parse
from flowline.model.step import Step, Windowing
from flowline.plan.columns import Node
from flowline.plan.lower import lower

if TYPE_CHECKING:
    from flowline.display.diagram import Diagram

Function: TypeAlias = Callable[..., Any]
Scope: TypeAlias = str | Literal[Marker.STREAM] | None
Seconds: TypeAlias = float | timedelta


class Chain(Drawable):
    """Steps that grew from one `pipe.input`. Each verb gives a new chain, so any chain can be extended twice.

    A schema is a name, a tuple or list of names, or a dict of name to type. All steps with a function
    take the same `**options`, such as `workers=`.
    """

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def map(self, input_schema: Schema, output_schema: Schema, func: Function, **options: Unpack[RowOptions]) -> Chain:
        """Call `func` with each row's values, and add its result to the row.

        >>> from flowline import pipe
        >>> pipe.input("a", "b").map(("a", "b"), "sum", lambda a, b: a + b).output("a", "sum")(1, 2).get()
        [1, 3]
        """
        return self._then(
            complete(new_step("map", options.get("name"), func), input_schema, output_schema, func, options)
        )

    def flat_map(
        self, input_schema: Schema, output_schema: Schema, func: Function, **options: Unpack[StepOptions]
    ) -> Chain:
        """Expand each row into the rows that `func` gives, lazily. The parent's columns repeat beside them.

        >>> from flowline import pipe
        >>> pipe.input("line").flat_map("line", "word", str.split).output("line", "word")("a b").to_list()
        [['a b', 'a'], ['a b', 'b']]
        """
        step = new_step("flat_map", options.get("name"), func)
        return self._then(complete(step, input_schema, output_schema, func, options))

    def filter(
        self,
        input_schema: Schema,
        output_schema: Schema,
        filter_columns: Schema,
        func: Function,
        **options: Unpack[RowOptions],
    ) -> Chain:
        """Keep the rows for whose `filter_columns` `func` is truthy, and drop the others whole.

        `output_schema` names the surviving values of `input_schema`.

        >>> from flowline import pipe
        >>> p = pipe.input("id", "n").filter("n", "big", "n", lambda n: n > 5).output("id", "big")
        >>> list(p.stream([("a", 1), ("b", 9)]))
        [('b', 9)]
        """
        step = complete(new_step("filter", options.get("name"), func), filter_columns, (), func, options)
        step.kept, step.kept_as = parse(input_schema, str(step)), parse(output_schema, str(step))
        if len(step.kept) != len(step.kept_as):
            raise SchemaError(f"{step} needs an output name for each of {tuple(step.kept)}, not {tuple(step.kept_as)}.")
        return self._then(step)

    def window(
        self,
        input_schema: Schema,
        output_schema: Schema,
        size: int,
        step: int,
        func: Function,
        *,
        per: Scope = None,
        key: str | None = None,
        partial: bool = True,
        **options: Unpack[StepOptions],
    ) -> Chain:
        """Call `func` with a list for each column, of up to `size` rows, starting every `step` rows.

        Expanded rows are windowed within their input row, and other rows across the run. `per=` names
        another scope, `key=` splits it by a column's value, and `partial=False` drops short windows.

        >>> from flowline import pipe
        >>> list(pipe.input("n").window("n", "w", 3, 2, list).output("w").stream(range(5)))
        [[0, 1, 2], [2, 3, 4], [4]]
        """
        new = new_step("window", options.get("name"), func)
        size, step = whole_number(size, "size", str(new)), whole_number(step, "step", str(new))
        how = Windowing(per, key, size, step, one_of(partial, "partial", (True, False), str(new)))
        return self._then(complete(new, input_schema, output_schema, func, options, how))

    def time_window(
        self,
        input_schema: Schema,
        output_schema: Schema,
        timestamp_col: str,
        size: Seconds,
        step: Seconds,
        func: Function,
        *,
        per: Scope = None,
        key: str | None = None,
        unit: Literal["s", "ms", "us", "ns"] | None = None,
        lateness: Seconds = 0,
        on_late: Literal["raise", "skip"] = "raise",
        start: str | None = None,
        **options: Unpack[StepOptions],
    ) -> Chain:
        """Call `func` with a list for each column, of the rows stamped within `size` seconds, every `step` seconds.

        Numbers as stamps are milliseconds unless `unit=` says otherwise. A window closes once a stamp
        `lateness` past its end has come. `start=` names a column for each window's start.

        >>> from flowline import pipe
        >>> p = pipe.input("v", "ms").time_window("v", "w", "ms", 1, 1, list, start="at").output("at", "w")
        >>> list(p.stream([("a", 0), ("b", 900), ("c", 3200)]))
        [(0, ['a', 'b']), (3000, ['c'])]
        """
        new = new_step("time_window", options.get("name"), func)
        who = str(new)
        how = Windowing(
            per,
            key,
            amount(size, "size", who),
            amount(step, "step", who),
            stamp="" if timestamp_col is None else timestamp_col,
            unit=one_of(unit, "unit", (None, "s", "ms", "us", "ns"), who),
            lateness=amount(lateness, "lateness", who, may_be_zero=True),
            skip_late=one_of(on_late, "on_late", ("raise", "skip"), who) == "skip",
            start=start,
        )
        return self._then(complete(new, input_schema, output_schema, func, options, how))

    def window_all(
        self,
        input_schema: Schema,
        output_schema: Schema,
        func: Function,
        *,
        per: Scope = None,
        key: str | None = None,
        **options: Unpack[StepOptions],
    ) -> Chain:
        """Call `func` with a list for each column, of all rows of a scope. A scope without rows gets no value.

        >>> from flowline import pipe
        >>> p = pipe.input("text").flat_map("text", "word", str.split).window_all("word", "n", len).output("n")
        >>> list(p.stream(["a b", "", "c"]))
        [2, 1]
        """
        step = new_step("window_all", options.get("name"), func)
        return self._then(complete(step, input_schema, output_schema, func, options, Windowing(per, key)))

    def reduce(
        self,
        input_schema: Schema,
        output_schema: Schema,
        func: Function,
        *,
        per: Scope = None,
        key: str | None = None,
        **options: Unpack[StepOptions],
    ) -> Chain:
        """Call `func` with an iterator for each column, over all rows of a scope, even if there are none.

        >>> from flowline import pipe
        >>> list(pipe.input("n").reduce("n", "total", sum).output("total").stream(range(1001)))
        [500500]
        """
        step = new_step("reduce", options.get("name"), func)
        return self._then(complete(step, input_schema, output_schema, func, options, Windowing(per, key)))

    def shuffle(
        self,
        input_schema: Schema,
        output_schema: Schema,
        size: int,
        *,
        name: str | None = None,
        on_empty: Literal["raise", "skip", "pass"] = "raise",
    ) -> Chain:
        """Mix the rows of the whole run through a buffer of `size` rows. They then pair with no other column.

        >>> from flowline import pipe
        >>> p = pipe.input("text").flat_map("text", "word", str.split).shuffle("word", "word", 100).output("word")
        >>> sorted(p.stream(["a b", "c d"], seed=0))
        ['a', 'b', 'c', 'd']
        """
        step = new_step("shuffle", name)
        who = str(step)
        read_inputs(step, parse(input_schema, who))
        read_outputs(step, parse(output_schema, who))
        if not step.inputs or len(step.inputs) != len(step.outputs):
            raise SchemaError(f"{who} needs columns, and an output name for each of {step.inputs}, not {step.outputs}.")
        step.buffer_size = whole_number(size, "size", who)
        step.on_empty = one_of(on_empty, "on_empty", ("raise", "skip", "pass"), who)
        return self._then(step)

    def concat(self, *chains: Chain, name: str | None = None) -> Chain:
        """Merge the columns of branches that grew from one `pipe.input`, as an outer join.

        >>> from flowline import pipe
        >>> base = pipe.input("n")
        >>> negated = base.filter("n", "n", "n", lambda n: n % 2).map("n", "n", lambda n: -n)
        >>> list(negated.concat(base).output("n").stream([1, 2, 3]))
        [-1, 2, -3]
        """
        step = new_step("concat", name)
        if not chains:
            raise SchemaError(f"{step} needs at least one other chain.")
        for chain in chains:
            if not isinstance(chain, Chain):
                raise SchemaError(f"{step} takes chains, before their .output(...), not a {type(chain).__name__}.")
        return Chain(lower(step, [chain._node for chain in (self, *chains)]))

    def output(self, *names: Schema) -> Pipeline:
        """Compile the chain into a pipeline that gives these columns: one row for each row of the deepest."""
        from flowline.running.runner import (
            Runner,  # Here, so that a program that only imports flowline does not pay for it.
        )

        step = new_step("output", None)
        read_inputs(step, _columns(step, names))
        return Pipeline(Runner(lower(step, [self._node])))

    def _then(self, step: Step) -> Chain:
        return Chain(lower(step, [self._node]))

    def _diagram(self) -> Diagram:
        from flowline.display.chains import chain_diagram

        return chain_diagram(self._node)

    def __repr__(self) -> str:
        return f"<Chain up to {self._node.step}>"


class Start:
    """The type of `pipe`, with which every chain starts."""

    @staticmethod
    def input(*names: Schema, **typed: Any) -> Chain:
        """Start a chain with these columns. A keyword declares a column's type, which every row is checked against.

        >>> from flowline import pipe
        >>> pipe.input("id", text=str).output("text").input_schema
        {'id': typing.Any, 'text': <class 'str'>}
        """
        step = new_step("input", None)
        read_outputs(step, _columns(step, (*names, typed)))
        if not step.outputs:
            raise SchemaError(f"{step} needs at least one column.")
        return Chain(lower(step, []))

    def __repr__(self) -> str:
        return "flowline.pipe"


#: Where every chain starts.
pipe = Start()


def _columns(step: Step, schemas: tuple[Schema, ...]) -> dict[str, Any]:
    parsed = [parse(schema, str(step)) for schema in schemas]
    parse([name for schema in parsed for name in schema], str(step))  # Refuses a name that stands in two of them.
    return {name: kind for schema in parsed for name, kind in schema.items()}
