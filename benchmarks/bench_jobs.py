"""The cost of running and skipping nodes, beside Ordeq, Taipy and code written by hand.

Taipy pins old versions of pandas and pyarrow, so the peers live in `.venv-jobs`, where this starts itself again.
"""

import importlib.util
import itertools
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import chdir
from copy import deepcopy
from hashlib import sha256
from pathlib import Path

import numpy as np

from benchmarks.harness import missed, race, target
from flowline import Scenario, node, run
from flowline.io import SQL, Bytes, Files, NumPy, Pickle, Value


def add_one(number):
    return number + 1


def expect(wanted):
    def check(name, result):
        assert result == wanted, f"{name} gave {result!r}, not {wanted!r}"

    return check


def chain_of(data, skippable=False):
    pairs = enumerate(itertools.pairwise(data))
    return [node(add_one, inputs=a, outputs=b, name=f"add{n}", skippable=skippable) for n, (a, b) in pairs]


def in_memory(count):
    data = [Value(0), *(Value() for _ in range(count))]
    nodes = chain_of(data)
    return lambda: run(*nodes)[data[-1]]


def ordeq_in_memory(count):
    import ordeq

    data = [ordeq.Input(0), *(ordeq.IO() for _ in range(count))]
    nodes = [ordeq.node(add_one, inputs=a, outputs=b) for a, b in itertools.pairwise(data)]
    last = []
    nodes.append(ordeq.node(lambda number: last.append(number), inputs=data[-1]))

    def call():
        ordeq.run(*nodes)
        return last.pop()

    return call


def with_pickles(count):
    """Returns a function that runs a new scenario, and one that submits a finished one again."""
    data = [Value(0, name="start"), *(Pickle(name=f"step{n}") for n in range(count))]
    nodes, roots = chain_of(data, skippable=True), (f"root-{count}-{n}" for n in itertools.count())
    done = Scenario("done", *nodes, root=next(roots))
    done.submit()

    def again():
        result = done.submit()
        assert set(result.status.values()) == {"skipped"}
        return result[data[-1]]

    return lambda: Scenario("new", *nodes, root=next(roots)).submit()[data[-1]], again


def taipy_with_pickles(count):
    from taipy.common.config import Config
    from taipy.core import Orchestrator
    from taipy.core import taipy as tp

    data = [Config.configure_pickle_data_node("step0", default_data=0)]
    data += [Config.configure_pickle_data_node(f"step{n + 1}") for n in range(count)]
    pairs = enumerate(itertools.pairwise(data))
    config = Config.configure_scenario(
        "chain", [Config.configure_task(f"add{n}", add_one, a, b, skippable=True) for n, (a, b) in pairs]
    )
    Orchestrator().run()
    done = tp.create_scenario(config)
    done.submit()
    # Its scenarios are made beforehand, while flowline's are made on the clock.
    fresh = [tp.create_scenario(config) for _ in range(4)]

    def first():
        (scenario := fresh.pop()).submit()
        return scenario.data_nodes[f"step{count}"].read()

    def again():
        assert all(job.is_skipped() for job in done.submit().jobs)
        return done.data_nodes[f"step{count}"].read()

    return first, again


def rerun_over(size):
    with open(path := Path(f"input-{size}.bin"), "wb") as file:
        block = os.urandom(1 << 20)
        file.writelines(itertools.repeat(block, size >> 20))
    task = node(lambda: 1, depends_on=Bytes(path), outputs=Pickle(f"{path}.p"), skippable=True, name="use")
    run(task)
    return lambda: run(task).status["use"]


def memory():
    contenders = {"flowline": (in_memory(200), 200), "Ordeq": (ordeq_in_memory(200), 200)}
    rates = race("A chain of 200 in-memory nodes", "nodes", contenders, expect(200), rounds=25)
    target("times Ordeq", rates["flowline"] / rates["Ordeq"], at_least=2)


def pickles():
    titles = ("20 nodes with pickles, first run", "20 nodes with pickles, no-op rerun")
    for title, ours, theirs in zip(titles, with_pickles(20), taipy_with_pickles(20), strict=True):
        rates = race(title, "nodes", {"flowline": (ours, 20), "Taipy": (theirs, 20)}, expect(20), rounds=3)
        target("times Taipy", rates["flowline"] / rates["Taipy"], at_least=20)


