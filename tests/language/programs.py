"""Random pipelines, as source text, and the small functions that they call."""

import random
import re
import zlib
from datetime import datetime, timedelta, timezone

import numpy as np

from tests.language import model

#: For each kind of stamp: the `unit=` that it needs, and how to make one from milliseconds.
CLOCKS = {
    "ms": (None, int),
    "int64": ("ms", np.int64),
    "ns": ("ns", lambda ms: ms * 10**6 + 1_700_000_000 * 10**9),
    "float": ("s", lambda ms: ms / 1000),
    "int or float": ("s", lambda ms: ms / 1000 if ms % 1000 else ms // 1000),
    "timedelta": (None, lambda ms: timedelta(milliseconds=ms)),
    "datetime": (None, lambda ms: datetime(1970, 1, 1) + timedelta(milliseconds=ms)),
    "zoned": (None, lambda ms: datetime(2024, 5, 6, tzinfo=timezone(timedelta(hours=2))) + timedelta(milliseconds=ms)),
    "datetime64": (None, lambda ms: np.datetime64(ms, "ms")),
}
VERBS = ["map", "flat_map", "filter", "ticks", "window", "window_all", "reduce", "time_window"]
#: How often each style of program uses each verb.
STYLES = {
    "any": [4, 3, 4, 3, 3, 1, 1, 5],
    "siblings": [6, 6, 4, 1, 1, 1, 1, 0],
    "paired windows": [5, 1, 4, 1, 1, 1, 1, 3],
    "paired windows, then anything": [3, 4, 2, 2, 2, 2, 3, 3],
    "held rows": [6, 3, 2, 1, 1, 4, 4, 1],
    "concats": [6, 0.5, 6, 0, 0, 0.3, 0.3, 0],
}


def digest(step, values):
    return zlib.crc32(repr([step, *(float(v) if type(v) in (int, float) else v for v in values)]).encode()) % 9973


def functions(clock, calls):
    """Factories of pure functions. Each takes its step's number, and logs that step's calls."""
    stamp = CLOCKS[clock][1]

    def spread(value, width):
        return value if width == 1 else tuple(value + i for i in range(width))

    def logged(step, func):
        log = calls[step] = []

        def call(*args):
            log.append(None)  # Atomic, so parallel steps count right.
            return func(*args)

        return call

    def mix(step, width):
        return logged(step, lambda *row: spread(digest(step, row), width))

    def expand(step, width):
        return logged(step, lambda *row: (spread(digest(step + i, row), width) for i in range(digest(step, row) % 5)))

    def ticks(step, first, gaps):
        def stamped(*row):
            now = first
            for i in range(digest(step, row) % 9):
                value = digest(step + i + 1, row)
                now += gaps[value % len(gaps)]
                yield value, stamp(now), value % 3

        return logged(step, stamped)

    def keep(step):
        return logged(step, lambda *row: digest(step, row) % 3 > 0)

    def fold(step, width):
        return logged(step, lambda *lists: spread(digest(step, [digest(1, values) for values in lists]), width))

    def batched(func):
        def call(*columns):
            rows = [func(*row) for row in zip(*columns, strict=True)]
            return [*map(list, zip(*rows, strict=True))] if isinstance(rows[0], tuple) else rows

        return call

    return {"batched": batched, "mix": mix, "expand": expand, "ticks": ticks, "keep": keep, "fold": fold}


class Program:
    """A pipeline with the inputs a, b, t0 and k0. Columns named t... hold stamps, and k... keys."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self._style = list(STYLES)[seed % len(STYLES)]
        self.clock = rng.choice(["ms", "ms", *CLOCKS])
        moments = rng.choice([[0, 500, 1000, 4000, 4100], [-2500, -300, 0, 700, 3000], [1000, 200, 2500, 1900, 6000]])
        self.rows = [(3 + i, 10 * i, CLOCKS[self.clock][1](ms), i % 2) for i, ms in enumerate(moments)]
        self._is_strict = rng.random() < 0.25  # Whether steps may raise for a late or unpaired row.
        self._step = rng.choice([0.3, 1, 1, 2])
        self._lines, self._known, self._tips = [], [], set()
        self._scope = {"pipe": model.pipe, "STREAM": model.STREAM, **functions(self.clock, {})}
        self._add("pipe.input('a', 'b', 't0', 'k0')", [], ["a", "b", "t0", "k0"])
        self._grow()

    def source(self, options=""):
        """Text that leaves the pipeline in `p`. `options` goes on about half of the steps."""
        rng = random.Random(len(self._lines))
        tunable = (".map(", ".flat_map(", ".filter(", ".window(", ".time_window(")
        if "batch_size" in options:
            tunable = (".map(('", ".filter(")
        *steps, last = self._lines
        for index, line in enumerate(steps):
            if options and any(verb in line for verb in tunable) and rng.random() < 0.5:
                if "batch_size" in options:
                    line = re.sub(r"(mix|keep)\(.*?\)", r"batched(\g<0>)", line)
                steps[index] = f"{line[:-1]}, {options})"
        return "\n".join([*steps, last])

    def _grow(self):
        rng, many_concats = self._rng, self._style == "concats"
        for _ in range(rng.choice([1, 1, 1, 2]) if self._style.startswith("paired") else 0):
            self._paired_windows()
        for _ in range(rng.randint(6, 20) if many_concats else rng.randint(1, 9)):
            last = len(self._known) - 1
            if last > 1 and rng.random() < (0.35 if many_concats else 0.15):
                self._concat(rng.sample(range(last + 1), rng.randint(2, 3)))
                continue
            parent = last if rng.random() < (0.5 if many_concats else 0.8) else rng.randint(0, last)
            while True:  # A few refused steps stay, so that refusals are compared too.
                call, outs = self._call(self._known[parent])
                if self._accepts(f"c{parent}.{call}.output()"):
                    break
                if rng.random() < 0.02:
                    self._lines.append(f"p = c{parent}.{call}.output()")
                    return
            self._add(f"c{parent}.{call}", [parent], outs)
        if len(self._tips) > 1:
            self._concat(rng.sample(sorted(self._tips), len(self._tips)))
        for _ in range(6):
            last = f"c{len(self._known) - 1}.output{self._pick(self._known[-1], 4) if rng.random() < 0.98 else ()}"
            if self._accepts(last):
                break
        self._lines.append(f"p = {last}")

    def _paired_windows(self):
        """Time windows of one step, over one flat_map, separate ones or nested ones, and a step that pairs them."""
        rng, root, parents = self._rng, len(self._known) - 1, "ab"
        chained, scope = rng.random() < 0.4, rng.choice(["", "", ", per=STREAM"])
        if root or rng.random() < 0.25:  # Under rows of their own, or under an earlier pair.
            parents = [self._known[root][-1] if root else "v1"]
            root = root or self._expand(0, "a")
            scope = rng.choice([scope, f", per={parents[0]!r}", f", per={parents[0]!r}"])
        ends, source = [], None
        for _ in range(rng.choice([2, 2, 3])):
            at = len(self._known) - 1 if chained else source if source and rng.random() < 0.3 else root
            if at == root or (chained and rng.random() < 0.7):
                outer = rng.choice(parents)
                if rng.random() < 0.4:
                    at = self._expand(at, outer)
                    outer = f"v{at}"
                call, outs = self._ticks((outer,))
                source = at = self._add(f"c{at}.{call})", [at], outs)
            if rng.random() < 0.3:
                at = self._add(f"c{at}.filter((), (), 'v{source}', keep({len(self._known)}))", [at], [])
            call, outs = self._time_window((f"v{source}",), (f"v{len(self._known)}",), f"t{source}", self._step)
            ends.append(self._add(f"c{at}.{call}{scope})", [at], outs))
        if not chained:
            self._concat(ends)
        n, windows = len(self._known), tuple(f"v{end}" for end in ends)
        self._add(f"c{n - 1}.map({windows}, 'v{n}', mix({n}, 1), on_empty='pass')", [n - 1], [*windows, f"v{n}"])

    def _expand(self, at, column):
        n = len(self._known)
        return self._add(f"c{at}.flat_map({column!r}, 'v{n}', expand({n}, 1))", [at], [f"v{n}"])

    def _call(self, columns):
        """One verb with its arguments, and the columns that it writes."""
        rng, n = self._rng, len(self._known)
        verb = rng.choices(VERBS, STYLES[self._style])[0]
        ins, fresh = self._pick(columns, 3 if self._style == "held rows" else 2), (f"v{n}", f"w{n}", f"x{n}")
        if verb in ("flat_map", "ticks") and rng.random() < 0.5:
            ins = (rng.choice("ab"),)
        if verb in ("map", "flat_map") and rng.random() < 0.05:
            ins = ()
        outs = fresh[: rng.choices([0, 1, 2], [1, 12, 4])[0]]
        if rng.random() < (0.7 if self._style == "concats" else 0.2):
            outs = (rng.choice(["r", "r", rng.choice([name for name in columns if name[0] not in "tk"])]),)
        if verb in ("map", "flat_map"):
            call = f"{verb}({ins}, {outs}, {'mix' if verb == 'map' else 'expand'}({n}, {len(outs)})"
        elif verb == "ticks":
            call, outs = self._ticks(ins)
        elif verb == "filter":
            by, ins = rng.choice([ins, self._pick(columns, 2)]), ins if rng.random() < 0.9 else ()
            outs = rng.choice([ins, fresh[: len(ins)]])
            call = f"filter({ins}, {outs}, {by}, keep({n})"
        else:
            call, outs = self._gather(verb, ins, outs, columns)
        gaps = rng.choices(["", ", on_empty='skip'", ", on_empty='pass'"], [2 * self._is_strict, 4, 2])[0]
        return f"{call}{gaps})", outs

    def _ticks(self, ins):
        n, rng = len(self._known), self._rng
        gaps = (0, 100, 400, 600, 1000, 1500, 7000, *rng.choice([(), (), (-200, -500, -1400)]))
        outs = (f"v{n}", f"t{n}", f"k{n}")
        return f"flat_map({ins}, {outs}, ticks({n}, {rng.choice([0, 0, -3000])}, {gaps})", outs

    def _gather(self, verb, ins, outs, columns):
        rng, fold = self._rng, f"fold({len(self._known)}, {len(outs)})"
        if verb == "time_window":
            stamp = rng.choice([name for name in columns if name[0] == "t"][-2:])
            call, outs = self._time_window(ins, outs, stamp, rng.choice([self._step, self._step, 0.5]))
        elif verb == "window":
            partial = rng.choice(["", ", partial=False"])
            call = f"window({ins}, {outs}, {rng.randint(1, 4)}, {rng.randint(1, 3)}, {fold}{partial}"
        else:
            call = f"{verb}({ins}, {outs}, {fold}"
        call += rng.choice(["", "", ", per=STREAM", f", per={rng.choice(columns)!r}"])
        if rng.random() < 0.25:
            key = rng.choice([name for name in columns if name[0] == "k"][-2:])
            return f"{call}, key={key!r}", (key, *outs)
        return call, outs

    def _time_window(self, ins, outs, stamp, step):
        rng, n = self._rng, len(self._known)
        size = rng.choice([step, step, step, 0.2, 1, 2.5 * step])
        call = f"time_window({ins}, {outs}, {stamp!r}, {size}, {step}, fold({n}, {len(outs)}), name='s{n}'"
        call += f", unit={CLOCKS[self.clock][0]!r}, lateness={rng.choice([0, 0, 0, 0.25, 1, 60])}"
        call += ", on_late='skip'" * (not self._is_strict or rng.random() < 0.6)
        start = rng.choice([None, "ts", "ts", f"ts{n}"])
        return f"{call}, start={start!r}", (*outs, start) if start else outs

    def _pick(self, columns, most):
        rng = self._rng
        picks = (rng.choice(columns[-3:] if rng.random() < 0.7 else columns) for _ in range(rng.randint(1, most)))
        return tuple(dict.fromkeys(picks))

    def _concat(self, branches):
        first, *rest = branches
        self._add(f"c{first}.concat({', '.join(f'c{branch}' for branch in rest)})", branches, [])

    def _add(self, expression, parents, outs):
        n = len(self._known)
        self._lines.append(f"c{n} = {expression}")
        exec(self._lines[-1], self._scope)
        inherited = dict.fromkeys(name for parent in parents for name in self._known[parent] if name not in outs)
        self._known.append([*inherited, *outs])
        self._tips = self._tips - set(parents) | {n}
        return n

    def _accepts(self, expression):
        try:
            eval(expression, self._scope)
        except model.Refused:
            return False
        return True
