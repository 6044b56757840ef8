"""The command's options and its help."""

from __future__ import annotations

from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

#: The options of `run` that only one kind of target takes.
FOR_PIPELINES = (
    "input", "input_format", "input_option", "column", "limit", "seed", "output", "output_format", "output_option",
)  # fmt: skip
FOR_JOBS = "scenario", "set", "force", "dry_run", "workers", "executor", "root"

_EXAMPLES = """\
examples:
  flowline run clean.py:pipeline --input data.csv --output out.parquet
  flowline run photos.py:sizes --input 'photos/**/*.jpg' | head
  flowline run train.py --scenario high --set alpha=5 --dry-run
  flowline explain clean.py:pipeline
  flowline bench clean.py:pipeline --input data.csv --json bench.json
"""
_CACHE = "list or clear what the steps with cache= have stored"
_TARGET = "file.py:name or module:name; name(size=3) calls a function for it. Without a name: the job or only pipeline"


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"flowline: {message[0].upper()}{message[1:].rstrip('.')}. See {self.prog} --help.\n")


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print("flowline", version())
        parser.exit()


def version() -> str:
    from importlib import metadata

    return metadata.version("flowline-dataflow")


def parse(arguments: Sequence[str]) -> Namespace:
    """The options. Those that were not given are None. Help and mistakes end the process."""
    parser = _Parser(prog="flowline", description="Run, explain and measure pipelines and jobs.", epilog=_EXAMPLES)
    parser.add_argument("--version", action=_Version, nargs=0, default=SUPPRESS, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="flowline")
    for name, summary, add_options in (
        ("run", "run a pipeline over an input, or run a job", _run),
        ("explain", "print a pipeline's plan or a job's graph", _explain),
        ("bench", "measure a pipeline's throughput, memory and steps", _bench),
    ):
        command = commands.add_parser(name, help=summary, description=summary, usage="%(prog)s TARGET [options]")
        command.add_argument("target", metavar="TARGET", nargs="?", help=_TARGET)
        command.add_argument("--traceback", action="store_true", help="show errors with flowline's own frames too")
        add_options(command)
    _cache(commands.add_parser("cache", help=_CACHE, description=_CACHE, usage="%(prog)s [list | clear] [options]"))
    options, unknown = parser.parse_known_args(arguments)
    if options.command is None:
        parser.error(f"There is no option {unknown[0]}" if unknown else "Give a command: run, explain, bench or cache")
    command = commands.choices[options.command]
    if options.command == "cache":
        return command.error(f"It does not take {unknown[0]!r}") if unknown else options
    if unknown:
        command.error(_unexpected(unknown[0], options))
    if options.target is None:
        if len(getattr(options, "input", None) or ()) < 2:
            command.error("Give a TARGET, such as file.py:name")
        options.target = options.input.pop()  # It came last, and so was taken for one more input.
    return options


def _unexpected(word: str, options: Namespace) -> str:
    from flowline.cli.errors import guess

    if not word.startswith("-"):
        return f"There is one TARGET, so {word!r} needs an option before it, such as --input"
    word = word.partition("=")[0]
    return f"There is no option {word}.{guess(word, map(flag, vars(options)))}"


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _run(command: ArgumentParser) -> None:
    command.add_argument("--progress", action=BooleanOptionalAction, help="draw a bar; by default, in a terminal")
    _input(command)
    add = command.add_argument_group("a pipeline's output").add_argument
    add("-o", "--output", metavar="FILE", help="a file, or a data source as file.py:name; by default, standard output")
    add("--output-format", metavar="FORMAT", help="in place of the extension; for standard output, jsonl by default")
    add("--output-option", **_PAIRS, help="an option of its data source, such as sheet=Totals")
    add = command.add_argument_group("a job").add_argument
    add("--scenario", metavar="NAME", help="run it as this scenario, which is made if it is new")
    add("--set", **_PAIRS, help="set a named Value, or the path of a named file; a scenario keeps it")
    add("--force", action="store_true", default=None, help="run skippable nodes too")
    add("--dry-run", action="store_true", default=None, help="only tell what would run, and why")
    add("--workers", metavar="N", type=_workers, help="run up to N nodes at once, or auto")
    add("--executor", choices=("thread", "process", "ray"), help="where the nodes run")
    add("--root", metavar="FOLDER", help="where runs and scenarios are remembered; .flowline by default")


def _explain(command: ArgumentParser) -> None:
    command.add_argument("--mermaid", action="store_true", help="print the graph as a Mermaid diagram")


def _bench(command: ArgumentParser) -> None:
    _input(command)
    add = command.add_argument_group("measuring").add_argument
    add("--warmup", metavar="N", type=_at_least(0), default=1, help="untimed runs; 1 by default")
    add("--repeats", metavar="N", type=_at_least(1), default=5, help="timed runs; 5 by default")
    add("--json", metavar="FILE", help="save the figures too; - prints them in place of the report")
    add("--trace", metavar="FILE", help="save the profiled run as a trace for Perfetto")


def _cache(command: ArgumentParser) -> None:
    add = command.add_argument
    add("action", nargs="?", choices=("list", "clear"), default="list", help="list by default")
    add("--path", metavar="FOLDER", help="the cache's folder; .flowline/cache by default")
    add("--step", metavar="NAME", help="only the entries of the steps with this name")
    add("--traceback", action="store_true", help="show errors with flowline's own frames too")


def _input(command: ArgumentParser) -> None:
    add = command.add_argument_group("a pipeline's input").add_argument
    what = "files, folders, globs, - for standard input, or rows as file.py:name; by default, what is piped in"
    add("-i", "--input", metavar="PATH", nargs="+", action="extend", help=what)
    formats = "a format such as csv, txt or parquet, or paths for the files' own paths"
    add("--input-format", metavar="FORMAT", help=f"in place of the extension: {formats}; for a pipe, jsonl by default")
    add("--input-option", **_PAIRS, help="an option of its data source, such as encoding=cp1252")
    add("--column", **_PAIRS, help="fill the pipeline's column NAME from the input's column VALUE")
    add("--limit", metavar="N", type=_at_least(0), help="read only the first N input rows")
    add("--seed", metavar="N", type=_at_least(0), help="fix the draws of shuffle and of random steps")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"takes NAME=VALUE, not {text!r}")
    return name, value


_PAIRS: dict[str, Any] = {"metavar": "NAME=VALUE", "type": _pair, "action": "append"}


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"takes a whole number, {least} or more, not {text!r}")
        return int(text)

    return number


def _workers(text: str) -> int | str:
    return text if text == "auto" else _at_least(1)(text)
