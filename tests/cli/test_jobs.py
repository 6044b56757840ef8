import pytest

from flowline import Scenario

JOB = """
    from dataclasses import dataclass
    from flowline.io import JSON, Pickle, Value

    @dataclass
    class Model:
        weight: float

    rate, model, score = Value(0.5, name="rate"), Pickle(name="model"), JSON(name="score")

    @node(inputs=rate, outputs=model, skippable=True)
    def fit(rate):
        return Model(rate * 2)

    @node(inputs=model, outputs=score, skippable=True)
    def evaluate(model):
        assert isinstance(model, Model)
        return model.weight

    if __name__ == "__main__":
        print(run(fit, evaluate))
"""


def statuses(text):
    return [line[10:19].strip() for line in text.splitlines()]


@pytest.fixture
def here(here):
    here.imports = "Scenario, node, pipe, run"
    return here


@pytest.fixture
def job(here):
    here.script(JOB)
    return here


@pytest.mark.heavy
def test_the_command_and_a_direct_run_share_their_work_and_pickles(job):
    assert statuses(job.python("p.py").stdout) == ["ran", "ran"]
    assert statuses(job.ok("run", "p.py", fresh=True)) == ["skipped", "skipped"]
    assert job.ok("run", "--force", "p.py:evaluate").startswith("evaluate  ran")
    assert statuses(job.ok("run", "p.py", "--force", "--workers", "2", "--executor", "process")) == ["ran", "ran"]
    assert statuses(job.python("p.py").stdout) == ["skipped", "skipped"]


@pytest.mark.heavy
def test_a_setting_holds_for_one_run_but_a_scenario_keeps_it(job):
    job.ok("run", "p.py", "--set", "rate=2", "--set", "score=out/a=b.json")
    assert job.read("out/a=b.json") == "4.0\n"
    job.ok("run", "p.py", "--scenario", "high", "--set", "rate=3")
    job.ok("run", "p.py")
    assert statuses(job.ok("run", "p.py", "--scenario", "high")) == ["skipped", "skipped"]
    assert [job.read(f".flowline/scenarios/{name}/score.json") for name in ("default", "high")] == ["1.0\n", "6.0\n"]


@pytest.mark.heavy
def test_a_dry_run_or_a_wrong_setting_stores_nothing(job):
    before = job.names()
    assert statuses(job.ok("run", "p.py", "--scenario", "high", "--set", "rate=3", "--dry-run")) == ["would run"] * 2
    assert job.names() == before
    job.ok("run", "p.py", "--scenario", "high")
    assert "Did you mean 'high'?" in job.flowline("run", "p.py", "--scenario", "hihg", "--dry-run").stderr
    assert statuses(job.ok("run", "p.py", "--scenario", "high", "--set", "rate=3", "--dry-run")) == ["would run"] * 2
    line = job.mistake("run", "p.py", "--scenario", "high", "--set", "rate=3", "--set", "rat=1")
    assert "no parameter 'rat'. Did you mean 'rate'?" in line
    assert statuses(job.ok("run", "p.py", "--scenario", "high")) == ["skipped", "skipped"]
    assert Scenario.list(job.path / ".flowline") == ["high"]


@pytest.mark.heavy
def test_a_scenario_is_a_target(job):
    job.script(JOB + '    low = Scenario("low", fit, evaluate)')
    job.ok("run", "p.py:low", "--set", "rate=0.25")
    assert job.read(".flowline/scenarios/low/score.json") == "0.5\n"
    assert "scenarios/low/score.json" in job.ok("explain", "p.py:low").replace("\\\\", "/")


def test_explain_orders_a_jobs_nodes_and_runs_none(job):
    job.script(JOB + "    both = [evaluate, fit]")
    text = job.ok("explain", "p.py:both")
    assert [line for line in text.splitlines() if line[0] != " "] == ["fit (skippable)", "evaluate (skippable)"]
    assert text.endswith("  after   fit\n")
    assert job.ok("explain", "p.py:both", "--mermaid").startswith("flowchart")
    assert ".flowline" not in job.names()


