"""`cache=` on actors and in Ray Data's tasks."""

from pathlib import Path

import ray

from flowline import pipe
from flowline.ray import apply


def reading(folder, **options):
    log = str(folder / "calls.log")

    def read(path):
        with open(log, "a") as file:
            file.write("+")
        return Path(path).read_text()

    return pipe.input("path").map("path", "text", read, cache=folder / "cache", **options).output("text")


def check(folder, run):
    paths = [str(folder / f"{name}.txt") for name in "abc"]
    for path in paths:
        Path(path).write_text("old")
    assert run(paths) == run(paths) == ["old"] * 3
    Path(paths[1]).write_text("new")
    assert run(paths) == ["old", "new", "old"]
    assert (folder / "calls.log").read_text() == "++++"


def test_actors_compute_only_the_rows_that_changed(tmp_path):
    with reading(tmp_path, executor="ray", workers=1) as p:
        check(tmp_path, lambda paths: list(p.stream(paths)))


def test_tasks_compute_only_the_rows_that_changed(tmp_path):
    def run(paths):
        rows = ray.data.from_items([{"path": path} for path in paths], override_num_blocks=1)
        return [row["text"] for row in apply(reading(tmp_path), rows).take_all()]

    check(tmp_path, run)
