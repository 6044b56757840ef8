"""Keeps one library's contenders in a process of its own, so that no other's threads, heap or versions touch them."""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.photo_contenders.work import Epoch, Work

ROOT = Path(__file__).parents[2]
# By default glibc hands large blocks back and faults them in again, as its history decides, which costs torchvision up
# to a third of its time. So the peers that resize with torch have that switched off. It slows DALI a little.
_TUNED = ("torchvision", "torchaudio", "grain")
_KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(1 << 26),
}


class Library:
    """The process of `package.with_NAME`, in the virtual environment `environment` or else in this one."""

    def __init__(self, name: str, environment: str | None = None, package: str = __package__) -> None:
        python = ROOT / environment / "bin" / "python" if environment else Path(sys.executable)
        if not python.exists():
            sys.exit(f"This benchmark needs {name}. Install it with: make {environment}/peers")
        self.name = name
        self._process = subprocess.Popen(
            [python, "-m", __spec__.name, f"{package}.with_{name}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=os.environ | (_KEEP_MEMORY if name in _TUNED else {}),
        )
        self.pid = self._process.pid

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of `_Contenders` in the process."""
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit(f"The process of {self.name} ended with status {self._process.wait()}. Its error is above.")

    def close(self) -> None:
        self._process.communicate()


class _Contenders:
    def __init__(self, module: str) -> None:
        self._module = importlib.import_module(module)
        self._epochs: dict[str, Epoch] = {}

    def prepare(self, work: Work) -> list[str]:
        """Drop the last work's contenders, build this one's, and return their names."""
        self._epochs.clear()
        gc.collect()
        self._epochs = self._module.contenders(work)
        return list(self._epochs)

    def epoch(self, name: str, keep: int = 0) -> tuple[list[np.ndarray], np.ndarray]:
        """Run an epoch. Return the images of its first `keep` batches, and all its labels."""
        images, labels = [], []
        for x, y in self._epochs[name]():
            if len(images) < keep:
                images.append(np.asarray(x).copy())
            labels.append(np.asarray(y).copy())
        return images, np.concatenate(labels)


def _serve(module: str) -> None:
    # Whatever a library prints must not get among the replies.
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        contenders = _Contenders(module)
        while sys.stdin.buffer.peek():
            method, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(contenders, method)(*arguments), replies)
            replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
