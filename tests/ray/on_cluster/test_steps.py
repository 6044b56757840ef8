"""`executor="ray"` on a step."""

import asyncio
import itertools
import os
import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest
import ray
from ray._private.state import state
from ray.core.generated import autoscaler_pb2

import flowline
from flowline import LateRowError, Operator, SchemaError, UnpairedRowError, WorkerError, pipe
from flowline.engine.workers.backends.ray import cluster as ray_cluster
from flowline.model.cores import usable_cores
from tests.language.programs import Program
from tests.ray.on_cluster.support import PATIENCE, all_is_free, build, node_name
from tests.workers.support import eventually, step

ONE = {"executor": "ray", "workers": 1}


class Logged(Operator):
    def __init__(self, folder):
        self.folder = folder

    def setup(self):
        self.file = self.folder / str(flowline.worker_index())
        with self.file.open("a") as file:
            file.write("setup ")

    def teardown(self):
        with self.file.open("a") as file:
            file.write("teardown")

    def __call__(self, n):
        assert eventually(lambda: len(list(self.folder.iterdir())) == 2, PATIENCE)
        return n, node_name(), os.environ["CUDA_VISIBLE_DEVICES"], usable_cores()


def test_actors_get_their_resources_set_up_once_keep_the_order_and_are_released(tmp_path):
    with step(Logged(tmp_path), executor="ray", resources={"GPU": 1, "CPU": 1}) as p:
        for _ in range(2):
            numbers, nodes, devices, cores = zip(*p.stream(range(20_000)), strict=True)
            assert list(numbers) == list(range(20_000))
        assert (set(nodes), set(devices), set(cores)) == ({"a", "b"}, {"0"}, {1})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["setup teardown"] * 2
    assert all_is_free()


def test_a_custom_resource_picks_the_machine_and_objects_of_ray_can_be_used():
    table = ray.put(np.arange(50_000))
    with step(lambda n: (node_name(), ray.get(table) + n), resources={"b": 1}, **ONE) as p:
        ((node, array),) = p(1)
    array[0] = 7
    assert node == "b" and array[:3].tolist() == [7, 2, 3]


def test_an_endless_source_and_an_endless_generator_are_read_only_a_little_ahead():
    source = itertools.count()
    with step(itertools.count, "flat_map", **ONE) as p, p.stream(source) as rows:
        assert list(itertools.islice(rows, 5000)) == list(range(5000))
    assert next(source) < 10_000


def test_generators_go_on_with_fewer_actors_than_workers_and_beside_a_stream_that_nobody_reads():
    with step(
        lambda n: ((n, i) for i in range(3000)), "flat_map", executor="ray", workers=6, resources={"a": 100}
    ) as p:
        unread = p.stream(range(2))
        first = next(unread)
        assert list(p.stream(range(12))) == [(n, i) for n in range(12) for i in range(3000)]
        assert [first, *unread] == [(n, i) for n in range(2) for i in range(3000)]


def test_errors_retries_timeouts_and_statistics_are_as_they_are_locally():
    def outcome(**where):
        tried = set()

        def func(n):
            if n == 2 and n not in tried:
                tried.add(n)
                raise OSError("once")
            time.sleep(1000 * (n == 5))
            return 12 // (n - 3)

        with step(func, retries=1, backoff=0, timeout=1, on_error="skip", max_errors=2, **where) as p:
            rows, found = p.stream([0, 1, 2, 3, 4, 5, 6, 3]), []
            with pytest.raises(ZeroDivisionError) as caught:
                found += rows
        failures = [(failure.row, failure.values, type(failure.exception)) for failure in rows.failures]
        return found, failures, caught.value.__notes__, rows.stats()["func"]["failed"]

    assert outcome(**ONE) == outcome()


