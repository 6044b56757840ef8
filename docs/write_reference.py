"""Writes reference.md from the docstrings of every public name. It needs torch, for `flowline.torch`."""

import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).with_name("reference.md")
#: Each public module, with the page that explains it.
MODULES = {
    "flowline": "verbs.md",
    "flowline.io": "data-sources.md",
    "flowline.jobs": "jobs.md",
    "flowline.torch": "training.md",
    "flowline.ray": "ray.md",
    "flowline.storage": "storage.md",
    "flowline.atomic": "storage.md",
    "flowline_ops": "failures.md",
    "flowline_ops.image": "images.md",
    "flowline_ops.audio": "audio.md",
    "flowline_ops.video": "video.md",
    "flowline_ops.text": "text.md",
    "flowline_ops.collate": "batches.md",
    "flowline_ops.archive": "batches.md",
}
#: Classes that only flowline makes, so that their constructors are not public.
RETURNED = {"AsyncStream", "Chain", "Dataset", "JobResult", "Pipeline", "Result", "Rows", "Stream", "TorchDataset"}
RETURNED |= {"Call", "Failure", "Profile", "StepProfile", "Trace"}


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    def bare(parameter):
        default = parameter.default
        if default is not parameter.empty:
            text = f"{default:_}" if type(default) is int and default > 99_999 else repr(default).replace("'", '"')
            default = Shown("..." if len(text) > 45 or text.startswith("<") else text)
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [bare(each) for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature(parameters))


def prose(name, docstring):
    """A docstring on one line, less its examples, which the manual has too."""
    paragraphs = [text for text in inspect.cleandoc(docstring or "").split("\n\n") if not text.startswith((">>>", " "))]
    if not any(paragraphs):
        raise ValueError(f"{name} has no docstring.")
    return " ".join(" ".join(paragraphs).split())


def comment_on(name, source):
    """The `#:` comment above or beside the line that defines `name`."""
    found = re.findall(rf"((?:^ *#:.*\n)*)^ *(?:self\.)?{name}\b *[:=].*?(?:  #:(.*))?$", source, re.MULTILINE)
    return max((" ".join(f"{above} {beside}".replace("#:", "").split()) for above, beside in found), default="")


def members(cls, listed):
    """The public fields, properties and methods of `cls`, less those of a base class that has its own entry."""
    bases = [base for base in cls.__mro__[1:] if base in listed or not base.__module__.startswith("flowline")]
    if cls.__name__ in {*RETURNED, "Operator"}:
        own = [base for base in cls.__mro__ if base not in bases]
        source = "".join(map(inspect.getsource, own))
        fields = [name for base in own for name in inspect.get_annotations(base)] + re.findall(
            r"#:.*\s+self\.(\w+)", source
        )
        comments = {name: comment_on(name, source) for name in fields if not name.startswith("_")}
        if plain := [f"`{name}`" for name, comment in comments.items() if not comment]:
            yield f"- {', '.join(plain)}"
        yield from (f"- `{name}` {comment}" for name, comment in comments.items() if comment)
    for name in dict.fromkeys(name for base in cls.__mro__ for name in vars(base)):
        member = inspect.getattr_static(cls, name)
        is_own = not (name.startswith("_") or any(hasattr(base, name) for base in bases))
        if is_own and (isinstance(member, property) or inspect.isroutine(member)):
            called = "" if isinstance(member, property) else signature(getattr(cls, name))
            yield f"- `{name}{called}` {prose(f'{cls.__name__}.{name}', inspect.getdoc(getattr(cls, name)))}"


def entry(module, name, listed):
    value = getattr(module, name)
    if inspect.isfunction(value):
        return [f"### `{name}{signature(value)}`", prose(name, value.__doc__)]
    if inspect.isclass(value):
        called = "" if name in RETURNED or issubclass(value, Exception) else signature(value)
        return [f"### `{name}{called}`", prose(name, value.__doc__), "\n".join(members(value, listed))]
    folder = Path(module.__file__).parent
    comments = (comment_on(name, path.read_text(encoding="utf-8")) for path in sorted(folder.rglob("*.py")))
    methods = "\n".join(members(type(value), listed)) if name == "pipe" else ""
    return [f"### `{name}`", prose(name, next(filter(None, comments), None)), methods]


def step_options():
    from flowline.model.options import RowOptions, StepOptions

    source = inspect.getsource(StepOptions) + inspect.getsource(RowOptions)
    lines = [f"- `{name}=` {prose(name, comment_on(name, source))}" for name in RowOptions.__annotations__]
    return [
        "### The `**options` of a step",
        "`batch_size=` and `max_wait=` are for `map` and `filter`.",
        "\n".join(lines),
    ]


def page():
    modules = {name: importlib.import_module(name) for name in MODULES}
    listed = [getattr(module, name) for module in modules.values() for name in module.__all__]
    listed = {value for value in listed if inspect.isclass(value)}
    blocks = ["# Reference", "Every public name. `make reference` writes this page from the docstrings."]
    blocks.append(" · ".join(f"[{name}](#{name.replace('.', '')})" for name in modules))
    for name, module in modules.items():
        summary = module.__doc__.split("\n\n")[0]
        blocks += [f"## {name}", f"{prose(name, summary)} See [the manual]({MODULES[name]})."]
        blocks += [block for public in sorted(module.__all__, key=str.lower) for block in entry(module, public, listed)]
        blocks += step_options() if name == "flowline" else []
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
