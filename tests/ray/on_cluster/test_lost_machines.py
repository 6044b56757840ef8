"""Killing a worker node mid-run loses and repeats no row."""

import threading

import pytest
import ray

from flowline import pipe
from flowline.ray import apply, report
from tests.ray.on_cluster.support import PATIENCE, node_name, rows_of, stall_on_b
from tests.workers.support import eventually


@pytest.fixture
def b_is_killed_at_work(cluster, tmp_path):
    """Gives the folder for `stall_on_b`."""
    sign = tmp_path / "b is at work"
    killer = threading.Thread(target=lambda: eventually(sign.exists, PATIENCE) and cluster.kill("b"))
    killer.start()
    yield tmp_path
    killer.join()
    assert eventually(lambda: "b" not in ray.cluster_resources(), PATIENCE)
    cluster.add("b")


ONE_ON_EACH_NODE = {"executor": "ray", "workers": 2, "resources": {"GPU": 1}}


def test_a_step_sends_the_rows_of_a_lost_machine_elsewhere(b_is_killed_at_work):
    def pipeline(pause, **options):
        def drawn(n, rng):
            if n > 2000:
                pause()
            return n, rng.random()

        return pipe.input("n").map("n", "x", drawn, random=True, on_error="skip", **options).output("x")

    with pipeline(lambda: stall_on_b(b_is_killed_at_work), **ONE_ON_EACH_NODE) as p:
        assert list(p.stream(range(6000), seed=3)) == list(pipeline(bool).stream(range(6000), seed=3))


def test_a_generator_on_a_lost_machine_goes_on_where_it_was(b_is_killed_at_work):
    def children(n):
        if node_name() == "a":  # So that b has begun before the parents run out.
            assert eventually((b_is_killed_at_work / "b has begun").exists, PATIENCE)
        (b_is_killed_at_work / f"{node_name()} has begun").touch()
        for index in range(5000):
            if index == 4000 and node_name() == "b":
                stall_on_b(b_is_killed_at_work)
            yield n, index

    with pipe.input("n").flat_map("n", "child", children, **ONE_ON_EACH_NODE).output("child") as p:
        assert list(p.stream(range(4))) == [(n, index) for n in range(4) for index in range(5000)]


def test_apply_computes_the_blocks_of_a_lost_machine_again(b_is_killed_at_work):
    def pipeline(pause):
        chain = pipe.input("id").map("id", "x", lambda n, rng: rng.random() / (n % 50), random=True, on_error="skip")
        chain = chain.map("id", "k", lambda n: n % 16).window("x", "w", 3, 3, lambda w: pause() or sum(w), key="k")
        return chain.output("k", "w")

    dataset = apply(
        pipeline(lambda: stall_on_b(b_is_killed_at_work)), ray.data.range(800, override_num_blocks=8), seed=3
    )
    assert rows_of(dataset) == list(pipeline(bool).stream(range(800), seed=3))
    assert sorted(failure.row for failure in report(dataset).failures) == list(range(0, 800, 50))
