"""What flowline costs before and beside its rows: import time, the time to build a chain, and memory."""

from __future__ import annotations

import compileall
import subprocess
import sys
from collections import deque
from pathlib import Path

import flowline
from benchmarks.harness import race, target
from flowline import pipe


def increment(n):
    return n + 1


def imports():
    compileall.compile_dir(Path(flowline.__file__).parent, quiet=1)  # As pip has done for the peer.

    def seconds(statement):
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

    first_call = "import flowline; flowline.pipe.input('n').map('n', 'n', abs).output('n')(1)"
    rounds = [[*map(seconds, ("import flowline", "import streamable", first_call))] for _ in range(11)]
    ours, theirs, called = (sorted(times)[5] for times in zip(*rounds, strict=True))
    print(f"\nimport: flowline {ours * 1000:.1f} ms, streamable {theirs * 1000:.1f} ms")
    print(f"  import flowline, build a pipeline and call it: {called * 1000:.1f} ms")
    target("import flowline / import streamable", ours / theirs, at_most=1)


def maps(count):
    chain = pipe.input("c0")
    for n in range(count):
        chain = chain.map(f"c{n}", f"c{n + 1}", increment)
    return chain.output(f"c{count}"), count


def maps_and_filters(count):
    chain = pipe.input("c0")
    for n in range(count // 2):
        chain = chain.map(f"c{n}", f"c{n + 1}", increment).filter(f"c{n + 1}", f"c{n + 1}", f"c{n + 1}", bool)
    return chain.output(f"c{count // 2}"), count // 2


def branches(count):
    chain = pipe.input("n")
    for _ in range(count // 3):
        chain = chain.filter("n", "n", "n", increment).map("n", "n", increment).concat(chain)
    return chain.output("n"), count // 3


def building():
    def check(name, built):
        pipeline, expected = built
        assert list(pipeline(0)) == [expected], name

    for build in (maps, maps_and_filters, branches):
        shape = build.__name__.replace("_", " ")
        contenders = {f"{n:,} steps": (lambda n=n, build=build: build(n), n) for n in (1_000, 10_000)}
        rates = race(f"building and compiling {shape}", "steps", contenders, check, rounds=3)
        target(f"seconds for 1,000 steps of {shape}", 1000 / rates["1,000 steps"], at_most=1)
        target(f"cost of a step at 10,000 / at 1,000, {shape}", rates["1,000 steps"] / rates["10,000 steps"], at_most=2)


def ticks(count):
    return ((n, n) for n in range(count))


def memory_cases(rows):
    """Each case's pipeline, its source, and the number of rows that it gives."""
    base = pipe.input("n")
    nothing = base.filter("n", "n", "n", lambda n: n < 0).map("n", "never", increment)
    stamped = pipe.input("v", "ms")
    sums, peaks = (stamped.time_window("v", out, "ms", 1, 1, func) for out, func in (("a", sum), ("b", max)))
    tracks = (
        pipe.input("count").flat_map("count", "part", lambda count: [count]).flat_map("count", "other", lambda c: [c])
    )
    fast = tracks.flat_map("part", ("v", "ms"), ticks).time_window("v", "a", "ms", 1, 1, sum)
    slow = tracks.flat_map("other", ("w", "at"), lambda count: ((n, n * 100) for n in range(count // 100)))
    slow = slow.time_window("w", "b", "at", 1, 1, max)
    return {
        "maps and windows": (
            base.map("n", "n", increment).window("n", "w", 32, 32, sum).output("w"),
            range(rows),
            rows // 32,
        ),
        "a branch whose filter passes nothing": (nothing.concat(base).output("n", "never"), range(rows), rows),
        "two paired time windows": (sums.concat(peaks).output("a", "b"), ticks(rows), rows // 1000),
        "paired time windows of two nested flat_maps": (fast.concat(slow).output("a", "b"), [rows], rows // 1000),
        "reduce": (base.reduce("n", "total", sum).output("total"), range(rows), 1),
        "two threads": (base.map("n", "n", increment, workers=2).output("n"), range(rows), rows),
    }


def peak_megabytes(case, rows):
    """Runs in a process of its own."""
    pipeline, source, expected = memory_cases(rows)[case]
    ((count, _),) = deque(enumerate(pipeline.stream(source), 1), maxlen=1)
    assert count == expected, case
    # Not ru_maxrss, which starts at the parent's peak.
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)


def memory():
    print("\npeak memory")
    for case in memory_cases(0):
        peaks = []
        for rows in (1_000_000, 10_000_000):
            code = f"from benchmarks.bench_footprint import peak_megabytes; peak_megabytes({case!r}, {rows})"
            peaks.append(float(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True).stdout))
        target(f"MB more at 10M rows than the {peaks[0]:.0f} at 1M, {case}", peaks[1] - peaks[0], at_most=10)


def main():
    imports()
    memory()
    building()
