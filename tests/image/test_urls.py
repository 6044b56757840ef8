"""Images are read from, listed at and saved to any place that `flowline.storage` knows."""

import gzip
import os
import pickle
import uuid
import zipfile

import numpy as np
import pytest

from flowline import pipe
from flowline_ops import DamagedFileError, image
from tests.image.helpers import encoded, noise, photo, tiff


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return f"memory://{uuid.uuid4().hex}"


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "deep/a.tif", "a.gif", "a.bmp.gz", "a.jpg.zst"])
def test_an_image_saved_to_a_url_is_there_and_nowhere_else(store, name):
    url = image.save()(photo(90, 70), f"{store}/{name}")
    assert (url, os.listdir()) == (f"{store}/{name}", [])
    data = image.encode(name.split(".")[1])(photo(90, 70))
    for read in image.decode(), image.load(32, 28), lambda source: list(image.frames()(source)):
        assert np.array_equal(read(url), read(data))


def test_a_name_that_says_compressed_gets_compressed_bytes(tmp_path):
    image.save()(noise(4, 5, 3), tmp_path / "a.bmp.gz")
    assert gzip.decompress((tmp_path / "a.bmp.gz").read_bytes()) == image.encode("bmp")(noise(4, 5, 3))


def test_a_compressed_scene_gives_its_bands_and_a_cut_one_is_named(tmp_path):
    bands, path = noise(6, 8, 5), tmp_path / "scene.tif.gz"
    path.write_bytes(gzip.compress(tiff(bands, photometric="minisblack", planarconfig="contig")))
    assert np.array_equal(image.decode("raw")(path), bands)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DamagedFileError, match=r"scene\.tif\.gz"):
        image.decode("raw")(path)


def test_a_missing_url_is_not_called_damaged(store):
    with pytest.raises(FileNotFoundError):
        image.load()(f"{store}/gone.jpg")


def test_a_labelled_folder_at_a_url_streams_like_a_local_one(store):
    for level, name in enumerate(["train/cat/1.PNG", "train/dog/2.png", "train/dog/.3.png", "val/dog/4.png"]):
        image.save()(np.full((4, 4), level, np.uint8), f"{store}/{name}")
    rows = pickle.loads(pickle.dumps(image.folder(f"{store}/train/")))
    p = pipe.input("path", "label").map("path", "img", image.load()).output("img", "label")
    assert [(img.max(), label) for img, label in p.stream(rows)] == [(0, 0), (1, 1)]
    with pytest.raises(ValueError, match="'dog' would have the label 0"):
        image.folder(f"{store}/val")


def test_a_labelled_folder_is_read_inside_a_zip_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as archive:
        for name in "train/cat/1.png", "train/dog/2.png", "val/dog/3.png":
            archive.writestr(name, encoded(noise(4, 5, 3), "PNG"))
    rows = image.folder(f"zip://train::file://{tmp_path / 'pets.zip'}")
    assert rows.classes == ["cat", "dog"] and np.array_equal(image.decode()(rows[1][0]), noise(4, 5, 3))
    with pytest.raises(ValueError, match="'dog' would have the label 0"):
        image.folder(f"zip://val::file://{tmp_path / 'pets.zip'}")
