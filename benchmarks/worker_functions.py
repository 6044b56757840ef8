"""The functions of the worker benchmarks, in a module of their own so that every peer's processes can import them."""

import asyncio
import time

import numpy as np


def increment(n):
    return n + 1


def increment_all(ns):
    return [n + 1 for n in ns]


def make_array(n):
    return np.full((3, 224, 224), n, np.float32)  # 602 KB


def spin(n):
    """About a millisecond of pure Python."""
    total = 0
    for i in range(25_000):
        total += i % 7
    return n + total


def delay(n, slow_every):
    return 0.2 if slow_every and n % slow_every == slow_every // 2 else 0.005


def wait(n, slow_every=0):
    time.sleep(delay(n, slow_every))
    return n


async def wait_async(n, slow_every=0):
    await asyncio.sleep(delay(n, slow_every))
    return n


class Mapped:
    """A map-style dataset."""

    def __init__(self, func, count):
        self.func, self.count = func, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.func(index)


def as_it_is(batch):
    return batch
