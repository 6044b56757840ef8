"""Sphinx's settings for `make docs`. The pages are Markdown, and the reference comes from the docstrings."""

import inspect
import re
import sys

from pygments.lexers import TextLexer
from sphinx.pycode import ModuleAnalyzer

project = html_title = "flowline"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_copybutton"]
myst_heading_anchors = 3
smartquotes = False

html_theme = "furo"
html_static_path = ["theme"]
html_css_files = ["manual.css"]
html_show_copyright = html_copy_source = False
copybutton_prompt_text, copybutton_prompt_is_regexp = r">>> |\.\.\. ?|\$ ", True

default_role = "code"  # The docstrings put code between single backticks, as Markdown does.
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_mock_imports = ["torch"]
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    # A class shows what it inherits from private bases, but not from these.
    "inherited-members": "IO, File, Operator, BaseException, Exception, OSError, dict, list, str, tuple, object",
}

#: Only flowline makes objects of these classes, so their constructors are not public.
RETURNED = {"AsyncStream", "Chain", "Dataset", "JobResult", "Pipeline", "Result", "Rows", "Stream", "TorchDataset"}
RETURNED |= {"Call", "Failure", "Profile", "StepProfile", "Trace"}
OPERATOR_PAGES = {"archive", "audio", "collate", "image", "text", "video"}


def hide_private_constructors(app, what, name, value, options, signature, returns):
    return ("", None) if what == "class" and name.rpartition(".")[2] in RETURNED else None


def describe_constants(app, what, name, value, options, lines):
    """A constant's `#:` comment is in the module that defines it, and autodoc looks only in the one that exports it."""
    if what == "data":
        package, _, constant = name.rpartition(".")
        for module in [module for module in sys.modules if module.startswith(f"{package}.")]:
            if comment := ModuleAnalyzer.for_module(module).find_attr_docs().get(("", constant)):
                lines[:] = comment


def skip_machinery(app, what, name, member, is_skipped, options):
    """Users call an operator, or ask a crop for its box. A data source's method needs a docstring of its own."""
    page = app.env.docname.removeprefix("reference/")
    if page in OPERATOR_PAGES:
        return True if what == "class" and name != "draw_box" else None
    is_method = inspect.isfunction(member) or isinstance(member, property)
    return True if page == "io" and is_method and not member.__doc__ else None


def trim_examples(app, docname, source):
    """doctest needs an empty line at the end of each example, which the site need not show."""
    source[0] = re.sub(r"\n\n```\n(?=\n|$)", "\n```\n", source[0])


def allow_plurals_of_code(app, what, name, value, options, lines):
    """reStructuredText needs an escaped space in "two `Result`s"."""
    lines[:] = [re.sub(r"`[^`]+`(\w?)", lambda m: f"{m[0][:-1]}\\ {m[1]}" if m[1] else m[0], line) for line in lines]


def setup(app):
    app.add_lexer("marbles", TextLexer)
    app.connect("source-read", trim_examples)
    app.connect("autodoc-skip-member", skip_machinery)
    app.connect("autodoc-process-signature", hide_private_constructors)
    app.connect("autodoc-process-docstring", describe_constants)
    app.connect("autodoc-process-docstring", allow_plurals_of_code)
