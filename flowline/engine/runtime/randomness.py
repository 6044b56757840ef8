"""Random numbers as a function of a key, so that they depend on no order of calls, worker or restart.

Saved positions rely on `hashes` staying the same in every release, so it uses none of NumPy's streams.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray


def _digest(key: tuple[Any, ...], size: int) -> bytes:
    return blake2b(repr(key).encode(), digest_size=size).digest()


def hashes(key: tuple[Any, ...], counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """64 random bits for each counter. This is the SplitMix64 generator, read at any position."""
    bits = counters * np.uint64(0x9E3779B97F4A7C15) + np.uint64(int.from_bytes(_digest(key, 8), "little"))
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return np.asarray(bits)


def fractions(key: tuple[Any, ...], start: int, count: int) -> NDArray[np.float64]:
    """Numbers `start` and on of the key's sequence, each from 0 up to 1."""
    return (hashes(key, np.arange(start, start + count, dtype=np.uint64)) >> np.uint64(11)) / 2.0**53


class _KeySeed(ISpawnableSeedSequence):
    """Seeds a generator in a quarter of the time that `SeedSequence` takes."""

    def __init__(self, key: tuple[Any, ...]) -> None:
        self._key, self._spawned = key, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(_digest(self._key, n_words * np.dtype(dtype).itemsize), dtype)

    def spawn(self, n_children: int) -> Any:
        self._spawned += n_children
        return [_KeySeed((self._key, number)) for number in range(self._spawned - n_children, self._spawned)]


def generator(key: Any) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_KeySeed(tuple(key))))  # type: ignore[arg-type]


def with_rng(func: Any, *args: Any) -> Any:
    """Call a step's function. The last argument is the row's key."""
    return func(*args[:-1], rng=generator(args[-1]))


def with_rngs(func: Any, *columns: Any) -> Any:
    """The same for a batch: a generator for each row, so that no draw depends on how rows were batched."""
    return func(*columns[:-1], rng=[generator(key) for key in columns[-1]])
