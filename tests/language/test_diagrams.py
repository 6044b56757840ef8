"""The manual's marble diagrams show what the product does, and when."""

import re
from pathlib import Path

import pytest

from tests.language.marbles import redraw

DOCS = Path(__file__).parents[2] / "docs"


def diagrams(text):
    return re.findall(r"^```marbles\n(.*?)\n```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["verbs.md", "levels.md", "time-windows.md"])
def test_each_diagram_is_what_a_real_run_draws(page):
    found = diagrams((DOCS / page).read_text(encoding="utf-8"))
    assert found
    assert found == [redraw(diagram) for diagram in found]


@pytest.mark.parametrize(
    "verb", ["map", "flat_map", "filter", "window", "time_window", "window_all", "reduce", "concat"]
)
def test_each_verb_has_a_diagram_and_an_example(verb):
    section = (DOCS / "verbs.md").read_text(encoding="utf-8").partition(f"\n## {verb}\n")[2].partition("\n## ")[0]
    assert f".{verb}(" in diagrams(section)[0]
    assert ">>>" in section
