"""After any edits, crashes and runs, a job's outputs equal those of a clean run."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path

import pytest

from flowline import node, pipe, run
from flowline.io import JSON
from tests.jobs.support import Project

JOB = """
import helpers

class Fragile(JSON):
    def write(self, file, data):
        file.write(b" ")
        crash("in " + self.path.name)
        super().write(file, data)
    def save(self, data):
        super().save(data)
        crash("after " + self.path.name)

def crash(point):
    if os.environ.get("CRASH") == point:
        if os.environ.get("KILL"): os.kill(os.getpid(), signal.SIGKILL)
        raise KeyboardInterrupt

a, b, c, d = (Fragile(name + ".json") for name in "abcd")
p = pipe.input("n").map("n", "m", lambda n: n * {step}).output("m")

@node(inputs=[JSON("x.json"), Value({parameter})], outputs=[a, b], skippable=True)
def split(x, k): return (x + k) % 2, [x, helpers.shift(k)]

@node(inputs=b, outputs=c, skippable=True)
def scale(b): return list(p.stream(b))

@node(inputs=[a, c, JSON("y.json")], outputs=d, skippable=True)
def join(a, c, y, extra={default}): return [a, sum(c), y, extra, JSON(chr(122) + ".json").load()]
"""
OUTPUTS = [f"{name}.json" for name in "abcd"]


def write(project, state):
    project.write(job=JOB.format(**state), helpers=f"def shift(k): return k + {state['helper']}")


def save_input(name, value):
    before = os.stat(name) if os.path.exists(name) else None
    Path(name).write_text(str(value))
    if before:
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


def clean_outputs(folder, state):
    folder.mkdir()
    with chdir(folder):
        write(project := Project(folder), state)
        for name in "xyz":
            save_input(f"{name}.json", state[name])
        assert set(project.run_here().values()) == {"ran"}
        return [Path(name).read_text() for name in OUTPUTS]


@pytest.mark.parametrize(
    ("seed", "in_processes"),
    [
        pytest.param(seed, in_processes, marks=[pytest.mark.heavy] if seed or in_processes else [])
        for seed in range(5)
        for in_processes in (False, True)
    ],
)
def test_outputs_always_equal_those_of_a_clean_run(project, monkeypatch, tmp_path, seed, in_processes):
    rng, seen = random.Random(seed), set()
    state = dict.fromkeys(["x", "y", "z", "step", "parameter", "default", "helper"], 1)
    write(project, state)
    for name in "xyz":
        save_input(f"{name}.json", 1)
    for turn in range(50):
        action = rng.choice(["edit", "edit", "damage", "crash", "crash", "run", "run"])
        if action == "edit":
            state[key := rng.choice(list(state))] = rng.randint(1, 3)
            save_input(f"{key}.json", state[key]) if key in "xyz" else write(project, state)
        elif action == "damage":
            path = Path(rng.choice(OUTPUTS))
            path.write_text("7") if rng.random() < 0.5 else path.unlink(missing_ok=True)
        elif action == "crash":
            point = f"{rng.choice(['in', 'after'])} {rng.choice(OUTPUTS)}"
            if in_processes:
                assert project.crash(CRASH=point, KILL="1") in (0, -9)
            else:
                with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
                    patch.setenv("CRASH", point)
                    project.run_here()
        else:
            seen.update((project.run() if in_processes else project.run_here()).values())
            assert [Path(name).read_text() for name in OUTPUTS] == clean_outputs(tmp_path / f"clean{turn}", state)
    assert seen == {"ran", "skipped"}


def test_rows_that_are_dropped_on_a_thread_of_the_nodes_own_make_it_partial():
    @node(outputs=JSON("o.json"), skippable=True)
    def invert():
        p = pipe.input("n").map("n", "n", lambda n: 1 / n, on_error="skip").output("n")
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(list, p.stream([0, 1])).result()

    assert [run(invert).status["invert"] for _ in range(2)] == ["partial", "partial"]
