import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from flowline import pipe
from flowline_ops import DamagedFileError, archive, collate, image
from tests.archive.test_members import packed
from tests.image.helpers import encoded, noise, photo

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


@pytest.fixture
def pets(tmp_path):
    for number in range(10):
        path = tmp_path / "pets" / ("cat", "dog")[number // 5] / f"{number}.{'gif' if number == 3 else 'jpg'}"
        image.save()(noise(40 + number, 50, 3, seed=number), path)
    return tmp_path / "pets"


def batches(load, **options):
    return (
        pipe.input("path", "label")
        .map("path", "img", load, **options)
        .window(("img", "label"), ("x", "y"), 4, 4, collate.stack())
        .map("x", "x", image.normalize())
        .output("x", "y")
    )


def test_a_folder_with_a_gif_among_its_jpegs_becomes_batches_in_order(pets):
    rows, load = image.folder(pets), image.load(32, 28)
    xs, ys = zip(*batches(load).stream(rows), strict=True)
    assert [x.shape for x in xs] == [(4, 3, 28, 28), (4, 3, 28, 28), (2, 3, 28, 28)]
    assert np.concatenate(ys).tolist() == [0] * 5 + [1] * 5
    assert np.array_equal(np.concatenate(xs), [image.normalize()(load(path)) for path, _ in rows])


def test_one_cut_image_among_many_is_named_or_skipped_and_listed(pets):
    (cut := pets / "dog" / "6.jpg").write_bytes(cut.read_bytes()[:900])
    with pytest.raises(DamagedFileError, match=r"6\.jpg"):
        list(batches(image.load(32, 28)).stream(image.folder(pets)))
    stream = batches(image.load(32, 28), on_error="skip").stream(image.folder(pets))
    assert np.concatenate([y for _, y in stream]).tolist() == [0] * 5 + [1] * 4
    assert [failure.values["path"] for failure in stream.failures] == [str(cut)]


def test_shards_expand_into_frames_and_tiles():
    shard = packed("tar", [("a.png", encoded(noise(8, 16, 3), "PNG")), ("a.txt", b"label")])
    p = (
        pipe.input("shard")
        .flat_map("shard", ("name", "data"), archive.members("*.png"))
        .flat_map("data", ("frame", "ms"), image.frames(times=True))
        .flat_map("frame", ("tile", "box"), image.tiles(8, boxes=True))
        .output("name", "ms", "box")
    )
    assert list(p.stream([shard] * 2)) == [("a.png", 0, (0, 0, 8, 8)), ("a.png", 0, (8, 0, 16, 8))] * 2


def run_demo(*arguments, cwd):
    return subprocess.run([sys.executable, DEMO, *arguments], cwd=cwd, capture_output=True, text=True)


def test_the_demo_shows_its_rate_and_writes_a_sheet_of_the_batch(tmp_path):
    pixels = np.asarray(photo(256, 256))
    image.save()(pixels, tmp_path / "mine" / "trip" / "only.PNG")
    result = run_demo("mine", "--sheet", "sheet.png", cwd=tmp_path)
    assert "160/160 images" in result.stdout and "float32 (32, 3, 224, 224)" in result.stdout
    assert np.array_equal(image.decode()(tmp_path / "sheet.png")[8:232, 8:232], pixels[16:240, 16:240])


def test_the_demo_explains_a_folder_that_it_cannot_use(tmp_path):
    assert run_demo(".", cwd=tmp_path).stderr.strip() == "There are no images under '.'."
    (tmp_path / "bad.jpg").write_text("<html>")
    result = run_demo(".", cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.strip().startswith("Cannot read the image 'bad.jpg'")
