"""No node or result gets another's data, and no secret gets into the stored state."""

import copy
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from flowline import Scenario, node, run
from flowline.io import JSON, SQL, Bytes, Excel, Files, Generic, Text, Value, data_node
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


@dataclass(frozen=True, slots=True)
class Login:
    user: str
    password: str


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("password", "hunter2"),
        ("OPENAI_API_KEY", "hunter2"),
        ("db_pass", b"hunter2"),
        ("token", "hunter2" * 4),
        ("license_key", "hunter2" * 4),
        ("credentials", ("ann", "hunter2")),
        ("settings", {"db": [{"user": "ann", "password": "hunter2"}]}),
        ("settings", {"headers": {"Authorization": "Basic hunter2"}}),
        ("settings", SimpleNamespace(client_secret="hunter2")),
        ("login", Login("ann", "hunter2")),
        ("hub", "hf_" + "hunter2" * 5),
        ("database", "Server=db;Uid=ann;Pwd=hunter2;"),
        ("password_prod", "hunter2"),
        ("dbPassword2", "hunter2"),
        ("secrets", {"db": {"main": ["hunter2"]}}),
        ("auth", ("ann", "hunter2")),
        ("request", {"auth": ["ann", "hunter2"]}),
        ("request", {"auth": "ann:hunter2"}),
        ("headers", [("Accept", "*/*"), ("X-Api-Key", "hunter2")]),
        ("headers", [(b"cookie", b"id=hunter2")]),
        ("headers", ["Authorization: Token hunter2"]),
        ("header", "Bearer hunter2"),
        ("env", [{"name": "DB_PASSWORD", "value": "hunter2"}]),
        ("command", ["mysql", "--user", "ann", "--password", "hunter2"]),
        ("command", "mysql --password hunter2 shop"),
        ("config", '{"db": {"password": "hunter2"}}'),
        ("config", b'{"auth": ["ann", "hunter2"]}'),
        ("config", "{'password': 'hunter2'}"),
        ("config", "db:\n  user: ann\n  password: hunter2\n"),
        ("config", 'USER=ann\nDB_PASSWORD = "hunter2"\n'),
        ("config", "<db><password>hunter2</password></db>"),
        ("config", "see https://example.com/a and use password=hunter2"),
        ("dsn", "ann:hunter2@tcp(db:3306)/shop"),
        ("dsn", "ann/hunter2@db:1521/shop"),
        ("note", "use hf_" + "hunter2" * 5 + " for the hub"),
        ("hook", "https://chat.example.com/services/hunterQ7xB2kLp9Zr4TmW8vYc3N"),
        ("x", "hunterQ7xB2kLp9Zr4TmW8vYc3NdF"),
    ],
)
def test_a_plain_secret_is_used_but_not_stored(name, value):
    task = node(lambda given: given == value, inputs=Value(None, name=name), outputs=JSON("o.json"), skippable=True)
    scenario = Scenario("a", task)
    scenario[name] = value
    assert scenario.submit()[JSON("o.json")] is True
    assert not is_stored(b"hunter")
    with pytest.raises(JobError, match="Assign it again"):
        Scenario("a", task).submit()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("key", "customer_id"),
        ("sort_key", "order_date_2024_v2"),
        ("pad_token", "<|reserved_special_token_0|>"),
        ("max_tokens", 100),
        ("use_password", True),
        ("low_pass", 4000),
        ("second_pass", "beam"),
        ("vocabulary", {"password": 7, "secret": 8}),
        ("model", "sk-learn"),
        ("model", "org/Qwen2ForSequenceClassification@main"),
        ("revision", "6b8342b0c1d2e3f4a5b6c7d8e9f0a1b2c3d4e5f6"),
        ("image", "python:3.11@sha256:6b8342b0"),
        ("contact", "mailto:ann@example.com"),
        ("auth", "basic"),
        ("password_column", "pw_hash"),
        ("columns", ["user", "password", "email"]),
        ("prompt", "Basic arithmetic: answer in JSON. Key: a short title. Max tokens: 100."),
        ("schema", '{"type": "object", "key": "id"}'),
        ("tokenizer", "meta-llama/Llama-3.1-8B-Instruct"),
    ],
)
def test_a_parameter_that_only_sounds_like_a_secret_is_kept(name, value):
    Scenario("a")[Value(name=name)] = value
    assert Scenario("a")[Value(name=name)].load() == value


