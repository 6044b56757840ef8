import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from flowline import Scenario, node
from flowline.io import CSV, JSON, SQL, Generic, Pickle, Text, Value
from flowline.jobs import JobError

alpha, predictions = Value(0.1, name="alpha"), Pickle(name="predictions")


def predict(model, alpha):
    return model * alpha


@pytest.fixture
def task():
    Pickle("model.p").save(10)
    return node(predict, inputs=[Pickle("model.p"), alpha], outputs=predictions, skippable=True)


def test_scenarios_share_inputs_and_keep_their_own_parameters_and_outputs(task):
    low, high = Scenario("low", task), Scenario("high", task)
    high[alpha] = 5.0
    assert (low.submit()[predictions], high.submit()[predictions]) == (1.0, 50.0)
    assert low[predictions].path != high[predictions].path
    assert low.submit().status == {"predict": "skipped"}
    assert (alpha.load(), Scenario.compare(alpha)) == (0.1, {"high": 5.0, "low": 0.1})
    high[predictions] = Pickle("out/high.p")
    assert high.submit().status == {"predict": "ran"}
    assert Pickle("out/high.p").load() == 50.0
    del high["alpha"]
    assert high.submit(io={predictions: Value()})[predictions] == 1.0
    high["alpha"].save(2)
    assert high.submit()[predictions] == 20


def test_parameters_paths_and_history_outlast_the_process_and_a_move(project, task, tmp_path):
    high = Scenario("high", task, root="a/.flowline")
    high[alpha], high[predictions] = 5.0, Pickle("a/out/{scenario}.p")
    high.submit()
    shutil.move("a", "b")
    code = """
from flowline import Scenario; from flowline.io import *
s = Scenario.open("high", root="b/.flowline")
print(s[Value(name="alpha")].load(), s[Pickle(name="predictions")].path, s.history[0].status, s.history[0].parameters)
"""
    assert project.python(code) == f"5.0 {tmp_path / 'b/out/high.p'} {{'predict': 'ran'}} {{'alpha': '5.0'}}"


def test_a_failed_submission_is_in_the_history():
    scenario = Scenario("a", node(lambda: 1 / 0, name="bad"))
    with pytest.raises(ZeroDivisionError):
        scenario.submit()
    assert [(entry.status, entry.error) for entry in scenario.history] == [({"bad": "failed"}, "ZeroDivisionError")]


def test_the_name_fills_in_paths_and_results_in_memory_stay_apart():
    score, table = Value(name="score"), SQL("{scenario}.db", "t")
    task = node(lambda a: (a, [{"a": a}], a), inputs=alpha, outputs=[JSON("{scenario}/a.json"), table, score])
    a, b = Scenario("a", task), Scenario("b", task)
    b[alpha] = 2
    a.submit(), b.submit()
    assert (JSON("a/a.json").load(), SQL("b.db", "t", exposed_type="values").load()) == (0.1, [2])
    assert Scenario.compare(score, a, b) == {"a": 0.1, "b": 2}


def test_deleting_removes_only_what_flowline_manages(task):
    low, high = Scenario("low", task), Scenario("high", task)
    low.submit(), high.submit()
    managed = high[predictions].path
    Text(managed.with_name("notes.txt")).save("mine")
    high[predictions] = Pickle("out/high.p")
    high.submit()
    Scenario.open("high").delete()
    assert os.listdir(managed.parent) == ["notes.txt"]
    assert (Pickle("out/high.p").load(), Scenario.compare(predictions)) == (1.0, {"low": 1.0})
    with pytest.raises(JobError, match="deleted"):
        high.submit()
    assert Scenario.list() == ["low"]
    assert Scenario("high", task).history == []


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "a/b", "a\\b", "/tmp", "C:x", "nul", "a\n", "x" * 300, 5])
def test_a_name_cannot_escape_the_root(name):
    for make in (Scenario, lambda name: Pickle(name=name)):
        with pytest.raises(ValueError, match="file's name"):
            make(name)
    assert os.listdir() == []


def test_mistakes_are_named(task):
    scenario = Scenario("low", task)
    for mistake, message in [
        (lambda: Scenario("LOW"), "share its files"),
        (lambda: Scenario.open("lwo"), "It has: low"),
        (lambda: scenario["alhpa"], "alpha, predictions"),
        (lambda: scenario.__setitem__(predictions, "out.p"), r"such as Pickle\(path\)"),
        (lambda: scenario.__setitem__(Value(name="beta"), 1), "No node"),
        (lambda: scenario.__setitem__(alpha, lambda: 1), "pickles its parameters"),
    ]:
        with pytest.raises((JobError, KeyError, TypeError), match=message):
            mistake()


def test_a_password_is_never_stored(task):
    scenario = Scenario("low", task)
    scenario[predictions] = database = SQL("postgresql://ann:hunter2@localhost/shop", "t")
    assert scenario[predictions] == database
    assert not any(b"hunter2" in path.read_bytes() for path in Path(".flowline").rglob("*") if path.is_file())
    with pytest.raises(JobError, match="Assign it again"):
        Scenario("low", task).submit()


def test_a_stand_in_keeps_its_options(task):
    Scenario("low", task)[predictions] = table = CSV("a.csv", False, na=["-"], types={"a": int}, delimiter=";")
    assert Scenario.open("low")[predictions] == table


def restore(version):
    os.mkdir(".flowline")
    with closing(sqlite3.connect(".flowline/state.sqlite")) as db:
        db.executescript(Path(__file__).with_name("state-v1.sql").read_text() + f"PRAGMA user_version = {version};")


def test_a_file_of_version_1_opens(task):
    restore(1)
    high = Scenario.open("high", task)
    assert (high[alpha].load(), high[predictions]) == (5.0, Pickle("out/high.p"))
    assert [(entry.started.year, entry.status) for entry in high.history] == [(2027, {"predict": "ran"})]
    assert high.submit()[predictions] == 50.0


def test_a_newer_or_damaged_file_is_refused_and_left_alone():
    restore(3)
    with pytest.raises(JobError, match="version 3"):
        Scenario("high")
    Path(".flowline/state.sqlite").write_text("not a database" * 99)
    with pytest.raises(JobError, match="cannot be read"):
        Scenario.list()


def test_the_example_compares_two_scenarios_and_then_skips():
    command = [sys.executable, Path(__file__).parents[2] / "examples" / "compare_scenarios.py", "."]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert (first.count(" ran "), first.count(" skipped "), second.count(" skipped ")) == (5, 1, 6)
    errors = Scenario.compare(JSON(name="metrics"))
    assert errors["light"]["rmse"] < 4 < errors["heavy"]["rmse"]


def test_a_stand_in_for_a_generic_node_is_found_again():
    def wired():
        return (source := Generic(read=lambda: 1)), node(abs, inputs=source, outputs=predictions)

    (source, first), (_, second) = wired(), wired()
    Scenario("low", first)[source] = Value(-9)
    assert Scenario("low", second).submit()[predictions] == 9
