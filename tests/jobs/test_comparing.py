"""`compare` gives each scenario its own data or says why it cannot, and the store keeps to itself."""

import os
import stat
from pathlib import Path

import pytest

from flowline import Scenario, node, run
from flowline.io import JSON, SQL, Excel, Generic, Value
from flowline.jobs import JobError


def scenarios(cost, skippable=False):
    rate = Value(1, name="rate")
    task = node(lambda rate: [{"n": rate}], inputs=rate, outputs=cost, skippable=skippable, name="estimate")
    low, high = Scenario("low", task), Scenario("high", task)
    high[rate] = 5
    return low, high, task


def on_a_shelf():
    shelf = {}
    return Generic(read=lambda: shelf["rows"], write=lambda rows: shelf.update(rows=rows))


SHARED = [
    lambda: JSON("cost.json"),
    lambda: SQL("a.db", "cost", exposed_type="records"),
    lambda: Excel("a.xlsx", "cost", exposed_type="records"),
    on_a_shelf,
]


@pytest.mark.parametrize("cost", SHARED)
def test_what_another_scenario_overwrote_is_refused(cost):
    low, high, _ = scenarios(cost := cost())
    low.submit(), high.submit()
    for given in [(low, high), ("low",), ()]:
        with pytest.raises(JobError, match=r"overwritten by scenario 'high'.*\{scenario}"):
            Scenario.compare(cost, *given)
    assert Scenario.compare(cost, high) == {"high": [{"n": 5}]}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_scenario_that_never_ran_has_no_data_in_a_shared_file(is_deleted):
    low, high, _ = scenarios(cost := JSON("cost.json"))
    high.submit()
    if is_deleted:
        high.delete()
    assert Scenario.compare(cost) == ({} if is_deleted else {"high": [{"n": 5}]})
    for given in (low, "low"):
        with pytest.raises(JobError, match="nothing that scenario 'low' wrote"):
            Scenario.compare(cost, given)


def test_what_a_plain_run_overwrote_is_refused():
    _, high, task = scenarios(cost := JSON("cost.json"))
    high.submit(), run(task)
    with pytest.raises(JobError, match="overwritten"):
        Scenario.compare(cost, high)


def test_two_scenarios_that_were_pointed_at_one_file_are_refused():
    low, high, _ = scenarios(cost := JSON(name="cost"))
    low[cost] = high[cost] = JSON("same.json")
    low.submit(), high.submit()
    with pytest.raises(JobError, match="overwritten"):
        Scenario.compare(cost)


def test_a_shared_file_counts_for_each_scenario_that_would_write_the_same():
    low, high, _ = scenarios(cost := JSON("cost.json"), skippable=True)
    del high["rate"]
    assert [scenario.submit().status["estimate"] for scenario in (low, high)] == ["ran", "skipped"]
    assert Scenario.compare(cost) == {"high": [{"n": 1}], "low": [{"n": 1}]}


@pytest.mark.parametrize("name", ["cost", None])
def test_a_result_in_memory_is_not_taken_from_a_plain_run(name):
    _, high, task = scenarios(cost := Value(name=name))
    high.submit(), run(task)
    assert Scenario.compare(cost, high) == {"high": [{"n": 5}]}
    assert Scenario.compare(cost) == {}


@pytest.mark.parametrize("name", ["db_pw", "magic_word"])
def test_a_parameter_that_is_only_declared_or_swapped_in_is_not_stored(name):
    word = Value("correct-horse", name=name)
    scenario = Scenario("nightly", node(len, inputs=word, outputs=JSON("length.json"), skippable=True))
    scenario.submit(), scenario.submit(io={word: Value("correct-staple", name=name)})
    assert not any(b"correct-" in path.read_bytes() for path in Path(".flowline").rglob("*") if path.is_file())


def test_the_history_shows_a_declared_parameter_while_the_nodes_declare_the_same():
    low, high, _ = scenarios(JSON(name="cost"))
    low.submit(), high.submit()
    assert (low.history[0].parameters, high.history[0].parameters) == ({"rate": "1"}, {"rate": "5"})
    edited = Scenario("low", node(abs, inputs=Value(2, name="rate")))
    assert edited.history[0].parameters == Scenario("low").history[0].parameters == {"rate": "<declared>"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("in_scenario", [True, False])
def test_only_its_owner_can_read_the_store_also_in_a_folder_that_others_can(in_scenario, request):
    before = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(before))
    os.mkdir("root")
    task = node(lambda: 1, outputs=JSON(name="cost"))
    Scenario("a", task, root="root").submit() if in_scenario else run(task, root="root")
    kept = [path for path in Path("root").iterdir() if path.name != "locks"]
    assert Path("root/scenarios") in kept
    assert [path for path in kept if path.stat().st_mode & 0o077] == []
    assert stat.S_IMODE(os.stat("root").st_mode) == 0o755
