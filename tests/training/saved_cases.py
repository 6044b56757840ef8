"""The datasets whose states are in the JSON files here. Users hold such states, so no case or state ever changes."""

from flowline import STREAM, mix, pipe


class Unindexed:
    def __iter__(self):
        return iter(range(60))


def pair(n):
    return n, n + 1000


def draw(n, rng):
    return [n, int(rng.bit_generator.random_raw() % 100)]  # NumPy keeps a bit generator's stream as it is.


def is_odd(n):
    return n % 2


def cases():
    rows = pipe.input("n")
    plain, long = rows.output("n"), rows.time_window("n", "long", "n", 8, 2, sum, unit="s")
    chains = {
        "children": rows.flat_map("n", "n", pair),
        "a filter": rows.filter("n", "n", "n", is_odd),
        "windows of windows": rows.window("n", "n", 3, 2, sum).window("n", "n", 2, 2, sum),
        "windows with gaps": rows.window("n", "n", 1, 3, sum),
        "windows over children": rows.flat_map("n", "n", pair).window("n", "n", 5, 3, sum, per=STREAM),
        "a buffer": rows.flat_map("n", "n", pair).shuffle("n", "n", 4),
        "draws": rows.flat_map("n", "n", pair).map("n", "n", draw, random=True),
        "keys": rows.map("n", "k", is_odd).window("n", "n", 2, 2, sum, key="k").map("n", "n", draw, random=True),
    }
    found = {name: chain.output("n").dataset(range(60), shuffle=True, seed=3) for name, chain in chains.items()}
    paired = long.concat(rows.time_window("n", "short", "n", 2, 2, sum, unit="s")).map(("long", "short"), "n", max)
    datasets = [chains[name].output("n").dataset(range(40), shuffle=True) for name in ("a buffer", "children")]
    return found | {
        "a total": rows.reduce("n", "all", sum).map(("n", "all"), "n", divmod).output("n").dataset(range(60)),
        "time windows": long.output("long").dataset(range(60)),
        "paired time windows": paired.output("n").dataset(range(60)),
        "a short order": plain.dataset(range(60_000), shuffle=True),
        "a long order": plain.dataset(range(70_000), shuffle=True),
        "a huge order": plain.dataset(range(10**12), shuffle=True),
        "a padded shard": plain.dataset(range(41), shuffle=True, shard=(2, 3), uneven="pad"),
        "laps": plain.dataset(range(8), shuffle=True, shard=(1, 2), steps_per_epoch=30),
        "a mix": plain.dataset(mix([range(50), range(100, 120)], [2, 1], seed=4), shuffle=True),
        "a mix of streams": plain.dataset(mix([Unindexed(), range(100, 120)], [2, 1], seed=4)),
        "a shard of a mix of datasets": plain.dataset(mix(datasets, [3, 1], seed=2), shard=(1, 3)),
        "a nested mix": plain.dataset(mix([mix([range(40), range(50, 90)]), mix([Unindexed(), [-1]]), [-2]], seed=1)),
    }


def revised_cases():
    """Those whose epochs differ between revisions 0 and 1. Their states are in states-revision-0.json."""
    rows = pipe.input("n")
    buffer, draws = rows.shuffle("n", "n", 4).output("n"), rows.map("n", "n", draw, random=True).output("n")
    return {
        "a buffer on a later shard": buffer.dataset(range(60), shard=(2, 3)),
        "the first rows": draws.dataset(range(60), steps_per_epoch=14),
        "a dataset of short epochs": rows.output("n").dataset(draws.dataset(range(60), steps_per_epoch=7)),
        "unshuffled laps": buffer.dataset(range(12), shard=(1, 2), steps_per_epoch=20),
    }
