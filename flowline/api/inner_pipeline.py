"""A pipeline as the function of another one's step."""

from __future__ import annotations

from typing import Any

from flowline.api.pipeline import Pipeline
from flowline.errors import SchemaError
from flowline.model.operator import Operator
from flowline.model.step import Step


class InnerPipeline(Operator):
    """It stays set up for as long as the outer pipeline does, and draws its random numbers from the outer row's."""

    def __init__(self, pipeline: Pipeline, step: Step, inputs: int, outputs: int) -> None:
        takes, gives = pipeline.input_schema, pipeline.output_schema
        if inputs != len(takes):
            raise SchemaError(f"{step} passes {inputs} columns to a pipeline that takes ({', '.join(takes)}).")
        if outputs > 1 and len(gives) not in (1, outputs):
            raise SchemaError(f"{step} names {outputs} columns for a pipeline that gives ({', '.join(gives)}).")
        self._runner, self._who = pipeline._runner, str(step)
        self._expands, self._needs_row = step.verb == "flat_map", bool(outputs or gives or step.verb == "filter")
        steps = [node.step for node in self._runner.output.ancestry()]
        step.nests = any(inner.skips or inner.windowing.skip_late or inner.is_async or inner.nests for inner in steps)
        self.random = bool(self._runner.random_steps)
        self.takes = [*takes.values()]
        self.gives = [*gives.values()] if len(gives) == outputs else [Any] * outputs

    def setup(self) -> None:
        self._runner.resources.hold(id(self))

    def teardown(self) -> None:
        self._runner.resources.release(id(self))

    def __call__(self, *values: Any, rng: Any = None) -> Any:
        runner = self._runner
        rows: Any = values if len(values) == 1 else (values,)
        if (run := runner.shared_run) is None:
            first = rng[0] if isinstance(rng, list) else rng
            run = runner.new_run(None if first is None else int(first.integers(1 << 63)), is_call=True)
            run.nest()
        for link in runner.plain.links:
            rows = link(rows, run, None)
        if self._expands:
            return rows
        found = [*rows]
        if len(found) != 1 and self._needs_row:
            raise SchemaError(
                f"The pipeline in {self._who} gave {len(found)} rows, not one. For any number, use flat_map."
            )
        return found[0] if found else None
