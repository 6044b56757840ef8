"""The kinds of back end, which is where a step's calls run, and what the rest of the code must know of each."""

from __future__ import annotations

from typing import NamedTuple


class BackendKind(NamedTuple):
    """The facts about one back end. Its code is the module `module` of `flowline.engine.workers.backends`."""

    module: str
    #: What `explain` and diagrams call one of its workers, and several.
    one: str
    many: str
    #: Whether generated code may call the function itself, where a step has no workers.
    is_local: bool = False
    #: Whether rows may be pickled on their way to the function.
    is_remote: bool = False
    #: Whether the workers are a `concurrent.futures.Executor`'s, which flowline neither starts nor stops.
    is_borrowed: bool = False
    #: Whether the workers are on a cluster, so that this machine's cores say nothing about them.
    is_cluster: bool = False

    @property
    def sets_up_operators(self) -> bool:
        """Whether its workers do that. Otherwise the pipeline does, in this process, when a run starts."""
        return self.is_remote or self.is_borrowed

    @property
    def has_own_processes(self) -> bool:
        return self.is_remote and not self.is_borrowed


THREAD = BackendKind("thread", "thread", "threads", is_local=True)
COROUTINE = BackendKind("coroutine", "coroutine", "coroutines", is_local=True)
THREAD_POOL = BackendKind("executor", "call to an executor", "calls to an executor", is_borrowed=True)
EXECUTOR = THREAD_POOL._replace(is_remote=True)

#: The back ends that `executor=` names.
BY_NAME = {
    "thread": THREAD,
    "process": BackendKind("process.backend", "process", "processes", is_remote=True),
    "ray": BackendKind("ray.backend", "Ray actor", "Ray actors", is_remote=True, is_cluster=True),
}


def kind_of(executor: object, is_async: bool) -> BackendKind:
    """The back end for a value of `executor=`.

    >>> kind_of("thread", is_async=True).many, kind_of("process", is_async=True).many
    ('coroutines', 'processes')
    """
    if isinstance(executor, str):
        return COROUTINE if is_async and BY_NAME[executor] is THREAD else BY_NAME[executor]
    # By name, so that `concurrent.futures` need not be imported.
    return THREAD_POOL if any(kind.__name__ == "ThreadPoolExecutor" for kind in type(executor).__mro__) else EXECUTOR
