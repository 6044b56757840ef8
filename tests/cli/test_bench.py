import json
import statistics

import pytest


def test_the_figures_come_from_whole_runs_over_the_same_rows(here):
    here.script('p = pipe.input("n").flat_map("n", "m", lambda n: print(n) or range(n)).output("m")')
    words = ["bench", "p.py", "--warmup", "2", "--repeats", "3", "--json", "out/b.json", "--trace", "trace.json"]
    done = here.flowline(*words, input="1\n2\n3\n")
    assert done.stderr.split() == ["1", "2", "3"] * 6
    assert done.stdout.startswith("rows         3 in, 6 out\n")
    figures = json.loads(here.read("out/b.json"))
    assert (figures["format"], figures["version"], figures["rows_in"], figures["rows_out"]) == (
        "flowline-bench",
        1,
        3,
        6,
    )
    assert (len(figures["warmup_seconds"]), len(figures["seconds"])) == (2, 3)
    rates = figures["rows_per_second"]
    assert rates["median"] == pytest.approx(3 / statistics.median(figures["seconds"]))
    assert figures["spread"] == pytest.approx((rates["max"] - rates["min"]) / rates["median"])
    assert figures["profile"]["steps"]
    assert json.loads(here.read("trace.json"))["traceEvents"]


@pytest.mark.heavy
def test_peak_memory_includes_worker_processes(here):
    here.script(
        """
        p = pipe.input("n").map("n", "m", lambda n: len(held.setdefault(0, b"x" * 80_000_000)), executor="process")
        held, p, rows = {}, p.output("m"), (n for n in range(10**9))
        """
    )
    words = ["bench", "p.py", "-i", "p.py:rows", "--limit", "1", "--warmup", "0", "--repeats", "1", "--json", "-"]
    memory = json.loads(here.ok(*words, fresh=True))["peak_memory"]
    assert memory["workers"] == 1
    assert 80e6 < memory["workers_bytes"] < memory["total_bytes"] < memory["workers_bytes"] + 80e6


@pytest.mark.heavy
def test_the_profile_uses_the_workers_that_were_timed(here):
    here.script(
        """
        import os
        p = pipe.input("n").map("n", (), lambda n: print(os.getpid()), executor="process", workers=1).output()
        """
    )
    done = here.flowline("bench", "p.py", "-i", "n.jsonl", "--repeats", "1")
    assert len(processes := done.stderr.split()) == 9
    assert len(set(processes)) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--json", "a.json", "--trace", "./a.json"], "the same file"),
        (["--json", "n.jsonl"], "is the input"),
        (["--limit", "0"], "no rows"),
        (["--repeats", "0"], "1 or more"),
    ],
)
def test_a_measurement_that_cannot_work_is_refused(here, words, message):
    assert message in here.mistake("bench", "p.py", "-i", "n.jsonl", *words)


def test_a_vectorized_pipeline_is_timed_in_rows_and_in_blocks_and_runs_in_blocks(here):
    here.script('p = pipe.input("n").map("n", "m", lambda n: [len(n)] * len(n), vectorized=True).output("m")')
    here.write("many.csv", "n\n" + "1\n" * 600)
    figures = json.loads(here.ok("bench", "p.py", "-i", "many.csv", "--repeats", "1", "--json", "-"))
    assert figures["rows_out"] == 600 and figures["rows_per_second_in_blocks"] > 0
    here.ok("run", "p.py", "-i", "many.csv", "-o", "out.csv")
    assert here.read("out.csv").split() == ["m", *["600"] * 600]
