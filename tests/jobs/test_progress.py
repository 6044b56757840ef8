import io
import sys
import threading

import pytest

from flowline import Scenario, node, run
from flowline.io import Value


class Screen(io.StringIO):
    def __init__(self, awaited):
        super().__init__()
        self.awaited, self.is_shown = awaited, threading.Event()

    def write(self, text):
        if all(part in text for part in self.awaited):
            self.is_shown.set()
        return super().write(text)

    def last_line(self):
        return self.getvalue().rstrip().rpartition("\r")[2]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_bar_counts_nodes_and_names_the_one_that_runs(workers, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(["1/2", "fit]"]))
    between, seen = Value(), Value()
    fit = node(lambda _: screen.is_shown.wait(30), inputs=between, outputs=seen, name="fit")
    assert run(node(int, outputs=between), fit, workers=workers, progress=True)[seen]
    assert "2/2" in screen.last_line()
    assert "fit" not in screen.last_line()


def test_a_failure_leaves_its_node_on_the_bar_and_no_thread(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen([]))
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        run(node(int), node(lambda: 1 / 0, name="divide"), progress=True)
    assert "1/2" in screen.last_line()
    assert "divide" in screen.last_line()
    assert set(threading.enumerate()) <= before


def test_a_scenario_shows_a_bar_too(capsys):
    Scenario("a", node(int)).submit(progress=True)
    assert "1/1" in capsys.readouterr().err


def test_nothing_is_drawn_unless_it_is_asked_for(capsys):
    run(node(int))
    run(node(int), dry_run=True, progress=True)
    assert capsys.readouterr().err == ""
