"""`run(..., executor="ray")`."""

import re

from flowline import node, pipe, run
from flowline.io import CSV, JSON, SQL, Value
from flowline.ray import apply, read
from tests.ray.cluster import ROOT
from tests.ray.on_cluster.support import PATIENCE, node_name
from tests.workers.support import eventually


def test_independent_nodes_run_at_once_on_the_cluster_and_can_be_skipped(tmp_path):
    left, right, both = JSON(tmp_path / "left.json"), Value(), JSON(tmp_path / "out" / "both.json")
    folder = str(tmp_path)

    def meet(own, other):
        open(f"{folder}/{own}", "w").close()
        assert eventually((tmp_path / other).exists, PATIENCE)
        return own, node_name() in "ab"

    @node(outputs=left)
    def first():
        return meet("first", "second")

    @node(outputs=right)
    def second():
        return meet("second", "first")

    @node(inputs=[left, right], outputs=both, skippable=True)
    def joined(left, right):
        return [left, right]

    result = run(first, second, joined, executor="ray", workers=2, root=tmp_path / "root")
    assert set(result.status.values()) == {"ran"} and both.load() == [["first", True], ["second", True]]
    assert run(first, second, joined, executor="ray", workers=2, root=tmp_path / "root").status["joined"] == "skipped"
    assert not list(tmp_path.glob(".flowline-*"))


def test_files_that_the_workers_do_not_share_are_loaded_and_saved_by_the_driver(cluster, tmp_path):
    source = CSV(cluster.unshared / "source.csv")
    source.save([{"n": 1, "m": None}, {"n": 2, "m": 0.5}])
    outputs = [
        CSV(cluster.unshared / "new" / "out.csv", exposed_type="records"),
        SQL(cluster.unshared / "out.db", table="out", exposed_type="records"),
        CSV(tmp_path / "shared.csv", exposed_type="records"),
    ]

    @node(inputs=source.rows(), outputs=outputs)
    def doubled(rows):
        assert node_name() in "ab" and next(iter(rows)) == {"n": 1, "m": None}
        p = pipe.input("n").map("n", "n", lambda n: 2 * n).output("n")
        return [p.stream(rows) for _ in range(3)]

    run(doubled, executor="ray")
    assert [output.load() for output in outputs] == [[{"n": 2}, {"n": 4}]] * 3


def test_a_node_whose_dataset_skips_rows_is_partial(tmp_path):
    source = CSV(tmp_path / "source.csv")
    source.save([{"n": 0}, {"n": 2}])

    @node(inputs=source.rows(), outputs=Value())
    def divided(rows):
        return apply(pipe.input("n").map("n", "x", lambda n: 6 // n, on_error="skip").output("x"), read(rows)).count()

    assert run(divided).status == {"divided": "partial"}


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "ray.md").read_text(), re.DOTALL)
    assert len(examples) > 3
    exec("\n".join(example for example in examples if "ray.init(" not in example), {"__name__": "manual"})
