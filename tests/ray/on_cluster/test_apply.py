"""`flowline.ray.apply`, `read` and `report`."""

import contextlib
import os
import queue
import random
import types
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

from flowline import EMPTY, STREAM, LateRowError, Operator, SchemaError, UnpairedRowError, WorkerError, pipe
from flowline.io import CSV, SQL, DataError, Files, JSONLines, Parquet
from flowline.model.cores import usable_cores
from flowline.ray import apply, read, report, tasks
from flowline.ray.segments import segments_of
from tests.language.programs import Program
from tests.ray.on_cluster import support
from tests.ray.on_cluster.support import blocks_of, build, node_name, rows_of

ids = pipe.input("id")
BAD_ROW = (LateRowError, UnpairedRowError)


def numbers(count, blocks=4):
    return ray.data.range(count, override_num_blocks=blocks)


def applicable(seeds):
    """Random pipelines that apply takes, with rows, sizes of blocks, and the local rows or None for an error."""
    for seed in seeds:
        program, rng = Program(seed), random.Random(seed)
        try:
            p = build(program, rng.choice(["random=True", "random=True, workers=2", "on_error='skip'"]))
            segments = segments_of(p._runner)
        except SchemaError:
            continue
        rows = [(a + turn, *rest) for turn in range(3) for a, *rest in program.rows]
        try:
            expected = list(p.stream(rows, seed=seed))
        except BAD_ROW:
            expected = None
        yield seed, p, segments, rows, [rng.randrange(6) for _ in range(rng.randrange(4))], expected


def test_random_pipelines_give_their_local_rows_whatever_the_blocks():
    counts = Counter()
    for seed, p, segments, rows, sizes, expected in applicable(range(300)):
        if expected and counts[len(segments)] < {1: 10, 2: 4}.get(len(segments), 1):
            counts[len(segments)] += 1
            dataset = ray.data.from_arrow(blocks_of(rows, p.input_schema, sizes))
            assert rows_of(apply(p, dataset, seed=seed)) == expected, seed
    assert counts[1] == 10 and counts[2] == 4


def test_many_more_do_with_the_tasks_called_in_this_process(monkeypatch):
    monkeypatch.setattr(tasks, "_own_cpus", lambda: 1)
    monkeypatch.setattr(tasks, "_task", lambda: types.SimpleNamespace(task_idx=0, kwargs={}))
    monkeypatch.setattr(tasks.reports, "send", lambda *letter: None)

    def computed(seed, p, segments, rows, sizes):
        numbered = [(*row, number) for number, row in enumerate(rows)]
        blocks = blocks_of(numbered, [*p.input_schema, tasks.TAG], sizes)
        for number, job in enumerate(tasks.jobs_for(segments, (seed, 0))):
            job.groups, job.firsts = 3, {0: 0}
            if number and blocks:
                whole = pa.concat_tables(reversed(blocks))
                blocks = [whole.filter(pa.compute.field(tasks.GROUP) == group) for group in range(3)]
            blocks = [made for block in blocks if len(block) for made in tasks.pipeline(block, job)]
        if len(segments) > 1 and blocks:
            blocks = tasks.unpack(pa.concat_tables(blocks).sort_by(tasks.ORDER), tuple(p.output_schema))
        found = [tuple(row.values()) for block in blocks for row in block.to_pylist()]
        return found if len(p.output_schema) > 1 else [value for (value,) in found]

    counts = Counter()
    for *case, expected in applicable(range(600, 600 + int(os.environ.get("RAY_TEST_SEEDS", 700)))):
        counts[len(case[2]), bool(expected)] += 1
        with pytest.raises(BAD_ROW) if expected is None else contextlib.nullcontext():
            assert computed(*case) == expected, case[0]
    assert counts[1, True] > 100 and counts[2, True] > 10


def test_windows_by_key_follow_the_source_and_one_another_with_keys_of_any_kind():
    keys = [1, 1.0, True, "a", None, ("a", 2), float("nan"), date(2020, 1, 1), 2**70]
    chain = ids.flat_map("id", ("k", "v"), lambda n: [(keys[n * i % 9], n + i) for i in range(n % 3)])
    chain = chain.window("v", "w", 3, 2, lambda v, rng: (*v, rng.random()), key="k", per=STREAM, random=True)
    p = chain.map("w", "size", len).reduce(("w", "k"), "all", lambda *both: repr([*zip(*both)]), key="size")  # noqa: B905
    p = p.output("size", "all")
    assert rows_of(apply(p, numbers(300, 5), seed=2)) == list(p.stream(range(300), seed=2))