TYPED = """
    from datetime import date
    from decimal import Decimal
    from enum import Enum
    from pathlib import PurePosixPath
    from flowline.io import Text, Value

    Mode = Enum("Mode", {"FAST": "f", "SLOW": "s"})
    declared = dict(
        code="a", flag=True, count=1, rate=0.5, day=date(2020, 1, 1), money=Decimal(1), path=PurePosixPath("a"),
        sizes=(1,), table={}, mode=Mode.FAST, empty="a", a=None, b=None, c=None, d=None, model=len,
    )

    def show(label: str | None, share: float, most: int | None, *others):
        return repr([label, share, most, *others])

    given = dict(label=None, share=1, most=3) | declared
    task = node(show, inputs=[Value(value, name=name) for name, value in given.items()], outputs=Text("shown.txt"))
"""


def test_a_setting_takes_its_parameters_type_and_text_stays_text(here):
    here.script(TYPED)
    settings = {
        "label=12": "'12'", "share=0.5": "0.5", "most=none": "None", "code=[1e3]": "'[1e3]'", "flag=False": "False",
        "count=-7": "-7", "rate=2": "2.0", "day=2024-01-31": "datetime.date(2024, 1, 31)",
        "money=0.10": "Decimal('0.10')", "path=b/c": "PurePosixPath('b/c')", "sizes=[2, 3]": "(2, 3)",
        'table={"a": null}': "{'a': None}", "mode=s": "<Mode.SLOW: 's'>", "empty=": "''",
        "a=5": "5", "b=1.10": "'1.10'", "c=print(1)": "'print(1)'", "d=1e-3": "0.001",
    }  # fmt: skip
    here.ok("run", "p.py", *(f"--set={setting}" for setting in settings))
    assert here.read("shown.txt") == f"[{', '.join(settings.values())}, {len}]"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "count=0.5"], "--set count takes a whole number, not '0.5'."),
        (["--set", "flag=maybe"], "--set flag takes true or false, not 'maybe'."),
        (["--set", "model=x"], "cannot be typed here"),
        (["--set", "count"], "takes NAME=VALUE"),
        (["--scenario", "../up"], "A scenario's name"),
        (["--seed", "0"], "--seed is for a pipeline"),
    ],
)
def test_a_wrong_option_for_a_job_runs_nothing(here, words, message):
    here.script(TYPED)
    assert message in here.mistake("run", "p.py", *words)
    assert here.names() == ["n.jsonl", "p.py"]


def test_a_job_without_its_input_gets_one_line_and_a_failing_node_a_traceback(here):
    here.script(
        'from flowline.io import JSON\ntask = node(lambda data: data["a"], inputs=JSON("in.json"), name="pick")'
    )
    assert "There is no data in" in here.mistake("run", "p.py", status=1)
    here.write("in.json", "{}")
    done = here.flowline("run", "p.py")
    assert done.returncode == 1
    assert 'p.py", line 3' in done.stderr
    assert done.stderr.endswith("KeyError: 'a'\nIn node 'pick'\n")


def test_a_nodes_own_child_process_is_ended_quietly(here):
    here.script(
        """
        import multiprocessing, threading
        def hang(started):
            started.set()
            threading.Event().wait()
        @node
        def work():
            child = multiprocessing.Process(target=hang, args=[started := multiprocessing.Event()])
            child.start()
            started.wait()
            child.terminate()
            child.join()
        """
    )
    done = here.flowline("run", "p.py")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_node_that_dropped_rows_is_reported(here):
    here.script(
        """
        from flowline.io import JSON, Value
        p = pipe.input("text").map("text", "n", int, on_error="skip").output("n")
        task = node(p.stream, inputs=Value(["1", "x"]), outputs=JSON("out.json"), name="parse")
        """
    )
    done = here.flowline("run", "p.py")
    assert (done.returncode, done.stdout.split()[:2]) == (0, ["parse", "partial"])
    assert "The node 'parse' dropped failed rows" in done.stderr
