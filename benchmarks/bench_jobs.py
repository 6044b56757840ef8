"""The cost of running and skipping nodes, beside Ordeq and Taipy.

Taipy pins old versions of pandas and pyarrow, so the peers live in `.venv-jobs`, where this starts itself again.
"""

import importlib.util
import itertools
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.harness import race, target
from flowline import Scenario, node, run
from flowline.io import Bytes, Pickle, Value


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


def main():
    if not importlib.util.find_spec("taipy"):
        python = Path(__file__).parents[1] / ".venv-jobs" / "bin" / "python"
        if not python.exists() or Path(sys.prefix) == python.parents[1]:
            sys.exit("This benchmark needs Ordeq and Taipy in .venv-jobs, which `make bench` installs.")
        sys.exit(subprocess.run([python, "-m", "benchmarks", "jobs"]).returncode)
    logging.disable(logging.WARNING)  # Taipy logs each job.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in (memory, pickles, growth, large_input):
            part()
