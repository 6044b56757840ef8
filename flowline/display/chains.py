"""The diagram of a chain or a pipeline: its steps as they were written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowline.display.diagram import MAX_LINE, Arrow, Box, Diagram, Kind
from flowline.model.preview import counted
from flowline.model.step import FunctionStep, Step
from flowline.model.verbs import FilterStep, ShuffleStep, TimeWindowStep, WindowStep
from flowline.plan.columns import Node

#: Past these, an inner pipeline stays closed. One that is used twice on each level would double with each.
MAX_NESTING, MAX_INNER_STEPS = 4, 2000
_KINDS: dict[str, Kind] = {
    "input": "data", "output": "data", "map": "row", "flat_map": "expand", "filter": "drop", "concat": "join",
}  # fmt: skip


def chain_diagram(last: Node) -> Diagram:
    whole, room = Diagram(), MAX_INNER_STEPS
    unfilled = [(whole, last.ancestry(), 0)]
    for diagram, nodes, depth in unfilled:  # It grows as it is read, so that outer pipelines are opened first.
        boxes: dict[Node, Box] = {}
        for node in nodes:
            step = node.step
            name = step.name or ", ".join(step.inputs or (() if node.parents else step.outputs))
            inner_last = _inner_output(step)
            name = "pipeline" if inner_last and name == "Pipeline" else name
            details = [_columns(step), *_wrapped(_grouping(step)), *_wrapped(_options(step))]
            box = boxes[node] = diagram.add(_KINDS.get(step.verb, "gather"), step.verb, name, details)
            diagram.arrows += [Arrow(boxes[parent], box) for parent in dict.fromkeys(node.parents)]
            if inner_last is None:
                continue
            inner = inner_last.ancestry() if depth < MAX_NESTING and room > 0 else None
            if inner:
                box.inner, room = Diagram(), room - len(inner)
                unfilled.append((box.inner, inner, depth + 1))
            else:
                box.details.append("its steps are not shown")
    return whole


def _inner_output(step: Step) -> Node | None:
    """The last node of the pipeline that is the step's function. `InnerPipeline` is of a higher layer than this."""
    last = step.operator._runner.output if isinstance(step, FunctionStep) and step.inner_steps else None
    return last if isinstance(last, Node) else None


def _columns(step: Step) -> str:
    if not isinstance(step, FunctionStep | ShuffleStep):
        return ""
    if isinstance(step, FilterStep):
        renamed = [f"{old} → {new}" for old, new in zip(step.kept, step.kept_as, strict=True) if old != new]
        return " · ".join(filter(None, (f"tests {', '.join(step.inputs)}", ", ".join(renamed))))
    return f"{', '.join(step.inputs) or '()'} → {', '.join(step.outputs) or '()'}"


def _grouping(step: Step) -> Iterator[str]:
    if isinstance(step, TimeWindowStep):
        yield f"{float(step.size):g} s of {step.stamp}"
        if step.step != step.size:
            yield f"every {float(step.step):g} s"
    elif isinstance(step, WindowStep):
        yield counted(step.size, "row")
        if step.step != step.size:
            yield f"every {step.step}"
    elif isinstance(step, ShuffleStep):
        yield f"buffer of {step.size:,}"
    yield from (f"{word}={name}" for word in ("per", "key", "start") if (name := getattr(step, word, None)))


def _options(step: Step) -> Iterator[str]:
    if not isinstance(step, FunctionStep):
        return
    options = step.options
    if step.has_workers or step.is_async:
        yield _workers(step)
    yield from (f"{amount:g} {resource}" for resource, amount in options.resources)
    if options.batch_size:
        yield f"{'shared ' if options.shared else ''}batches of {options.batch_size:,}"
    if options.cache:
        yield "cached"
    if not options.ordered:
        yield "unordered"
    yield from (f"{name}={value:g}" for name in ("rate", "retries", "timeout") if (value := getattr(options, name)))
    if step.skips:
        yield "skips failures"
    if step.is_random:
        yield "random"


def _workers(step: FunctionStep) -> str:
    """It does not count the cores, so that the picture is the same on every machine."""
    count, executor, backend = step.options.workers, step.options.executor, step.backend
    if backend.is_cluster or backend.is_borrowed:
        where = executor if isinstance(executor, str) else type(executor).__name__
        return f"on {where}" if count == "auto" else f"{counted(count, 'worker')} on {where}"
    return (
        f"a {backend.one} per core" if count == "auto" else f"{count:,} {backend.one if count == 1 else backend.many}"
    )


def _wrapped(facts: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for fact in facts:
        if lines and len(joined := f"{lines[-1]} · {fact}") <= MAX_LINE - 8:
            lines[-1] = joined
        else:
            lines.append(fact)
    return lines
