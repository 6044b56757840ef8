"""Steps with threads, processes, coroutines and batches, beside the peers that do each best."""

from __future__ import annotations

from functools import partial

import daft
import grain
import pypeln
import streamable
import torch.utils.data
import torchdata.nodes
from absl import flags
from spdl.pipeline import PipelineBuilder

from benchmarks import worker_functions as work
from benchmarks.harness import race, target
from flowline import pipe

CORES = 2
AT_ONCE = 64


def step(func, **options):
    return pipe.input("n").map("n", "out", func, **options).output("out")


def equals(expected):
    def check(name, result):
        assert result == expected, f"{name} gave other rows"

    return check


def loader(func, count, batch_size, collate=work.as_it_is):
    dataset = work.Mapped(func, count)
    return torch.utils.data.DataLoader(
        dataset, batch_size, num_workers=CORES, persistent_workers=True, collate_fn=collate
    )


def grain_threads(func, count, threads, buffer):
    return grain.MapDataset.range(count).map(func).to_iter_dataset(grain.ReadOptions(threads, buffer))


def grain_processes(func, count, batch_size):
    rows = grain_threads(func, count, 0, 0).batch(batch_size)
    return rows.mp_prefetch(grain.MultiprocessingOptions(num_workers=CORES, per_worker_buffer_size=4))


def trivial():
    count = 200_000
    p = step(work.increment, workers=2)

    def with_torchdata(prebatch):
        source = torchdata.nodes.IterableWrapper(range(count))
        return list(
            torchdata.nodes.Loader(torchdata.nodes.ParallelMapper(source, work.increment, 2, prebatch=prebatch))
        )

    contenders = {
        "flowline": (lambda: list(p.stream(range(count))), count),
        "flowline, from a generator": (lambda: list(p.stream(n for n in range(count))), count),
        "torchdata, prebatch=64": (partial(with_torchdata, 64), count),
    }
    rates = race("a trivial function on two threads", "rows", contenders, equals(list(range(1, count + 1))))
    for ours in ("flowline", "flowline, from a generator"):
        target(f"{ours} / torchdata", rates[ours] / rates["torchdata, prebatch=64"], at_least=2)


def arrays():
    count = 4000
    singly, batched = (loader(work.make_array, count, size, torch.utils.data.default_collate) for size in (1, 16))
    kind = daft.DataType.tensor(daft.DataType.float32(), (3, 224, 224))
    in_daft = daft.func(work.make_array, return_dtype=kind, use_process=True)

    def with_daft():
        frame = daft.from_pydict({"n": list(range(count))}).into_batches(32).select(in_daft(daft.col("n")).alias("x"))
        parts = frame.to_arrow_iter(results_buffer_size=4)
        return [v for part in parts for v in part["x"].storage.flatten().to_numpy()[:: 3 * 224 * 224].tolist()]

    def check(name, firsts):
        assert sorted(map(int, firsts)) == list(range(count)), name

    with step(work.make_array, executor="process", workers=CORES) as p:
        contenders = {
            "flowline": (lambda: [x[0, 0, 0] for x in p.stream(range(count))], count),
            "DataLoader, singly": (lambda: [x[0, 0, 0, 0].item() for x in singly], count),
            "DataLoader, batches of 16": (lambda: [v for x in batched for v in x[:, 0, 0, 0].tolist()], count),
            "Grain, batches of 16": (
                lambda: [v for x in grain_processes(work.make_array, count, 16) for v in x[:, 0, 0, 0].tolist()],
                count,
            ),
            "Daft": (with_daft, count),
        }
        rates = race("600 KB arrays back from two processes", "arrays", contenders, check, rounds=3)
    target("flowline / the best peer, arrays", rates.pop("flowline") / max(rates.values()), at_least=4)


def python_work():
    count = 2000
    batches = loader(work.spin, count, 16)
    with step(work.spin, executor="process") as p:
        contenders = {
            "serial": (lambda: list(map(work.spin, range(count))), count),
            "flowline": (lambda: list(p.stream(range(count))), count),
            "DataLoader, batches of 16": (lambda: [n for batch in batches for n in batch], count),
        }
        expected = [n + work.spin(0) for n in range(count)]
        rates = race("1 ms of Python a row, two processes", "rows", contenders, equals(expected))
    target("flowline / serial", rates["flowline"] / rates["serial"], at_least=1.8)
    target("flowline / DataLoader", rates["flowline"] / rates["DataLoader, batches of 16"], at_least=1)


def waits(slow_every):
    count = 12_800
    blocking, awaited = partial(work.wait, slow_every=slow_every), partial(work.wait_async, slow_every=slow_every)
    threads, coroutines = step(blocking, workers=AT_ONCE), step(awaited, workers=AT_ONCE)
    few = count // 16 if slow_every else count // 4  # For the peers that would take a long time.

    def with_spdl():
        builder = PipelineBuilder().add_source(range(few)).pipe(blocking, concurrency=AT_ONCE, output_order="input")
        pipeline = builder.add_sink(AT_ONCE).build(num_threads=AT_ONCE)
        with pipeline.auto_stop():
            return list(pipeline)

    def check(name, rows):
        assert rows == list(range(contenders[name][1])), name

    contenders = {
        "flowline, threads": (lambda: list(threads.stream(range(count))), count),
        "flowline, async": (lambda: list(coroutines.stream(range(count))), count),
        "Grain, a buffer of 4,096": (lambda: list(grain_threads(blocking, count, AT_ONCE, 4096)), count),
        "pypeln, unbounded": (
            lambda: list(pypeln.thread.ordered(pypeln.thread.map(blocking, range(count), AT_ONCE))),
            count,
        ),
        "streamable": (lambda: list(streamable.stream(range(few)).map(blocking, concurrency=AT_ONCE)), few),
        "SPDL": (with_spdl, few),
    }
    ideal = AT_ONCE * count / sum(work.delay(n, slow_every) for n in range(count))
    title = f"5 ms waits, 64 at once, in order{', 1% of them 200 ms' * bool(slow_every)} (ideal: {ideal:,.0f} rows/s)"
    with coroutines:
        rates = race(title, "rows", contenders, check, rounds=3)
    ours = {name: rates.pop(name) for name in ("flowline, threads", "flowline, async")}
    for name, rate in ours.items():
        if slow_every:
            target(f"{name} / the best peer, slow rows", rate / max(rates.values()), at_least=1)
        else:
            target(f"{name} / the ideal", rate / ideal, at_least=0.9)


def batches():
    count = 500_000
    p = step(work.increment_all, batch_size=256)

    def loop(rows):
        batch = []
        for n in rows:
            batch.append(n)
            if len(batch) == 256:
                yield from work.increment_all(batch)
                batch = []
        yield from work.increment_all(batch)

    contenders = {
        "hand-written loop": (lambda: list(loop(range(count))), count),
        "flowline": (lambda: list(p.stream(range(count))), count),
    }
    rates = race("batch_size=256 with a trivial function", "rows", contenders, equals(list(range(1, count + 1))))
    target("flowline / loop, batches", rates["flowline"] / rates["hand-written loop"], at_least=0.5)


def main():
    flags.FLAGS.mark_as_parsed()  # Grain's processes read absl's flags.
    trivial()
    batches()
    waits(slow_every=0)
    waits(slow_every=100)
    python_work()
    arrays()
