"""The verbs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

from flowline.api.drawable import Drawable
from flowline.api.pipeline import Pipeline
from flowline.api.steps import Draft
from flowline.errors import SchemaError
from flowline.markers import STREAM, Marker
from flowline.model import verbs
from flowline.model.options import RowOptions, StepOptions, amount, one_of, whole_number
from flowline.model.schema import Columns, Schema, parse, refuse_repeats
from flowline.model.step import Step, describe
from flowline.plan.columns import Node
from flowline.plan.lower import lower

if TYPE_CHECKING:
    from flowline.display.diagram import Diagram

Function: TypeAlias = Callable[..., Any]
Scope: TypeAlias = str | Literal[Marker.STREAM] | None
Seconds: TypeAlias = float | timedelta


class Chain(Drawable):
    """A chain is the steps that grew from one `pipe.input`. Each verb gives a new one, so it can be extended twice.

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
        draft = Draft(verbs.MapStep, options.get("name"), func)
        return self._then(draft.finish_calling(input_schema, output_schema, func, options))

    def flat_map(
        self, input_schema: Schema, output_schema: Schema, func: Function, **options: Unpack[StepOptions]
    ) -> Chain:
        """Expand each row into the rows that `func` gives, lazily. The parent's columns repeat beside them.

        >>> from flowline import pipe
        >>> pipe.input("line").flat_map("line", "word", str.split).output("line", "word")("a b").to_list()
        [['a b', 'a'], ['a b', 'b']]
        """
        draft = Draft(verbs.FlatMapStep, options.get("name"), func)
        return self._then(draft.finish_calling(input_schema, output_schema, func, options))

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
        draft = Draft(verbs.FilterStep, options.get("name"), func)
        kept, kept_as = parse(input_schema, draft, may_repeat=True), parse(output_schema, draft)
        step = draft.finish_calling(filter_columns, (), func, options, kept=kept, kept_as=kept_as)
        if len(kept) != len(kept_as):
            raise SchemaError(f"{step} needs an output name for each of {kept}, not {kept_as}.")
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
        draft = Draft(verbs.WindowStep, options.get("name"), func)
        fields = {
            "size": whole_number(size, "size", draft),
            "step": whole_number(step, "step", draft),
            "partial": one_of(partial, "partial", (True, False), draft),
        }
        return self._then(draft.finish_calling(input_schema, output_schema, func, options, per=per, key=key, **fields))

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
        draft = Draft(verbs.TimeWindowStep, options.get("name"), func)
        fields = {
            "size": amount(size, "size", draft),
            "step": amount(step, "step", draft),
            "stamp": "" if timestamp_col is None else timestamp_col,
            "unit": one_of(unit, "unit", (None, "s", "ms", "us", "ns"), draft),
            "lateness": amount(lateness, "lateness", draft, may_be_zero=True),
            "skips_late": one_of(on_late, "on_late", ("raise", "skip"), draft) == "skip",
            "start": start,
        }
        return self._then(draft.finish_calling(input_schema, output_schema, func, options, per=per, key=key, **fields))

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
        draft = Draft(verbs.WindowAllStep, options.get("name"), func)
        return self._then(draft.finish_calling(input_schema, output_schema, func, options, per=per, key=key))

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
        draft = Draft(verbs.ReduceStep, options.get("name"), func)
        return self._then(draft.finish_calling(input_schema, output_schema, func, options, per=per, key=key))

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
        draft = Draft(verbs.ShuffleStep, name)
        inputs, outputs = parse(input_schema, draft, may_repeat=True), parse(output_schema, draft)
        if not inputs or len(inputs) != len(outputs):
            raise SchemaError(f"{draft} needs columns, and an output name for each of {inputs}, not {outputs}.")
        size = whole_number(size, "size", draft)
        one_of(on_empty, "on_empty", ("raise", "skip", "pass"), draft)
        return self._then(draft.finish(inputs=inputs, outputs=outputs, size=size, on_empty=on_empty))

    def pack(
        self,
        input_schema: Schema,
        output_schema: Schema,
        length: int,
        *,
        pool: int = 1000,
        overlong: Literal["raise", "split", "truncate"] = "raise",
        fill: float | Sequence[float] = 0,
    ) -> Chain:
        """Fit the sequences of each `pool` rows into arrays of exactly `length`, with the same cuts in every column.

        `output_schema` names a column for each input, and may name two more: each item's position in its sequence,
        and its sequence's number in the row, which is 0 for padding. `fill` is one number, or one for each input.

        >>> from flowline import pipe
        >>> p = pipe.input("ids").pack("ids", ("ids", "position", "number"), 4).output("ids", "number")
        >>> [(ids.tolist(), number.tolist()) for ids, number in p.stream([[1, 2, 3], [4, 5], [6]])]
        [([1, 2, 3, 6], [1, 1, 1, 2]), ([4, 5, 0, 0], [1, 1, 0, 0])]
        """
        from flowline.engine.runtime.packing import Packer

        who = describe("pack", "", Draft(verbs.WindowStep).site)
        inputs, outputs = parse(input_schema, who, may_repeat=True), parse(output_schema, who)
        if not inputs or not 0 <= len(outputs) - len(inputs) <= 2:
            raise SchemaError(
                f"{who} needs columns, and an output name for each of {inputs} and at most two more, not {outputs}."
            )
        fills = tuple(fill) if isinstance(fill, Sequence) else (fill,) * len(inputs)
        if len(fills) != len(inputs) or not all(isinstance(each, Real) for each in fills):
            raise SchemaError(f"{who} needs fill to be a number, or one for each of {inputs}, not {fill!r}.")
        length, pool = whole_number(length, "length", who), whole_number(pool, "pool", who)
        one_of(overlong, "overlong", ("raise", "split", "truncate"), who)
        packer, chain = Packer(tuple(inputs), length, overlong, fills, len(outputs) - len(inputs)), self
        if overlong != "raise":  # This branch drops no row. It is there for its count in `stats()`.
            chain = self.concat(self.filter(inputs[0], inputs[0], inputs[0], packer.is_overlong, name=overlong))
        rounds = chain.window(input_schema, "_round", pool, pool, packer, per=STREAM, name="pack")
        # A saved state knows a step by its name, which so has all that decides the rows.
        return rounds.flat_map("_round", output_schema, iter, name=f"rows of {length}")

    def bucket(
        self,
        input_schema: Schema,
        output_schema: Schema,
        by: str,
        max_total: float,
        func: Function,
        *,
        max_rows: int | None = None,
        pool: int = 1000,
        **options: Unpack[StepOptions],
    ) -> Chain:
        """Call `func` with a list for each column, of rows of similar length from among each `pool` rows.

        `by` is a column of lengths or of sequences. A batch's count times its longest is at most `max_total`.
        The batches of a round come in a random order.

        >>> from flowline import pipe
        >>> p = pipe.input("word").bucket("word", "batch", "word", 8, list).output("batch")
        >>> sorted(p.stream(["a", "four", "to", "five", "I"]))
        [['four', 'five'], ['to', 'a', 'I']]
        """
        from flowline.engine.runtime.packing import Bucketer

        who = describe("bucket", "", Draft(verbs.WindowStep).site)
        inputs = parse(input_schema, who, may_repeat=True)
        if not inputs or not isinstance(by, str):
            raise SchemaError(f"{who} needs columns for its function, and by to be a column name, not {by!r}.")
        total, pool = float(amount(max_total, "max_total", who)), whole_number(pool, "pool", who)
        max_rows = None if max_rows is None else whole_number(max_rows, "max_rows", who)
        read = {by: Any} | dict(zip(inputs, inputs.types, strict=True))
        bucketer = Bucketer(tuple(read), tuple(inputs), by, total, max_rows)
        rounds = self.window(read, "_round", pool, pool, bucketer, per=STREAM, random=True, name="bucket")
        lists = [f"_batch{number}" for number in range(len(inputs))]
        name = f"batches of {total:.15g} by {by}" + (f", up to {max_rows} rows" if max_rows else "")
        return rounds.flat_map("_round", lists, iter, name=name).map(lists, output_schema, func, **options)

    def concat(self, *chains: Chain, name: str | None = None) -> Chain:
        """Merge the columns of branches that grew from one `pipe.input`, as an outer join.

        >>> from flowline import pipe
        >>> base = pipe.input("n")
        >>> negated = base.filter("n", "n", "n", lambda n: n % 2).map("n", "n", lambda n: -n)
        >>> list(negated.concat(base).output("n").stream([1, 2, 3]))
        [-1, 2, -3]
        """
        step = Draft(verbs.ConcatStep, name).finish()
        if not chains:
            raise SchemaError(f"{step} needs at least one other chain.")
        for chain in chains:
            if not isinstance(chain, Chain):
                raise SchemaError(f"{step} takes chains, before their .output(...), not a {type(chain).__name__}.")
        return Chain(lower(step, [chain._node for chain in (self, *chains)]))

    def output(self, *names: Schema) -> Pipeline:
        """Compile the chain into a pipeline that gives these columns: one row for each row of the deepest."""
        from flowline.running.runner import Runner  # Here, so that importing flowline stays quick.

        draft = Draft(verbs.OutputStep)
        return Pipeline(Runner(lower(draft.finish(inputs=_columns(draft, names)), [self._node])))

    def _then(self, step: Step) -> Chain:
        return Chain(lower(step, [self._node]))

    def _diagram(self) -> Diagram:
        from flowline.display.chains import chain_diagram

        return chain_diagram(self._node)

    def __repr__(self) -> str:
        return f"<Chain up to {self._node.step}>"


class Start:
    """This is the type of `pipe`, with which every chain starts."""

    @staticmethod
    def input(*names: Schema, **typed: Any) -> Chain:
        """Start a chain with these columns. A keyword declares a column's type, which every row is checked against.

        >>> from flowline import pipe
        >>> pipe.input("id", text=str).output("text").input_schema
        {'id': typing.Any, 'text': <class 'str'>}
        """
        draft = Draft(verbs.InputStep)
        step = draft.finish(outputs=_columns(draft, (*names, typed)))
        if not step.outputs:
            raise SchemaError(f"{step} needs at least one column.")
        return Chain(lower(step, []))

    def __repr__(self) -> str:
        return "flowline.pipe"


#: Where every chain starts.
pipe = Start()


def _columns(who: object, schemas: tuple[Schema, ...]) -> Columns:
    parsed = [parse(schema, who) for schema in schemas]
    names = [name for columns in parsed for name in columns]
    refuse_repeats(names, who)
    return Columns.declared(names, [kind for columns in parsed for kind in columns.types], who)
