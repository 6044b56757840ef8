"""A pipeline as the function of another one's step."""

from __future__ import annotations

from typing import Any

from flowline.api.pipeline import Pipeline
from flowline.engine.runtime.failure_log import FailureLog
from flowline.engine.runtime.reads import current_reads
from flowline.errors import SchemaError
from flowline.model.operator import Operator
from flowline.model.step import FunctionStep, Step
from flowline.model.verbs import FilterStep, FlatMapStep


class InnerPipeline(Operator):
    """Calls a pipeline, which stays set up as long as the outer one, and draws its numbers from the outer row's."""

    def __init__(self, pipeline: Pipeline, who: str, kind: type[FunctionStep], inputs: int, outputs: int) -> None:
        takes, gives = pipeline.input_schema, pipeline.output_schema
        if inputs != len(takes):
            raise SchemaError(f"{who} passes {inputs} columns to a pipeline that takes ({', '.join(takes)}).")
        if outputs > 1 and len(gives) not in (1, outputs):
            raise SchemaError(f"{who} names {outputs} columns for a pipeline that gives ({', '.join(gives)}).")
        self._runner, self._who = pipeline._runner, who
        self._expands, self._needs_row = kind is FlatMapStep, bool(outputs or gives or kind is FilterStep)
        self.random = bool(self._runner.random_steps)
        self.takes = [*takes.values()]
        self.gives = [*gives.values()] if len(gives) == outputs else [Any] * outputs

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._runner.steps

    def setup(self) -> None:
        self._runner.resources.hold(id(self))

    def warm_up(self) -> None:
        """Start the inner pipeline's workers, for the outer one's `setup`."""
        self._runner.warm_up()

    def teardown(self) -> None:
        self._runner.resources.release(id(self))

    def __call__(self, *values: Any, rng: Any = None) -> Any:
        runner = self._runner
        if (run := runner.shared_run) and current_reads() is None:
            rows = runner.plain.start(values if len(values) == 1 else (values,), run)
        else:
            first = rng[0] if isinstance(rng, list) else rng
            seed = None if first is None else int(first.integers(1 << 63))
            rows = runner.call(values, FailureLog(runner.names), seed, is_inner=True)
        if self._expands:
            return rows
        found = [*rows]
        if len(found) != 1 and self._needs_row:
            raise SchemaError(
                f"The pipeline in {self._who} gave {len(found)} rows, not one. For any number, use flat_map."
            )
        return found[0] if found else None
