"""The Ray cluster that this process uses, and what its machines can give."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from flowline.errors import WorkerError
from flowline.extras import require

#: Amounts of resources, by Ray's names for them.
Amounts = Mapping[str, float]

_starting = threading.Lock()


class Machines(NamedTuple):
    """Describes a number of machines that are alike."""

    each: Amounts
    number: int


def connect() -> Any:
    """The module `ray`, connected to the user's cluster or else to a new local one."""
    ray = require("ray", extra="ray")
    with _starting:
        if not ray.is_initialized():
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            if threading.current_thread() is threading.main_thread():
                ray.init(include_dashboard=False)
            else:
                started = Future[object]()
                threading.Thread(target=_start_and_stay, args=(ray, started), name="flowline ray", daemon=True).start()
                started.result()
    return ray


def _start_and_stay(ray: Any, started: Future[object]) -> None:
    """On Linux, a local cluster is killed when the thread that started it ends."""
    try:
        started.set_result(ray.init(include_dashboard=False))
    except BaseException as error:
        started.set_exception(error)
    else:
        threading.Event().wait()


def session() -> tuple[str, str] | None:
    """What tells this connection from those before a `ray.shutdown()`. Asking never makes a new one."""
    ray = require("ray", extra="ray")
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def live_nodes() -> dict[str, Amounts]:
    return {node["NodeID"]: node["Resources"] for node in connect().nodes() if node["Alive"]}


def machines() -> list[Machines]:
    """Those that are up, as of at most a second ago."""
    connect()
    return _machines(session(), int(time.monotonic()))


@functools.lru_cache(1)
def _machines(*when: object) -> list[Machines]:
    return [Machines(resources, 1) for resources in live_nodes().values()]


def further_machines() -> list[Machines]:
    """Those that the cluster's autoscaler may start."""
    connect()
    return _further_machines(session(), int(time.monotonic()))


@functools.lru_cache(1)
def _further_machines(*when: object) -> list[Machines]:
    from ray._private.state import state  # Ray has no public way to ask, and Ray Data asks in this one.

    groups = getattr(state.get_cluster_config(), "node_group_configs", ())
    kinds = [Machines(dict(group.resources), 10**6 if group.max_count < 0 else group.max_count) for group in groups]
    # A cluster without an autoscaler lists the machines that it has.
    return [kind for kind in kinds if kind.number > sum(_is_like(kind.each, up.each) for up in machines())]


def _is_like(kind: Amounts, machine: Amounts) -> bool:
    return all(machine.get(name, 0) >= amount for name, amount in kind.items() if "memory" not in name)


def total(name: str) -> float:
    """The most of a resource that the cluster can come to have."""
    up, further = (sum(m.each.get(name, 0) * m.number for m in kinds) for kinds in (machines(), further_machines()))
    return max(up, further)


def how_many_fit(need: Amounts, kinds: list[Machines]) -> int:
    """For workers that need nothing, one for each CPU."""
    need = {name: amount for name, amount in need.items() if amount} or {"CPU": 1}
    return sum(min(int(m.each.get(name, 0) / need[name] + 1e-9) for name in need) * m.number for m in kinds)


def refuse_too_much(need: Amounts, who: object) -> None:
    """Ray would wait for ever for a machine that is large enough."""
    if not any(need.values()) or how_many_fit(need, machines()):
        return
    _machines.cache_clear()  # It may have joined just now.
    if not how_many_fit(need, kinds := [*machines(), *further_machines()]):
        most = {name: max(kind.each.get(name, 0) for kind in kinds) for name in need}
        raise WorkerError(
            f"{who} needs {describe(need)} on one machine, and the Ray cluster has no such machine. "
            f"The most that one has is {describe(most)}."
        )


def describe(amounts: Amounts) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in amounts.items())


def ray_options(need: Amounts) -> dict[str, Any]:
    """As the keywords of `ray.remote`, which takes three of them apart from the rest."""
    keywords = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    custom = {name: amount for name, amount in need.items() if name not in keywords and amount}
    return {keywords[name]: need[name] for name in need.keys() & keywords} | ({"resources": custom} if custom else {})