def test_rows_are_numbered_in_the_order_that_other_operators_give_them():
    p = ids.map("id", "x", lambda n, rng: rng.random(), random=True).output("id", "x")
    odd = numbers(40).filter(lambda row: row["id"] % 2)
    dataset = odd.sort("id", descending=True).union(numbers(3, 2))
    dataset.context.execution_options.preserve_order = True
    assert rows_of(apply(p, dataset, seed=1)) == list(p.stream(rows_of(dataset), seed=1))
    assert rows_of(apply(p, odd.sort("id"), seed=1)) == list(p.stream(range(1, 40, 2), seed=1))


def same(a, b):
    if isinstance(a, np.ndarray):
        return isinstance(b, np.ndarray) and (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    return repr(a) == repr(b)


COLUMNS = {
    "missing": [None, None, 1, None, 2, 3],
    "mixed": [1, 2, 1.5, 2.5, "a", True],
    "big": [1, 2, 2**53 + 1, None, 2**70, -(2**63)],
    "floats": [0.1, float("nan"), None, float("inf"), -0.0, 1.0],
    "text": ["", "é\0", "\udc80", "a", b"a\0", b""],
    "tuples": [(1, 2), (), (1, "a"), [1, (2,)], {1, 2}, [EMPTY]],
    "lists": [[], [], [1, None], [], [[1.5]], [[1]]],
    "dicts": [{"a": 1}, {"a": None}, {"a": 1}, {"b": 1}, {1: 2}, {}],
    "times": [datetime(1, 1, 1), None, datetime(2020, 1, 1, tzinfo=UTC), date.max, timedelta.max, timedelta(0, 0, 1)],
    "decimals": [Decimal("1.0"), Decimal("1.00"), 1j, 1j, range(3), int],
    "arrays": [np.eye(2), np.eye(2).T * 2, np.ones((1, 3)), np.ones((2, 0)), None, np.eye(3)[:, ::2]],
    "large": [*(np.full((99, 50), n / 2).T for n in range(4)), None, np.ones((60, 99))],
    "masks": [np.array([True, False, True])] * 3 + [np.array([False])] * 3,
    "odd_arrays": [np.ones(2), np.ones(2, "u1"), np.array(1), np.array(["a"]), np.ones(2, ">f4"), np.ones(1, complex)],
    "long_doubles": [np.ones(size, np.longdouble) for size in (1, 1, 5000, 5000, 2, 3)],
    "arrays_and_more": [np.ones(2), np.ones(2), "none", np.ones(2), np.ones((1, 1), "i2"), np.ones((1, 1), "i2")],
}


@pytest.mark.parametrize("blocks", [1, 3, 6])
def test_values_survive_blocks_unchanged(blocks):
    names = list(COLUMNS)
    made = apply(ids.map("id", names, lambda n: [COLUMNS[name][n] for name in names]).output(names), numbers(6, blocks))
    for dataset in (made, apply(pipe.input(names).output(names), made.materialize())):
        rows = dataset.take_all()
        assert [name for name in names if not all(map(same, COLUMNS[name], [row[name] for row in rows]))] == []
        assert len(rows) == 6


@pytest.mark.parametrize("values", [[1, 2.5, "a"], [[], [1], None], [[], "a", []], [None, (1,), {"a": 1}]], ids=str)
def test_a_task_with_several_blocks_keeps_the_values_of_each(values):
    def three_large_blocks(_):
        yield from ({"id": [n], "ballast": [bytes(11_000)]} for n in range(3))

    source = numbers(1, 1).materialize()
    source.context.target_max_block_size = 10_000
    p = ids.map("id", "x", values.__getitem__).output("x")
    dataset = apply(p, source.map_batches(three_large_blocks, batch_size=None)).materialize()
    assert (repr(rows_of(dataset)), dataset.num_blocks()) == (repr(values), 1)


def test_plain_values_become_columns_that_ray_can_batch_and_write(tmp_path):
    p = ids.map("id", ("x", "tags", "mean"), lambda n: (np.full((2, 2), n, "f4"), ["a"] * n, np.float32(n)))
    dataset = apply(p.output("id", "x", "tags", "mean"), numbers(8)).materialize()
    batch = dataset.take_batch(8)
    assert (batch["x"].shape, batch["x"].dtype, batch["mean"].dtype) == ((8, 2, 2), np.float32, np.float32)
    dataset.drop_columns(["x"]).write_parquet(tmp_path)
    assert sorted(row["tags"] for row in Parquet(tmp_path).rows()) == [["a"] * n for n in range(8)]


def test_empty_datasets_and_blocks_whose_rows_are_all_dropped():
    late = ids.filter("id", "id", "id", lambda n: n > 9)
    keyed = late.map("id", "k", lambda n: n % 2).window_all("id", "w", list, key="k").output("k", "w")
    assert rows_of(apply(late.output("id"), numbers(12))) == [10, 11]
    assert rows_of(apply(keyed, numbers(4))) == rows_of(apply(keyed, numbers(0))) == []


def test_frames_arrays_that_steps_change_and_a_missing_column():
    frame = pd.DataFrame({"id": [1, "a", (2,)], "x": [0.5, 1.5, 2.5]})
    p = pipe.input("id", "x").map("x", "r", lambda x, rng: x + rng.random(), random=True).output("id", "r")
    assert rows_of(apply(p, ray.data.from_pandas([frame[:1], frame[1:]]), seed=0)) == list(p.stream(frame, seed=0))
    doubled = pipe.input("data").map("data", "sum", lambda x: int(x.__imul__(2).sum())).output("sum")
    assert rows_of(apply(doubled, ray.data.from_numpy(np.ones((3, 2, 2))))) == [8] * 3
    with pytest.raises(SchemaError, match="has no column 'data'"):
        apply(doubled, numbers(2)).take_all()


def test_tasks_get_what_steps_ask_for_and_use_only_their_cpus():
    def facts(n):
        return usable_cores(), node_name(), bool(ray.get_gpu_ids())

    p = ids.map("id", "facts", facts, executor="ray", resources={"b": 1}).output("facts")
    assert set(rows_of(apply(p, numbers(4)))) == {(1, "b", False)}
    assert set(rows_of(apply(p, numbers(4), resources={"CPU": 2, "GPU": 1}))) == {(min(usable_cores(), 2), "b", True)}
    with pytest.raises(WorkerError, match="no such machine"):
        apply(p, numbers(4), resources={"GPU": 2})


def test_tasks_with_a_gpu_get_the_blocks_as_they_are():
    blocks = ray.data.from_arrow([pa.table({"id": [1, 2]}), pa.table({"id": [1.5]})])
    dataset = apply(ids.map("id", "x", repr).output("x"), blocks, resources={"GPU": 1}).materialize()
    assert (rows_of(dataset), dataset.num_blocks()) == (["1", "2", "1.5"], 2)


def test_a_ray_step_of_an_inner_pipeline_runs_in_the_task_too():
    inner = ids.map("id", "x", lambda n: (os.getpid(), node_name()), executor="ray", resources={"b": 100}).output("x")
    p = ids.map("id", "x", inner).map("x", "x", lambda x: (x[0] == os.getpid(), x[1], node_name())).output("x")
    assert set(rows_of(apply(p, numbers(4)))) == {(True, "b", "b")}


def test_an_operator_is_set_up_and_torn_down_in_the_folder_of_the_driver(tmp_path, monkeypatch):
    class Marking(Operator):
        def setup(self):
            os.mkdir("set up")

        def teardown(self):
            os.mkdir("torn down")

        def __call__(self, n):
            return n

    monkeypatch.chdir(tmp_path)
    assert rows_of(apply(ids.map("id", "x", Marking()).output("x"), numbers(2, 1))) == [0, 1]
    assert sorted(os.listdir()) == ["set up", "torn down"]


def test_with_workers_an_operator_is_set_up_once_for_many_blocks():
    class Counting(Operator):
        setups = 0

        def setup(self):
            self.setups, self.name = self.setups + 1, os.urandom(8)

        def __call__(self, n):
            return self.setups, self.name

    found = set(rows_of(apply(ids.map("id", "x", Counting()).output("x"), numbers(12, 12), workers=2)))
    assert len(found) <= 2 and {setups for setups, _ in found} == {1}


def test_blocks_do_not_share_the_draws_of_the_global_generator():
    draw = random.random
    assert len(set(rows_of(apply(ids.map("id", "x", lambda n: draw()).output("x"), numbers(8))))) == 8


def test_an_error_keeps_its_type_and_names_its_step():
    with pytest.raises(ZeroDivisionError, match=r"In map 'x' \(test_apply.py:\d+\), with id=5"):
        apply(ids.map("id", "x", lambda n: 1 / (n - 5)).output("x"), numbers(8)).take_all()


def test_skipped_rows_reach_the_driver_once_however_often_the_dataset_is_read(caplog):
    seen = []
    dataset = apply(ids.map("id", "x", lambda n: 6 // (n % 4), on_error=seen.append).output("x"), numbers(12))
    assert rows_of(dataset) == rows_of(dataset) == [6, 3, 2] * 3
    assert sorted(failure.values["id"] for failure in seen) == [0, 4, 8] and seen == report(dataset).failures
    assert {type(failure.exception) for failure in seen} == {ZeroDivisionError}
    assert report(dataset).stats() == {"x": {"late": 0, "failed": 3}}
    assert caplog.text.count("skipped a row") == 3


def test_an_on_error_function_need_not_be_able_to_travel():
    failures = queue.Queue()
    p = ids.map("id", "x", lambda n: 6 // n, on_error=failures.put).output("x")
    assert rows_of(apply(p, numbers(3))) == [6, 3]
    assert [failure.values for failure in failures.queue] == [{"id": 0}]


def test_max_errors_and_late_rows_count_across_blocks():
    p = ids.map("id", "x", lambda n: 6 // (n % 3), on_error="skip", max_errors=3).output("x")
    with pytest.raises(ZeroDivisionError, match="more than max_errors=3"):
        apply(p, numbers(12)).take_all()
    stamped = ids.map("id", ("k", "ms"), lambda n: (n % 2, n * 700 % 5000))
    p = stamped.time_window("id", "w", "ms", 1, 1, list, key="k", on_late="skip", start="at").output("k", "at", "w")
    local, dataset = p.stream(range(40)), apply(p, numbers(40))
    assert rows_of(dataset) == list(local)
    assert report(dataset).stats()["list"]["late"] == local.stats()["list"]["late"] > 0


def test_read_gives_the_rows_that_a_local_pipeline_gets(tmp_path, cluster):
    records = [{"code": f"{n:04}", "n": None if n == 7 else n} for n in range(30)]
    unshared = [CSV(cluster.unshared / "a.csv"), SQL(cluster.unshared / "a.db", table="t")]
    for data in unshared:
        data.save(records)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet", row_group_size=4)
    for year in (2023, 2024):
        Parquet(tmp_path / f"parts/year={year}/a.parquet").save([{"x": np.ones(n), "year2": year} for n in (1, 2)])
    JSONLines(tmp_path / "a.jsonl").save([{"a": 1}, {"b": {"c": [1, "x"]}, "a": 1.5}])
    cases = [(data, ("code", "n")) for data in [*unshared, Parquet(tmp_path / "a.parquet")]]
    cases += [(Parquet(tmp_path / "parts"), ("x", "year")), (JSONLines(tmp_path / "a.jsonl").rows(), ("a", "b"))]
    (tmp_path / "bare.csv").write_text("1,a\n2,b\n")
    (tmp_path / "bare.jsonl").write_text('1\n"a"\n')
    cases += [(CSV(tmp_path / "bare.csv", header=False), ("n", "s")), (JSONLines(tmp_path / "bare.jsonl"), ("n",))]
    for data, names in [*cases, (Files(tmp_path), ("path",)), (Files(tmp_path / "*.none"), ("path",))]:
        p = pipe.input(names).output(names)
        dataset = read(data)
        assert repr(rows_of(apply(p, dataset))) == repr(list(p.stream(data))), data
    assert read(unshared[0], blocks=3).materialize().num_blocks() == 3


def test_a_parquet_file_that_workers_cannot_reach_is_an_error(cluster):
    (data := Parquet(cluster.unshared / "a.parquet")).save([{"n": 1}])
    with pytest.raises(FileNotFoundError, match="Every machine"):
        read(data).take_all()


def test_read_does_not_unpickle_what_a_parquet_file_holds(tmp_path):
    pq.write_table(blocks_of([((1, 2),)], ["pair"], [])[0], tmp_path / "a.parquet")
    with pytest.raises(DataError, match="objects that Ray pickled"):
        read(Parquet(tmp_path / "a.parquet")).take_all()


@pytest.mark.parametrize("way", ["apply", "step"])
def test_workers_see_what_the_driver_has_assigned_on_a_module(monkeypatch, way):
    monkeypatch.setattr(support, "PATIENCE", 91)
    options = {"executor": "ray", "workers": 1} if way == "step" else {}
    with ids.map("id", "x", lambda n: support.PATIENCE, **options).output("x") as p:
        assert (list(p(0)) if options else rows_of(apply(p, numbers(1, 1)))) == [91]


def test_vectorized_steps_get_the_blocks_of_a_dataset():
    table = pa.table({"id": pa.array(range(2000), pa.int32())})
    sized = ids.map("id", "kind", lambda x: [x.dtype.name] * len(x), vectorized=True)
    p = sized.filter("id", "id", "id", lambda x: x % 3 == 0, vectorized=True).output("id", "kind")
    assert [tuple(row.values()) for row in apply(p, ray.data.from_arrow(table)).take_all()] == list(p.stream(table))