def growth():
    few, many = with_pickles(200), with_pickles(2000)
    cases = {"in memory": (in_memory(200), in_memory(2000), 15), "first run with pickles": (few[0], many[0], 1)}
    for case, (small, large, rounds) in (cases | {"no-op rerun with pickles": (few[1], many[1], 3)}).items():
        contenders = {"200": (small, 200), "2000": (large, 2000)}
        rates = race(f"Nodes, {case}", "nodes", contenders, lambda name, last: expect(int(name))(name, last), rounds)
        target("cost of a node among 2,000 over that among 200", rates["200"] / rates["2000"], at_most=1.5)


def large_input():
    contenders = {"20 MB": (rerun_over(20 << 20), 1), "2 GB": (rerun_over(2 << 30), 1)}
    rates = race("A no-op rerun over one input", "runs", contenders, expect("skipped"), rounds=25)
    target("time with 2 GB over that with 20 MB", rates["20 MB"] / rates["2 GB"], at_most=1.5)


def by_hand(title, ours, theirs, wanted):
    rates = race(title, "runs", {"flowline": (ours, 1), "by hand": (theirs, 1)}, expect(wanted), rounds=3)
    target(f"{title}, time over that by hand", rates["by hand"] / rates["flowline"], at_most=2)


def skipping(source):
    task = node(lambda: 1, depends_on=source, outputs=Pickle(f"{os.urandom(4).hex()}.p"), skippable=True, name="use")
    run(task)
    return lambda: run(task).status["use"] == "skipped"


def large_data():
    """By hand, a node's own input is a `deepcopy`, and the check of a value is a hash of its pickle."""
    values = {
        "a million numbers": list(range(1_000_000)),
        "50,000 records": [{"id": n, "name": str(n), "box": [0.5, 1.5]} for n in range(50_000)],
        "20,000 arrays": [np.zeros(10) for _ in range(20_000)],
    }
    for name, value in values.items():
        task = node(len, inputs=(source := Value(value)), outputs=(out := Value()))
        by_hand(f"Passing {name}", lambda t=task, o=out: run(t)[o], lambda v=value: len(deepcopy(v)), len(value))
        by_hand(f"Checking {name}", skipping(source), lambda v=value: bool(sha256(pickle.dumps(v, 5)).digest()), True)

    rows = [{"id": n, "name": str(n), "score": n / 7} for n in range(30_000)]
    for name, out, data in (("40 MB", NumPy("a.npy"), np.ones(5_000_000)), ("a table", SQL("a.db", "t"), rows)):
        task = node(lambda data=data: data, outputs=out, name="save")
        by_hand(f"Saving {name}", lambda t=task: run(t).failures or None, lambda o=out, d=data: o.save(d), None)


def many_files():
    os.mkdir("files")
    for number in range(10_000):
        Path("files", f"{number}.txt").write_text(str(number))

    def hashed():
        return bool([sha256(path.read_bytes()).digest() for path in sorted(Path("files").rglob("*"))])

    by_hand("Checking 10,000 small files", skipping(Files("files")), hashed, True)


def side_by_side():
    for title, options in {"in turn": {}, "on threads": {"workers": 4}}.items():
        contenders = {}
        for count in (200, 2000):
            nodes = [node(add_one, inputs=Value(0), outputs=Value()) for _ in range(count)]
            contenders[str(count)] = (lambda nodes=nodes, options=options: len(run(nodes, **options).status), count)
        rates = race(f"Independent nodes, {title}", "nodes", contenders, lambda name, n: expect(int(name))(name, n), 3)
        target(f"cost of one among 2,000 over that among 200, {title}", rates["200"] / rates["2000"], at_most=1.5)


def beside_loops():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in (large_data, many_files, side_by_side):
            part()


def main():
    if not importlib.util.find_spec("taipy"):
        python = Path(__file__).parents[1] / ".venv-jobs" / "bin" / "python"
        if not python.exists() or Path(sys.prefix) == python.parents[1]:
            sys.exit("This benchmark needs Ordeq and Taipy in .venv-jobs, which `make bench` installs.")
        beside_loops()  # Here, since it needs today's pyarrow.
        if subprocess.run([python, "-m", "benchmarks", "jobs"]).returncode:
            missed.append("a target beside Ordeq and Taipy")
        return
    logging.disable(logging.WARNING)  # Taipy logs each job.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in (memory, pickles, growth, large_input):
            part()