def test_counts_profiles_and_the_skipped_rows_of_an_inner_pipeline_come_back():
    inner = pipe.input("all").flat_map("all", "n", iter).map("n", "x", lambda n: 6 // n, on_error="skip").output("x")
    documents = [[1], [0, 2], [3]] * 20
    local = step(inner, "flat_map").stream(documents, stats=True)
    with step(inner, "flat_map", **ONE) as p:
        rows = p.stream(documents, stats=True)
        assert list(rows) == list(local) and rows.stats() == local.stats()
        assert [(f.row, f.values) for f in rows.failures] == [(f.row, f.values) for f in local.failures]
    with step(lambda n: time.sleep(0.05), name="nap", **ONE) as p:
        nap = p.profile(range(4))["nap"]
    assert nap.rows_in == nap.rows_out == 4 and nap.seconds >= 0.2


def test_a_row_that_ends_its_actor_is_the_only_one_blamed():
    with step(lambda n: os._exit(1) if n == 700 else n, on_error="skip", **ONE) as p:
        rows = p.stream(range(1000))
        assert list(rows) == [n for n in range(1000) if n != 700]
    assert [(failure.row, type(failure.exception)) for failure in rows.failures] == [(700, WorkerError)]


def test_an_actor_that_dies_between_runs_is_replaced_without_an_error():
    with step(lambda n: ray.get_runtime_context().current_actor, **ONE) as p:
        ray.kill(first := p(0)[0])
        assert p(1)[0] != first


def test_callers_share_an_actors_batches_and_a_row_that_kills_it_fails_alone():
    def model(rows):
        if 2 in rows:
            os._exit(1)
        return [(row, len(rows)) for row in rows]

    async def answers(rows):
        await p.asetup()
        return await asyncio.gather(*map(p.acall, rows), return_exceptions=True)

    with step(model, batch_size=2, shared=True, max_wait=PATIENCE, **ONE) as p:
        assert [result[0] for result in asyncio.run(answers([0, 1]))] == [(0, 2), (1, 2)]
        killer, other = asyncio.run(answers([2, 3]))
        assert (type(killer), other[0]) == (WorkerError, (3, 1))


def test_what_cannot_run_is_an_error_even_where_rows_are_skipped():
    class Broken(Operator):
        def setup(self):
            raise KeyError("no weights")

        def __call__(self, n):
            return n

    with step(Broken(), **ONE) as p, pytest.raises(KeyError):
        p.setup()
    lock = threading.Lock()
    for func, error in [(Broken(), KeyError), (lambda n: lock, WorkerError)]:
        with step(func, on_error="skip", **ONE) as p, pytest.raises(error):
            p(1)


@pytest.mark.parametrize("resources", [{"TPU": 1}, {"CPU": 3}, {"a": 1, "b": 1}], ids=str)
def test_resources_that_no_machine_has_are_refused_at_once(resources):
    with pytest.raises(WorkerError, match="no such machine"):
        step(abs, executor="ray", resources=resources, on_error="skip")(1)


def test_a_step_waits_for_a_machine_that_the_autoscaler_may_start(monkeypatch):
    group = autoscaler_pb2.NodeGroupConfig(resources={"CPU": 8, "TPU": 4}, max_count=2)
    monkeypatch.setattr(state, "get_cluster_config", lambda: autoscaler_pb2.ClusterConfig(node_group_configs=[group]))
    monkeypatch.setenv("FLOWLINE_RAY_WAIT", "0.3")
    assert eventually(lambda: ray_cluster.total("TPU") == 8)
    with step(abs, executor="ray", resources={"TPU": 1}) as p, pytest.raises(WorkerError, match="has waited"):
        p(1)


def test_steps_that_cannot_all_have_an_actor_are_refused():
    chain = pipe.input("n").map("n", "n", abs, resources={"a": 60}, **ONE)
    p = chain.map("n", "n", abs, resources={"a": 70}, **ONE).output("n")
    with p, pytest.raises(WorkerError, match="need 130 a for one actor each, and the Ray cluster has 100"):
        p(1)


def test_steps_and_pipelines_that_compete_for_cpus_share_them(tmp_path):
    def once_all_run(n):
        (tmp_path / str(flowline.worker_index())).touch()
        assert eventually(lambda: len(list(tmp_path.iterdir())) == 4, PATIENCE)
        return n

    greedy = pipe.input("n").map("n", "n", once_all_run, executor="ray", resources={"CPU": 1}, workers=8)
    with greedy.map("n", "n", str, executor="ray", resources={"CPU": 2}).output("n") as p:
        assert list(p.stream(range(50_000))) == list(map(str, range(50_000)))
        with step(abs, resources={"CPU": 2}, executor="ray", workers=2) as other:
            assert list(other.stream([-1, -2])) == [1, 2]
    assert all_is_free()


def test_a_wait_for_what_others_hold_ends_by_itself_or_with_ctrl_c(monkeypatch):
    holder = ray.remote(resources={"a": 100}, num_cpus=0)(type("Holder", (), {"ready": lambda self: True})).remote()
    ray.get(holder.ready.remote())
    with step(abs, resources={"a": 1}, **ONE) as p:
        monkeypatch.setenv("FLOWLINE_RAY_WAIT", "0.5")
        with pytest.raises(WorkerError, match="The cluster has 0 a free"):
            p(-1)
        monkeypatch.delenv("FLOWLINE_RAY_WAIT")
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            p(-1)
        ray.kill(holder)
        assert list(p(-1)) == [1]


def test_ctrl_c_ends_a_busy_actor(tmp_path):
    def interrupt():
        eventually((tmp_path / "busy").exists, PATIENCE)
        os.kill(os.getpid(), signal.SIGINT)

    p = step(lambda n: ((tmp_path / "busy").touch(), time.sleep(1000)), resources={"CPU": 1}, **ONE)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        p(0)
    assert all_is_free()


def test_random_pipelines_give_their_local_rows():
    def outcome(program, options):
        try:
            with build(program, options) as p:
                rows = p.stream(program.rows * 4, seed=5, stats=True)
                return list(rows), rows.stats()
        except (LateRowError, UnpairedRowError, SchemaError):
            return None

    kinds = Counter()
    for program in map(Program, range(int(os.environ.get("RAY_TEST_PROGRAMS", 7)))):
        expected = outcome(program, "random=True")
        assert outcome(program, "random=True, executor='ray', workers=1") == expected, program.source("random=True")
        kinds[bool(expected and expected[0])] += 1
    assert kinds[True] > 3
