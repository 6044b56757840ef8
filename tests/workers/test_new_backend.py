"""The recipe for a back end in docs/architecture.md is true."""

import sys
from types import SimpleNamespace

import pytest

from flowline.engine.workers.backends.base import Backend
from flowline.engine.workers.caller import Caller
from flowline.model.backends import BY_NAME, BackendKind
from tests.workers.support import step

attempts = []


class NotingCaller(Caller):
    async def attempt(self, rows, origins):
        attempts.extend(rows)
        return [self.task.attempt(args, self) for args in rows]


class NotingBackend(Backend):
    def caller(self, task, run, limiter, scope):
        return NotingCaller(task, run, scope, limiter)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    attempts.clear()
    monkeypatch.setitem(BY_NAME, "noting", BackendKind("noting", "scribe", "scribes"))
    monkeypatch.setitem(sys.modules, "flowline.engine.workers.backends.noting", SimpleNamespace(BACKEND=NotingBackend))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_caller_is_enough_for_order_retries_and_skipping(workers):
    with step(lambda n: 6 // n, executor="noting", workers=workers, retries=1, backoff=0, on_error="skip") as p:
        assert list(p.stream([1, 0, 2, 3])) == [6, 3, 2]
        assert f"{workers} scribes" in p.explain()
    assert sorted(attempts) == [(0,), (0,), (1,), (2,), (3,)]


def test_and_for_batches_and_lazy_children():
    with step(range, "flat_map", executor="noting") as children, step(list, batch_size=2, executor="noting") as batches:
        assert list(children.stream([2, 3])) == [0, 1, 0, 1, 2]
        assert list(batches.stream(["a", "b", "c"])) == ["a", "b", "c"]
    assert len(attempts) == 4
