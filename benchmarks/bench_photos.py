"""Photos to training batches, beside the fastest of torchvision, DALI, tf.data, Grain and SPDL.

`photo_contenders/work.py` describes the four programs. The output ends with rows for the table in docs/benchmarks.md.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import harness, photos
from benchmarks.photo_contenders import checks
from benchmarks.photo_contenders.process import Library
from benchmarks.photo_contenders.work import BATCH, CLASSES, CORES, Work

#: Each library, with its environment if it needs one of its own.
OURS = {"flowline": None, "simplejpeg": None}
PEERS = {
    "torchvision": ".venv-torchvision",
    "dali": ".venv-dali",
    "tensorflow": ".venv-tensorflow",
    "grain": None,
    "spdl": None,
}
DECODING = "decoding alone"
TITLES = {
    "plain": "photos to training batches",
    "augmented": "augmented epochs",
    "arrays": "augmented epochs from decoded arrays",
    "recipe": "epochs with the full recipe",
}


class Workload(NamedTuple):
    program: str
    size: tuple[int, int]
    #: Whole batches, so that peers that give each worker a batch keep every core busy to the end.
    batches_per_core: int
    times_best_peer: float
    share_of_decoding: float | None = None

    def work(self) -> Work:
        count = self.batches_per_core * BATCH * CORES
        rows = photos.array_rows(self.size, count) if self.program == "arrays" else photos.rows(self.size, count)
        if self.program == "recipe":
            rows = [(path, label % CLASSES) for path, label in rows]
        return Work(self.program, self.size, rows)


WORKLOADS = [
    Workload("plain", (500, 375), 16, 1.7),
    Workload("plain", (1920, 1080), 2, 1.4, 0.85),
    Workload("plain", (4000, 3000), 1, 1.4, 0.85),
    Workload("augmented", (500, 375), 16, 1.7),
    Workload("augmented", (1920, 1080), 2, 1.4, 0.85),
    Workload("augmented", (4000, 3000), 1, 1.4, 0.85),
    Workload("arrays", (341, 256), 32, 2.3),
    Workload("recipe", (500, 375), 16, 2),
]


@dataclass
class Contender:
    library: Library
    name: str
    #: The seconds of CPU time and of the clock that each timed epoch took.
    costs: list[tuple[float, float]] = field(default_factory=list)
    processes: list[psutil.Process] = field(default_factory=list)

    def epoch(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Run an epoch. The first, which is not timed, starts any workers and sends back a batch to check."""
        if not self.processes:
            result, process = self.library.call("epoch", self.name, 1), psutil.Process(self.library.pid)
            self.processes = [process, *process.children()]
            return result
        cpu, start = self._cpu_seconds(), time.perf_counter()
        result = self.library.call("epoch", self.name)
        self.costs.append((self._cpu_seconds() - cpu, time.perf_counter() - start))
        return result

    def _cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)


def prepare(libraries: list[Library], work: Work) -> dict[str, Contender]:
    return {name: Contender(library, name) for library in libraries for name in library.call("prepare", work)}


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{name} does other work: {error}") from None


def check_random_crops(libraries: list[Library], program: str) -> None:
    work = checks.chart_work(program)
    print(f"\nThe {TITLES[program]}, on a test chart: every resize is antialiased")
    for name, contender in prepare(libraries, work).items():
        if name != DECODING:
            batches, _ = contender.library.call("epoch", name, len(work.rows))
            with blaming(name):
                print(f"  {name:<44}{checks.crops(checks.as_pixels(batches))}")


def compare(libraries: list[Library], workload: Workload, rounds: int = 3) -> str:
    """Race one workload, hold it to its targets, and return its row of the table."""
    work, title = workload.work(), "{}, {}×{}".format(TITLES[workload.program], *workload.size)
    contenders, fidelity = prepare(libraries, work), {}
    expected = [] if work.is_random else [photos.standard_recipe(path) for path, _ in work.rows[:16]]

    def check(name: str, result: tuple[list[np.ndarray], np.ndarray]) -> None:
        batches, labels = result
        with blaming(name):
            if name == DECODING:
                assert len(labels) == len(work.rows), "rows are lost"
                return
            checks.check_labels(work, labels)
            pixels = checks.as_pixels(batches)
            if expected:
                is_close = name.startswith("flowline") and "draft" not in name
                fidelity[name] = checks.fidelity(pixels, expected, at_least=45 if is_close else 35)

    runs = {name: (contender.epoch, len(work.rows)) for name, contender in contenders.items()}
    rates = harness.race(title, "images", runs, check, rounds)
    print("  CPU time for an image, cores kept busy, and the worst photo beside Pillow's decode, resize and crop:")
    for name, contender in contenders.items():
        cpu, clock = map(statistics.median, zip(*contender.costs, strict=True))
        print(f"  {name:<44}{1e6 * cpu / len(work.rows):>11,.0f} µs  {cpu / clock:.2f}  {fidelity.get(name, '')}")

    peers = [name for name, contender in contenders.items() if contender.library.name in PEERS]
    best = max(peers, key=rates.get)
    ratio = rates["flowline"] / rates[best]
    others = (f"{name} {rate / rates[best]:.2f}" for name, rate in rates.items() if name not in [*peers, "flowline"])
    print(f"  times {best}:", "; ".join([f"flowline {ratio:.2f}", *others]))
    harness.target(f"{title}, times the best peer", ratio, at_least=workload.times_best_peer)
    if workload.share_of_decoding:
        share = rates["flowline"] / rates[DECODING]
        harness.target(f"{title}, share of the rate of decoding alone", share, at_least=workload.share_of_decoding)
    if separate := rates.get("flowline, separate steps"):
        harness.target(f"{title}, in separate steps, times the best peer", separate / rates[best], at_least=1)

    ours, theirs = (f"{rates[name]:,.{0 if rates[name] >= 100 else 1}f}" for name in ("flowline", best))
    return f"| {title} | {ours} | {best}, {theirs} | {ratio:.2f} | `photos` |"


def main() -> None:
    with ExitStack() as running:
        libraries = [running.enter_context(closing(Library(*each))) for each in (OURS | PEERS).items()]
        for program in "augmented", "arrays":
            check_random_crops(libraries, program)
        rows = [compare(libraries, workload) for workload in WORKLOADS]
    print("", *rows, sep="\n")
