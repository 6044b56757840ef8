import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
#: What each one's text promises, as a last cell for it.
CHECKS = {
    "1-verbs": """
assert long_words(*rivers).to_list() == [["rivers", "river", 5], ["rivers", "starts", 6], ["rivers", "stone", 5]]
assert list(per_second(readings)) == [(0, 20.5), (1000, 22), (3000, 18.5)]
assert [tuple(map(str, row)) for row in sorted_out("", "Oslo 463 km")] == [
    ("Oslo", "EMPTY", "O"), ("463", "463", "EMPTY")
]
assert list(counts.stream(["a.", "a b."])) == [1, 2]
""",
    "2-photo-search": """
assert matrix.shape == (12, 384)
for found, name in [(motorcycle, "motorcycle_left.png"), (cat, "chelsea.png")]:
    assert found[0][1] == name and found[0][3] > found[1][3] + 0.3, found
""",
    "3-speech-and-video": """
for rows in (transcript, scenes):
    assert [row[0] for row in rows] == [0, 4000, 8000]
    assert all(word in row[-1].lower() for word, row in zip(["cat", "coffee", "rocket"], rows)), rows
for name, (_, still, _) in zip(slides, scenes):
    assert np.abs(image.load(resize=224, crop=224)(files("skimage") / "data" / name) - still.astype(int)).mean() < 10
""",
    "4-scenarios": """
assert errors["seasonal"]["mean error"] < errors["trend"]["mean error"] / 2
assert seasonal.history[0].status == {"clean": "skipped", "predict": "ran", "score": "ran"}
assert set(again.status.values()) == {"skipped"}
""",
    # Which step is slowest depends on the machine's load, so only the saved run is held to that.
    "5-bottleneck": """
for report, workers in [(first, 1), (second, 32)]:
    assert (report["fetch"].workers, report["fetch"].calls, report["score"].calls) == (workers, 100, 100), report
    assert report["fetch"].seconds > 5.9 and report[report.bottleneck].seconds > 0, report
assert outputs[0] == outputs[1] == outputs[2] and len(outputs[0]) == len(pages)
""",
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def media(cells):
    """For each cell, the kinds of picture and sound in its output."""
    outputs = (json.dumps(cell.get("outputs", [])) for cell in cells)
    return [set(re.findall(r"<svg|<table|<img|<audio|image/png(?=\":)", output)) for output in outputs]


def test_every_notebook_has_checks():
    assert [path.stem for path in NOTEBOOKS] == list(CHECKS)


@each_notebook
def test_a_saved_notebook_is_small_has_its_pictures_and_tells_nothing_of_a_machine(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < 200_000
    assert any("<svg" in kinds for kinds in media(json.loads(text)["cells"]))
    assert not re.search(r'/(home|Users|root|tmp|work)/\w+/|site-packages|"stderr"|"traceback"', text)


def test_the_saved_profiles_give_the_advice_that_the_text_follows():
    cells = json.loads(NOTEBOOKS[-1].read_text(encoding="utf-8"))["cells"]
    shown = "".join(
        line for cell in cells for output in cell.get("outputs", []) for line in output["data"]["text/plain"]
    )
    verdicts = re.findall(r'Bottleneck: (\w+)\..*?Give it (workers|executor="process")', shown)
    assert verdicts == [("fetch", "workers"), ("score", 'executor="process"')]


@pytest.mark.heavy
@pytest.mark.timeout(600)
@each_notebook
def test_a_notebook_runs_in_an_empty_folder_and_does_what_it_says(path, tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    saved = media(notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS[path.stem]))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert media(notebook.cells[:-1]) == saved
