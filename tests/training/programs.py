"""Random pipelines whose every row is a digest of its inputs and its random draws, so that any slip shows."""

import random
import zlib
from functools import partial

from flowline import EMPTY, STREAM, pipe

KINDS = ["map", "batch", "expand", "expand", "pair", "filter", "skip", "if", "inner", "share"] * 2
KINDS += ["window"] * 4 + ["shuffle"] * 3 + ["time"] * 4 + ["key", "all"] + ["paired time"] * 3


def digest(*values):
    return zlib.crc32(repr(values).encode())


def draw(*values, rng):
    return digest(values, int(rng.integers(1 << 30)))


def draw_batch(values, rng):
    return [draw(value, rng=each) for value, each in zip(values, rng, strict=True)]


def children(value, rng):
    return [digest(value, n) for n in range(rng.integers(4))]


def fails_sometimes(value):
    if value % 5 == 0:
        raise KeyError(value)
    return digest(value)


def both(values, stamps, rng):
    return draw(values, rng=rng), stamps[0]


def keeps(name, value):
    return digest(value, name) % 3


def paired_time_windows(chain, choose, how):
    sides, step = [], choose.randint(1, 3)
    a, b = (f"side{choose.getrandbits(32)}" for _ in range(2))
    for name in (a, b):
        side = chain.flat_map("v", "v", children, random=True) if choose.random() < 0.3 else chain
        side = side.filter("v", "v", "v", partial(keeps, name))
        late = {"lateness": choose.choice([0, 0, 1, 3]), "on_late": "skip", "unit": "s", "per": STREAM}
        columns = (("v", "t"), (name, name + "t"))
        sides.append(side.time_window(*columns, "t", choose.randint(1, 5), step, both, random=True, **late, **how))
    joined = sides[0].concat(sides[1]).map((a, b), "v", draw, random=True, on_empty="pass")
    return joined.map((a + "t", b + "t"), "t", lambda a, b: b if a is EMPTY else a, on_empty="pass")


def build(seed, workers=1, executor="thread"):
    """A pipeline over rows (v, t) whose stamps t roughly rise. `workers` changes nothing else."""
    choose = random.Random(seed)
    chain, is_stamped = pipe.input("v", "t"), True
    for _ in range(choose.randint(1, 5)):
        how = {"workers": workers, "executor": executor} if choose.random() < 0.5 and workers > 1 else {}
        kind = choose.choice(KINDS)
        size, step = choose.randint(1, 5), choose.randint(1, 4)
        if kind == "map":
            chain = chain.map("v", "v", draw, random=True, **how)
        elif kind == "batch":
            chain = chain.map("v", "v", draw_batch, random=True, batch_size=size, **how)
        elif kind == "expand":
            chain = chain.flat_map("v", "v", children, random=True, **how)
        elif kind == "pair":
            chain = chain.flat_map("v", "a", children, random=True).flat_map("v", "b", children, random=True, **how)
            chain = chain.map(("a", "b"), "v", draw, random=True, on_empty="pass")
        elif kind == "filter":
            chain = chain.filter("v", "v", "v", lambda v, rng: rng.random() < 0.7, random=True, **how)
        elif kind == "skip":
            chain = chain.map("v", "v", fails_sometimes, on_error="skip", **how)
        elif kind == "if":
            chain = chain.filter("v", "v", "v", lambda v: v % 2).map("v", "v", draw, random=True, **how).concat(chain)
        elif kind == "inner":
            chain = chain.map("v", "v", pipe.input("x").map("x", "x", draw, random=True).output("x"), **how)
        elif kind == "share":
            chain = chain.flat_map("v", "part", children, random=True).window_all(
                "part", "sum", draw, per="v", random=True
            )
            chain = chain.map(("part", "sum"), "v", draw, random=True, **how)
        elif kind == "window":
            per = choose.choice([STREAM, STREAM, None])
            chain = chain.window(
                ("v", "t"), ("v", "t"), size, step, both, per=per, partial=size < 4, random=True, **how
            )
        elif kind == "shuffle":
            chain, is_stamped = chain.shuffle(("v", "t"), ("v", "t"), size), False
        elif kind == "time":
            late = {"lateness": choose.choice([0, 0, 1, 3]), "on_late": "skip", "unit": "s", "per": STREAM}
            chain = chain.time_window(("v", "t"), ("v", "t"), "t", size, step, both, random=True, **late, **how)
        elif kind == "paired time":
            chain = paired_time_windows(chain, choose, how)
        elif kind == "key":
            chain = chain.map("v", "k", lambda v: v % 3)
            chain = chain.window(("v", "t"), ("v", "t"), size, step, both, key="k", per=STREAM, random=True, **how)
        elif is_stamped:
            chain = chain.window_all("v", "all", draw, per=STREAM, random=True).map(("v", "all"), "v", digest)
    return chain.output("v", "t")


def source(seed, length=24):
    choose = random.Random(seed)
    return [(n, n // 2 - 2 + choose.choice([0, 0, 0, 1, -1, -3])) for n in range(length)]
