"""Pure Python on two threads, which only the free-threaded build can run at once: `make bench-free-threads`."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import race, target
from benchmarks.worker_functions import spin
from flowline import pipe
from flowline.observing.gil import has_gil

ROWS = 2000


def main():
    if has_gil():
        print("\nfree_threads is left out, since this Python has a GIL. Run `make bench-free-threads`.")
        return
    expected = [n + spin(0) for n in range(ROWS)]

    def check(name, rows):
        assert rows == expected, f"{name} gave other rows"

    p = pipe.input("n").map("n", "out", spin, workers=2).output("out")
    with ThreadPoolExecutor(2) as pool:
        contenders = {
            "serial": (lambda: list(map(spin, range(ROWS))), ROWS),
            "flowline": (lambda: list(p.stream(range(ROWS))), ROWS),
            "ThreadPoolExecutor": (lambda: list(pool.map(spin, range(ROWS))), ROWS),
        }
        rates = race("1 ms of Python a row, two free threads", "rows", contenders, check)
    target("flowline / serial, free threads", rates["flowline"] / rates["serial"], at_least=1.8)
