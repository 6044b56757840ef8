"""Carries out a command, and turns the way in which it ends into an exit status."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence

from flowline import Chain, Pipeline
from flowline.cli.arguments import FOR_JOBS, FOR_PIPELINES, flag
from flowline.cli.errors import UsageError, report
from flowline.cli.streams import SIGPIPE, Signalled, Streams, end_on_signals
from flowline.cli.targets import Target, load_target


def carry_out(options: Namespace) -> int:
    target = None
    try:
        end_on_signals()
        streams = Streams()
        options.folder = os.getcwd()  # Where the paths that were typed start, even if the target goes elsewhere.
        if options.command == "cache":
            from flowline.cli.cache import list_or_clear

            streams.print(list_or_clear(options))
            return 0
        target = load_target(options.target, wants_pipeline=options.command == "bench" or _has_input(options))
        {"run": _run, "explain": _explain, "bench": _bench}[options.command](target, options, streams)
    except Signalled as signalled:
        return 128 + signalled.number
    except BaseException as error:  # SystemExit too: a step's `sys.exit(0)` must not pass for success.
        is_interrupt = isinstance(error, KeyboardInterrupt)
        try:
            if options.traceback or not is_interrupt:
                report(error, options.traceback, was_loading=target is None)
        except OSError:
            if isinstance(error, BrokenPipeError):  # A step printed to standard error, whose reader has left.
                return 128 + SIGPIPE
        if is_interrupt:
            raise
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _has_input(options: Namespace) -> bool:
    return options.command == "run" and any(getattr(options, name) is not None for name in FOR_PIPELINES)


def _run(target: Target, options: Namespace, streams: Streams) -> None:
    if isinstance(target, Pipeline | Chain):
        from flowline.cli.piping import run_pipeline

        _refuse(options, FOR_JOBS, "a job", "a pipeline")
        run_pipeline(_pipeline(target, options), options, streams)
    else:
        from flowline.cli.jobs import run_job

        _refuse(options, FOR_PIPELINES, "a pipeline", "a job, which names its own data")
        run_job(target, options, streams)


def _explain(target: Target, options: Namespace, streams: Streams) -> None:
    if not isinstance(target, Pipeline | Chain):
        from flowline.cli.jobs import explain_job

        streams.print(explain_job(target, options.mermaid))
    else:
        streams.print(target.to_mermaid() if options.mermaid else _pipeline(target, options).explain())


def _bench(target: Target, options: Namespace, streams: Streams) -> None:
    from flowline.cli.bench import bench

    bench(_pipeline(target, options), options, streams)


def _pipeline(target: Target, options: Namespace) -> Pipeline:
    if isinstance(target, Chain):
        raise UsageError(f"{options.target} is a chain. End it with .output(...) to make it a pipeline.")
    if not isinstance(target, Pipeline):
        raise UsageError(f"{options.target} is a job, and {options.command} takes a pipeline.")
    return target


def _refuse(options: Namespace, names: Sequence[str], meant: str, found: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise UsageError(f"{flag(name)} is for {meant}, and {options.target} is {found}.")
