"""No node or result gets another's data, and no secret gets into the stored state."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flowline import Scenario, node, run
from flowline.io import JSON, SQL, Files, Generic, Text, Value
from flowline.jobs import JobError

URL = "postgresql://ann:hunter2@localhost/" + "shop" * 20


def is_stored(secret):
    return any(secret in path.read_bytes() for path in Path(".flowline").rglob("*") if path.is_file())


def test_a_node_may_change_the_cells_of_its_table():
    def change(data):
        data["frame"]["words"].iloc[0].append("b")
        data["series"].iloc[0].append("b")
        return data

    frame = pd.DataFrame({"words": [["a"], ["a"]], "mixed": pd.array(["x", None], dtype=object)}, index=[7, 7])
    source, changed = Value({"frame": frame, "series": frame["words"]}), Value()
    data = run(node(change, inputs=source, outputs=changed))[changed]
    assert list(frame["words"]) == [["a"], ["a"]]
    assert list(data["frame"]["words"]) == list(data["series"]) == [["a", "b"], ["a"]]
    assert data["frame"].dtypes.equals(frame.dtypes)


def test_a_generator_inside_a_value_is_refused():
    with pytest.raises(TypeError, match="use up"):
        run(node(len, inputs=Value({"rows": (n for n in range(3))})))


def test_a_result_does_not_give_a_later_runs_data():
    alpha, out = Value(1, name="alpha"), JSON(name="out")
    scenario = Scenario("a", node(abs, inputs=alpha, outputs=out, skippable=True))
    read, unread = scenario.submit(), scenario.submit()
    assert read[out] == 1
    scenario[alpha] = 2
    assert (scenario.submit()[out], read[out]) == (2, 1)
    with pytest.raises(JobError, match="overwritten"):
        unread[out]


@pytest.mark.parametrize("skippable", [False, True])
def test_a_result_outlasts_a_rerun_that_writes_the_same(skippable):
    task = node(lambda: 1, outputs=(out := JSON("o.json")), skippable=skippable)
    results = [run(task), run(task), run(task, force=True)]
    assert [result[out] for result in results] == [1, 1, 1]


def test_the_reader_of_a_view_waits_for_the_writer_of_its_table():
    SQL("d.db", "t").save([{"a": 1}])
    with closing(sqlite3.connect("d.db")) as db:
        db.execute("CREATE VIEW v AS SELECT * FROM t")
    read = node(sum, inputs=SQL("d.db", "v", exposed_type="values"), outputs=(total := Value()))
    assert run(read, node(lambda: [{"a": 2}], outputs=SQL("d.db", "t")))[total] == 2


@pytest.mark.parametrize(
    ("pattern", "output", "is_listed"),
    [
        ("g", "g/sub/all.txt", True),
        ("g/*.txt", "g/all.txt", True),
        ("g/**/*.txt", "g/all.txt", True),
        ("g/**", "g/sub/all.txt", True),
        ("g/*.txt", "g/sub/all.txt", False),
        ("g", "g/.cache/all.txt", False),
    ],
)
def test_a_node_is_never_given_its_own_output_among_its_files(pattern, output, is_listed):
    Text("g/a.txt").save("a")
    files = Files(pattern, exposed_type="values")
    task = node(len, inputs=files, outputs=(count := JSON(output)))
    if is_listed:
        with pytest.raises(JobError, match="cycle"):
            run(task)
        count.save(0)
        assert len(files.load()) == 2
    else:
        assert run(task)[count] == run(task)[count] == 1


def test_a_glob_in_a_folder_with_brackets_waits_for_its_writer():
    Text("g[1]/a.txt").save("a")
    count = node(len, inputs=Files("g[1]/*.txt", exposed_type="values"), outputs=(total := Value()))
    assert run(count, node(lambda: "b", outputs=Text("g[1]/b.txt")))[total] == 2


def test_the_history_keeps_no_secret():
    unnamed, login = Value("hunter1"), Value({"user": "ann", "password": "hunter2"}, name="login")
    inputs = [unnamed, login, Value(URL, name="db"), Value("hunter2", name="api_key")]
    scenario = Scenario("a", node(lambda *_: 1, inputs=inputs, outputs=JSON("o.json"), skippable=True))
    scenario.submit()
    unnamed.save("hunter2")
    assert list(scenario.submit().reasons.values()) == ["the input Value(...) changed"]
    assert scenario.history[1].parameters["login"] == "{'password': '***', 'user': 'ann'}"
    assert not is_stored(b"hunter")


@pytest.mark.parametrize("value", [URL, {"source": SQL(URL, "t")}])
def test_a_parameter_with_a_password_in_a_url_is_used_but_not_stored(value):
    db, out = Value(None, name="db"), Value()
    scenario = Scenario("a", task := node(lambda db: db, inputs=db, outputs=out))
    scenario[db] = value
    assert scenario.submit()[out] == value
    assert not is_stored(b"hunter")
    with pytest.raises(JobError, match="Assign it again"):
        Scenario("a", task).submit()
    scenario[db].save("plain")
    assert Scenario("a", task).submit()[out] == "plain"


def test_a_version_counts_whole():
    data, out = np.zeros(5000), JSON("o.json")
    source = Generic(read=lambda: float(data.sum()), version=data.copy)
    before = source.fingerprint()
    data[2500] = 1
    assert source.fingerprint() != before
    task = node(abs, inputs=source, outputs=out, skippable=True)
    assert (run(task)[out], run(task).status) == (1, {"abs": "skipped"})


def test_an_input_that_is_no_longer_passed_is_a_change():
    def task(number=0):
        return number

    source, out = Value(5), JSON("o.json")
    run(node(task, inputs=source, outputs=out, skippable=True))
    assert run(node(task, depends_on=source, outputs=out, skippable=True))[out] == 0
