"""Whatever changes, a cached run gives the rows of an uncached one."""

import ctypes
import functools
import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import flowline
from flowline import Operator, node, run
from flowline.io import JSON, Text
from flowline_ops import image
from tests.cache.support import calls, note
from tests.cache.test_steps import mapping


def write(**files):
    Path("data").mkdir(exist_ok=True)
    for name, text in files.items():
        Path("data", f"{name}.txt").write_text(text)


def by_path(name):
    note(name)
    return Path(name).read_text()


def by_stem(name):
    note(name)
    return Path("data", f"{name}.txt").read_text()


@pytest.mark.parametrize("options", [{}, {"workers": 3}, {"executor": "process", "workers": 1}], ids=str)
@pytest.mark.parametrize(("func", "pattern"), [(by_path, "data/{}.txt"), (by_stem, "{}")])
def test_a_changed_file_is_a_miss_for_its_row_alone(func, pattern, options):
    write(a="1", b="2", c="3")
    rows = [*map(pattern.format, "abc")]
    with mapping(func, **options) as p:
        assert list(p.stream(rows)) == ["1", "2", "3"]
        assert calls() == rows
        before = os.stat("data/a.txt")
        write(a="9", b="2")
        os.utime("data/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert list(p.stream(rows)) == ["9", "2", "3"]
        assert calls() == rows[:1]


def test_the_files_of_another_steps_workers_do_not_count():
    write(**{f"f{n}": str(n) for n in range(40)})
    loaded = flowline.pipe.input("x").map("x", "text", lambda name: Path(name).read_text(), workers=3)
    p = loaded.map("text", "y", lambda text: note(text), cache=True, workers=3).output("y")
    rows = [f"data/f{n}.txt" for n in range(40)]
    assert len(list(p.stream(rows))) == len(calls()) == 40
    write(f20="new")
    assert list(p.stream(rows))
    assert calls() == ["new"]


def test_a_changed_photo_is_decoded_again():
    p = mapping(image.load(resize=8))
    for colour, cached in (("red", 0), (None, 1), ("blue", 0)):
        if colour:
            Image.new("RGB", (32, 32), colour).save("photo.png")
        (pixels,) = stream = p.stream(["photo.png"])
        assert np.array_equal(pixels, image.load(resize=8)("photo.png"))
        assert stream.stats()["step"]["cached"] == cached


def test_a_file_that_is_read_once_and_kept_counts_for_later_rows():
    def build():
        @functools.cache
        def table(name):
            return Path("data", f"{name}.txt").read_text()

        return mapping(lambda row: table("words") + table(row[0]) + row[1])

    rows = [("fr", "1"), ("fr", "2")]
    for files, start in (({"words": "a", "fr": "b"}, "ab"), ({"words": "c"}, "cb"), ({"fr": "d"}, "cd")):
        write(**files)
        assert list(build().stream(rows)) == [f"{start}1", f"{start}2"]
        assert list(build().stream(rows[::-1])) == [f"{start}2", f"{start}1"]


def test_what_a_memo_gives_is_not_stored_for_the_changed_file():
    def build():
        read = functools.cache(lambda name: Path(name).read_text())
        return mapping(lambda name: read(name))

    write(a="old")
    assert (p := build())("data/a.txt").get() == ["old"]
    write(a="new")
    with pytest.warns(RuntimeWarning, match="changed"):
        assert p("data/a.txt").get() == ["old"]
    assert build()("data/a.txt").get() == ["new"]


def test_a_slow_call_is_not_stored_for_a_shared_file_that_changed_under_it():
    has_read, is_done = threading.Event(), threading.Event()

    def ask(row):
        prompt = Path("data/prompt.txt").read_text()
        has_read.set()
        assert row == "quick" or is_done.wait(30)
        return prompt

    write(prompt="old")
    p = mapping(ask, flowline.Cache(version=1))
    with ThreadPoolExecutor(1) as pool, pytest.warns(RuntimeWarning, match="changed during the call"):
        slow = pool.submit(p, "slow")
        assert has_read.wait(30)
        write(prompt="newer")
        assert p("quick").get() == ["newer"]
        is_done.set()
        assert slow.result().get() == ["old"]
    assert p("slow").get() == ["newer"]


class Weighted(Operator):
    def setup(self):
        self.weights = Path("data", "weights.txt").read_text()

    def __call__(self, x):
        return self.weights + x


@pytest.mark.parametrize("options", [{}, {"executor": "process", "workers": 1}], ids=str)
def test_what_setup_read_counts(options):
    for weights in "ab":
        write(weights=weights)
        with mapping(Weighted(), **options) as p:
            assert list(p.stream([*"xy"])) == [f"{weights}x", f"{weights}y"]


def test_the_environment_and_the_working_directory_count(monkeypatch, tmp_path):
    p = mapping(lambda name: os.environ["PREFIX"] + Path(name).read_text(), tmp_path / "cache")
    for prefix, folder in ("1a", "1b", "1a", "2a"):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setenv("PREFIX", prefix)
        if not Path("name").exists():
            Path("name").write_text(folder)
        assert p("name").get() == [prefix + folder]


def test_a_file_of_a_batch_counts():
    p = mapping(lambda names: [*map(by_stem, names)], batch_size=2)
    for text in "12":
        write(a=text, b="b", c="c")
        calls()
        assert list(p.stream([*"abc"])) == [text, "b", "c"]
    assert calls() == ["a", "b"]


def test_a_result_that_names_a_file_it_made_needs_that_file():
    def save(x):
        Path(f"out-{x}.txt").write_text("made")
        return f"out-{x}.txt"

    for _ in range(2):
        Path(mapping(save)(1).get()[0]).unlink()


def test_a_steps_own_state_is_no_change_but_a_setting_is():
    seen, by = [], 2

    def scale(x):
        seen.append(x)
        return x * by

    p = mapping(scale)
    assert list(p.stream([1, 2])) == list(p.stream([1, 2])) == [2, 4]
    assert seen == [1, 2]
    stream = iter(p.stream([1, 2, 3]))
    assert next(stream) == 2
    by = 3
    with pytest.warns(RuntimeWarning, match="during the run"):
        assert list(stream) == [6, 9]
    assert list(p.stream([1, 2, 3])) == [3, 6, 9]
    by = 2
    assert list(p.stream([1, 2, 3])) == [2, 4, 6]


@pytest.mark.parametrize("change", ["item", "new item", "attribute", "list"])
def test_a_setting_changed_in_place_during_a_run_spoils_no_entry(change):
    def build():
        config = {"a": 1, "more": SimpleNamespace(b=1, c=[1])}
        return config, mapping(lambda x: x * config["a"] * config.get("z", 1) * config["more"].b * config["more"].c[0])

    config, p = build()
    stream = iter(p.stream([1, 2]))
    assert next(stream) == 1
    places = {"item": (config, "a"), "new item": (config, "z"), "attribute": (vars(config["more"]), "b")}
    container, key = places.get(change, (config["more"].c, 0))
    container[key] = 5
    with pytest.warns(RuntimeWarning, match="during the run"):
        assert list(stream) == [10]
    assert list(p.stream([1, 2])) == [5, 10]
    assert list(build()[1].stream([1, 2])) == [1, 2]


def test_a_call_that_starts_a_program_is_stored_only_under_a_version():
    def echo(x):
        note(x)
        return subprocess.run(["echo", x], capture_output=True, check=True).stdout

    with pytest.warns(RuntimeWarning, match="version="):
        assert list(mapping(echo).stream([*"aa"])) == [b"a\n"] * 2
    assert calls() == ["a", "a"]
    assert list(mapping(echo, flowline.Cache(version=1)).stream([*"aa"])) == [b"a\n"] * 2
    assert calls() == ["a"]


def test_a_job_learns_what_a_hit_would_have_read():
    write(a="1")
    assert mapping(by_stem)("a").get() == ["1"]

    @node(outputs=JSON("out.json"), skippable=True)
    def collect():
        return list(mapping(by_stem).stream([*"a"]))

    run(collect)
    assert calls() == ["a"]
    write(a="2")
    run(collect)
    assert json.loads(Path("out.json").read_text()) == ["2"]


SCRIPT = """
import json, os, sys
from flowline import Operator, pipe
import helper

class Step(Operator):
    thread_safe = True
    def __init__(self, suffix):
        self.suffix = suffix
    def setup(self):
        self.weights = open("data/weights.txt").read()
    def __call__(self, name):
        if name == KILL_AT:
            os.kill(os.getpid(), 9)
        return helper.join(self.weights, open(name).read(), self.suffix)

if __name__ == "__main__":
    suffix, rows, options = json.loads(sys.argv[1])
    stream = pipe.input("x").map("x", "y", Step(suffix), cache=True, **options).output("x", "y").stream(rows)
    print(json.dumps([dict(stream), stream.stats()["Step"]["cached"]]))
"""


@pytest.mark.heavy
def test_random_edits_and_kills_never_give_a_stale_row():
    rng = random.Random(0)
    # The row at which it dies is in a library's variable, where the cache does not look.
    Path("script.py").write_text(SCRIPT.replace("KILL_AT", "sys.orig_argv[-1]"))
    files, suffix, separator = dict.fromkeys(["weights", *"abcdefgh"], "0"), "s", "-"
    write(**files)
    environment = os.environ | {"PYTHONPATH": str(Path(flowline.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    hits = kills = 0
    for change in rng.sample(["code", "setting", "weights", "file", "file", "tear", "kill", "none"] * 2, 16):
        if change == "code":
            separator = "+" if separator == "-" else "-"
        elif change == "setting":
            suffix = "t" if suffix == "s" else "s"
        elif change in ("weights", "file"):
            name = "weights" if change == "weights" else rng.choice("abcdefgh")
            files[name] = "1" if files[name] == "0" else "0"
            write(**{name: files[name]})
        elif change == "tear":
            for file in sorted(Path(".flowline").rglob("*.*")):
                os.truncate(file, max(file.stat().st_size - rng.randrange(30), 0))
        Path("helper.py").write_text(f"def join(*parts):\n    return {separator!r}.join(parts)\n")
        names = rng.sample("abcdefgh", 6)
        rows, options = [f"data/{name}.txt" for name in names], {"workers": rng.choice([1, 3])}
        arguments = [json.dumps([suffix, [*rows, "die"] if change == "kill" else rows, options]), "die"]
        done = subprocess.run([sys.executable, "script.py", *arguments], capture_output=True, env=environment)
        if change == "kill":
            assert done.returncode == -signal.SIGKILL, done.stderr
            kills += 1
            continue
        assert (done.returncode, done.stderr) == (0, b"")
        found, cached = json.loads(done.stdout)
        assert found == {f"data/{n}.txt": separator.join([files["weights"], files[n], suffix]) for n in names}
        hits += cached
    assert (hits > 15, kills) == (True, 2)


@pytest.mark.parametrize("size", [2, 100_000])
@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.heavy)])
def test_weights_changed_in_place_during_a_run_spoil_no_entry(library, size):
    model = SimpleNamespace(layers=[pytest.importorskip(library).ones(size)])
    p = mapping(lambda x: float(model.layers[0][1] * x))
    stream = p.stream([1, 2])
    assert next(stream) == 1
    model.layers[0][:] = 5
    with pytest.warns(RuntimeWarning, match="settings was changed"):
        assert list(stream) == [10]
    assert list(p.stream([1, 2])) == [5, 10]
    model.layers[0][:] = 1
    assert list(p.stream([1, 2])) == [1, 2]


@pytest.mark.parametrize("words", [{"a"}, dict.fromkeys(map(str, range(999)))], ids=type)
def test_a_set_or_a_large_dict_that_grows_during_a_run_spoils_no_entry(words):
    p = mapping(lambda word: word in words)
    stream = p.stream([*"xy"])
    assert next(stream) is False
    words.update({"x": None, "y": None})
    with pytest.warns(RuntimeWarning, match="settings was changed"):
        assert list(stream) == [True]
    assert list(p.stream([*"xy"])) == [True, True]


@pytest.mark.parametrize("has_lru_cache", [True, False])
def test_a_memo_of_a_file_that_another_row_named_counts(has_lru_cache):
    def translated():
        memo, load = {}, functools.cache(by_stem)

        def with_dict(locale):
            if locale[:2] not in memo:
                memo[locale[:2]] = by_stem(locale[:2])
            return memo[locale[:2]]

        return mapping((lambda locale: load(locale[:2])) if has_lru_cache else with_dict)

    write(en="1")
    assert list(translated().stream(["en", "en-US"])) == ["1", "1"]
    write(en="2")
    assert list(translated().stream(["en-US", "en"])) == ["2", "2"]
    calls()
    assert list(translated().stream(["en-US", "en"])) == ["2", "2"]
    assert not calls()


def test_without_a_memo_a_row_that_reads_nothing_shares_no_files():
    write(a="1", b="2")
    p = mapping(lambda name: name and by_stem(name))
    assert list(p.stream(["a", "", "b"])) == ["1", "", "2"]
    calls()
    write(a="3")
    assert list(p.stream(["a", "", "b"])) == ["3", "", "2"]
    assert calls() == ["a"]


@pytest.mark.heavy
def test_training_the_model_that_setup_made_spoils_no_entry():
    import torch

    class Scale(Operator):
        def setup(self):
            self.model = torch.nn.Linear(1, 1, bias=False)
            torch.nn.init.ones_(self.model.weight)

        def __call__(self, x):
            return self.model(torch.tensor([float(x)])).item()

    with mapping(scale := Scale()) as p:
        assert list(p.stream([1])) == [1]
        scale.model(torch.ones(1)).backward()
        torch.optim.SGD(scale.model.parameters(), lr=2).step()
        with pytest.warns(RuntimeWarning, match="changed since its setup"):
            assert list(p.stream([1, 2])) == [-1, -2]
    with mapping(Scale()) as p:
        assert list(p.stream([1, 2])) == [1, 2]


def natively(path):
    """Read through the C library, of which Python sees nothing."""
    with os.fdopen(ctypes.CDLL(None).open(path.encode(), os.O_RDONLY)) as file:
        return file.read()


def natively_by_stem(name):
    note(name)
    return natively(f"data/{name}.txt")


def natively_by_folder(folder):
    note(folder)
    return natively(f"{folder}/0")


def natively_by_rule(name):
    note(name)
    return natively(f"data/{name.lower()}.txt")


@pytest.mark.parametrize("options", [{}, {"workers": 2}], ids=str)
@pytest.mark.parametrize(
    ("func", "rows", "files", "called_again"),
    [
        (natively_by_stem, "xy", "data/{}.txt", ["x"]),
        (natively_by_folder, "xy", "{}/0", ["x"]),
        (natively_by_rule, "XY", "data/{}.txt", ["X", "Y"]),
    ],
)
def test_a_file_that_native_code_opens_under_a_name_made_on_the_spot_counts(func, rows, files, called_again, options):
    Text(files.format("x")).save("1")
    Text(files.format("y")).save("2")
    with mapping(func, **options) as p:
        assert (list(p.stream([*rows])), list(p.stream([*rows])), calls()) == (["1", "2"], ["1", "2"], list(rows))
        Text(files.format("x")).save("10")
        assert (list(p.stream([*rows])), calls()) == (["10", "2"], called_again)


@pytest.mark.heavy
def test_a_mode_of_torch_that_is_set_outside_the_step_counts():
    import torch

    def dtype_of_product(n):
        return str((torch.ones(n, n) @ torch.ones(n, n)).dtype)

    task = node(lambda: dtype_of_product(2), outputs=JSON("dtype.json"), skippable=True)
    with mapping(dtype_of_product) as p:
        for is_on, expected in (False, "torch.float32"), (True, "torch.bfloat16"), (False, "torch.float32"):
            with torch.autocast("cpu", enabled=is_on):
                assert (list(p.stream([2])), run(task)[JSON("dtype.json")]) == ([expected], expected)


@pytest.mark.parametrize("make", [lambda: dict.fromkeys(range(9999), 0), lambda: [0] * 9999, lambda: np.zeros(9999)])
def test_one_item_of_a_large_setting_that_is_replaced_during_a_run_spoils_no_entry(make):
    table = make()
    p = mapping(lambda key: int(table[key]))
    stream = p.stream([1, 2])
    assert next(stream) == 0
    table[1] = table[2] = 5
    with pytest.warns(RuntimeWarning, match="settings was changed"):
        assert list(stream) == [5]
    assert list(p.stream([1, 2])) == [5, 5]
    table[1] = table[2] = 0
    assert list(p.stream([1, 2])) == [0, 0]