def test_a_number_under_a_secrets_name_is_not_stored():
    scenario = Scenario("a", task := node(abs, inputs=Value(0, name="password")))
    scenario["password"] = 98765432
    scenario.submit()
    assert not is_stored(b"98765432")
    with pytest.raises(JobError, match="Assign it again"):
        Scenario("a", task).submit()


def test_a_secret_among_the_parameters_of_a_query_is_not_stored():
    scenario = Scenario("a")
    scenario[JSON(name="rows")] = SQL("a.db", query="SELECT :login", params={"login": "ann:hunter2@db"})
    assert not is_stored(b"hunter")


@data_node
class Locked(JSON):
    password: str = ""


def test_a_secret_option_of_a_users_own_data_node_is_not_stored():
    out = JSON(name="out")
    scenario = Scenario("a", node(lambda: 1, outputs=out, skippable=True))
    scenario[out] = Locked("o.json", password="hunter2")
    scenario.submit()
    JSON("o.json").save(2)
    assert "password='***'" in str(scenario.submit())
    assert not is_stored(b"hunter")


@pytest.mark.parametrize("forget", [Scenario.delete, lambda s: s.__delitem__("x"), lambda s: s.__setitem__("x", 0)])
def test_a_parameter_that_is_taken_back_leaves_no_trace(forget):
    scenario = Scenario("a", node(len, inputs=Value(name="x")))
    scenario["x"] = "hunter2 " * 2000
    assert is_stored(b"hunter")
    forget(scenario)
    assert not is_stored(b"hunter")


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


class Shelf(dict):
    def node(self):
        return Generic(read=lambda: self["rows"], write=partial(self.__setitem__, "rows"), version=lambda: str(self))


@pytest.mark.parametrize(
    "out",
    [
        lambda: SQL("d.db", "t", exposed_type="records"),
        lambda: Excel("book.xlsx", "t", exposed_type="records"),
        lambda: JSON(f"memory://{os.getcwd()}/rows.json"),
        lambda: Shelf().node(),
    ],
)
def test_a_result_of_any_kind_gives_what_the_run_wrote_or_says_that_it_is_gone(out):
    task = node(lambda: [{"a": 1}], outputs=(out := out()))
    others = [node(lambda: [{"b": 1}], outputs=other) for other in (SQL("d.db", "u"), Excel("book.xlsx", "u"))]
    first, second = run(task, others), run(task)
    assert first[out] == [{"a": 1}]
    out.save([{"a": 2}])
    assert first[out] == [{"a": 1}]
    with pytest.raises(JobError, match="overwritten"):
        second[out]


@pytest.mark.parametrize("folder", ["", "memory://"])
def test_a_large_output_is_not_read_back_and_is_still_watched(folder, monkeypatch):
    monkeypatch.setattr(Bytes, "fingerprint", lambda _: pytest.fail("It was read back."))
    task = node(lambda: b"a" * 2_000_000, outputs=(out := Bytes(f"{folder}{os.getcwd()}/large")))
    assert run(task)[out][:1] == b"a"
    result = run(task)
    out.save(b"b" * 2_000_000)
    with pytest.raises(JobError, match="overwritten"):
        result[out]


def test_a_copy_shares_nothing_with_its_source_and_keeps_what_its_parts_share():
    def change(data):
        data["rows"][0]["tags"].append("b")
        data["pair"][1].append(2)
        return data["rows"][1]["tags"], data["self"] is data

    source = {"rows": [{"tags": (tags := ["a"])}, {"tags": tags}], "pair": (0, [1])}
    source["self"] = source
    assert run(node(change, inputs=Value(source), outputs=(out := Value())))[out] == (["a", "b"], True)
    assert (tags, source["pair"]) == (["a"], (0, [1]))


def records(last):
    return [{"n": n, "tags": [n, (n,)]} for n in range(99)] + [{"tags": [last]}]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (records(1), records(1.0)),
        (records([1]), records((1,))),
        (records(np.float64(0)), records(np.int64(0))),
        (records(b"a"), records(bytearray(b"a"))),
        ([[0] for _ in range(99)], [[0]] * 99),
        (dict.fromkeys(range(99)), dict.fromkeys(reversed(range(99)))),
        (np.zeros(4), np.zeros((2, 2))),
        (np.array(0), np.array(0.0)),
        (np.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2).T),
    ],
)
def test_the_least_change_in_a_large_value_counts(before, after):
    task = node(lambda _: 1, inputs=(source := Value()), outputs=JSON("o.json"), skippable=True, name="f")
    statuses = []
    for value in (before, copy.deepcopy(before), after):
        source.save(value)
        statuses.append(run(task).status["f"])
    assert statuses == ["ran", "skipped", "ran"]
