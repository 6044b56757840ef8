"""The diagram of a chain or a pipeline: its steps as they were written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from flowline.display.diagram import MAX_LINE, Arrow, Box, Diagram, Kind
from flowline.display.text import counted
from flowline.model.step import Step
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
            name = step.name or ", ".join(step.outputs if step.verb == "input" else step.inputs)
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
    last = getattr(getattr(step.operator, "_runner", None), "output", None)
    return last if isinstance(last, Node) else None


def _columns(step: Step) -> str:
    if step.verb in ("input", "output", "concat"):
        return ""
    if step.verb == "filter":
        renamed = [f"{old} → {new}" for old, new in zip(step.kept, step.kept_as, strict=True) if old != new]
        return " · ".join(filter(None, (f"tests {', '.join(step.inputs)}", ", ".join(renamed))))
    return f"{', '.join(step.inputs) or '()'} → {', '.join(step.outputs) or '()'}"


def _grouping(step: Step) -> Iterator[str]:
    how = step.windowing
    if how.size and how.step:
        yield f"{float(how.size):g} s of {how.stamp}" if how.stamp else counted(int(how.size), "row")
        if how.step != how.size:
            yield f"every {float(how.step):g} s" if how.stamp else f"every {how.step}"
    if step.buffer_size:
        yield f"buffer of {step.buffer_size:,}"
    yield from (f"{word}={name}" for word in ("per", "key", "start") if (name := getattr(how, word)))


def _options(step: Step) -> Iterator[str]:
    options = step.options
    if options.executor != "thread" or options.workers != 1 or step.is_async:
        yield _workers(step)
    yield from (f"{amount:g} {resource}" for resource, amount in options.resources)
    if options.batch_size:
        yield f"batches of {options.batch_size:,}"
    if not options.ordered:
        yield "unordered"
    yield from (f"{name}={value:g}" for name in ("rate", "retries", "timeout") if (value := getattr(options, name)))
    if step.skips:
        yield "skips failures"
    if step.is_random:
        yield "random"


def _workers(step: Step) -> str:
    """It does not count the cores, so that the picture is the same on every machine."""
    count, executor = step.options.workers, step.options.executor
    if executor == "thread":
        one, many = ("coroutine", "coroutines") if step.is_async else ("thread", "threads")
    elif executor == "process":
        one, many = "process", "processes"
    else:
        where = executor if isinstance(executor, str) else type(executor).__name__
        return f"on {where}" if count == "auto" else f"{counted(count, 'worker')} on {where}"
    return f"a {one} per core" if count == "auto" else f"{count:,} {one if count == 1 else many}"


def _wrapped(facts: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for fact in facts:
        if lines and len(joined := f"{lines[-1]} · {fact}") <= MAX_LINE - 8:
            lines[-1] = joined
        else:
            lines.append(fact)
    return lines
