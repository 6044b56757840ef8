"""Run the named benchmarks, or all of them: `python -m benchmarks rows photos`.

A benchmark is a module `bench_NAME.py` here with a `main()`. Each runs in a process of its own,
so that the threads and memory of one's peers cannot slow the next.
"""

import importlib
import subprocess
import sys
from pathlib import Path

from benchmarks import harness


def main() -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    names = sys.argv[1:] or known
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark named {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}.")
    if len(names) > 1:
        failed = [name for name in names if subprocess.run([sys.executable, "-m", "benchmarks", name]).returncode]
        print(f"\nFailed or missed a target: {', '.join(failed)}" if failed else "\nEvery target was met.")
        return bool(failed)
    importlib.import_module(f"benchmarks.bench_{names[0]}").main()
    return bool(harness.missed)


if __name__ == "__main__":
    sys.exit(main())
