import os

import numpy as np
import pytest

from flowline_ops import image
from tests.image.helpers import decibels, encoded, noise, photo


@pytest.mark.parametrize("format", ["png", "TIFF"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_a_lossless_format_gives_the_pixels_back(format, mode):
    pixels = noise(9, 7, len(mode))
    assert np.array_equal(image.decode(mode)(image.encode(format)(pixels)), pixels)


@pytest.mark.parametrize(("format", "dtype"), [("png", "uint16"), ("tif", "int32"), ("tif", "float32")])
def test_deep_samples_survive(format, dtype):
    depth = noise(9, 7, 1).astype(dtype) * 201
    assert np.array_equal(image.decode("raw")(image.encode(format)(depth)), depth)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_is_as_good_as_pillows_of_the_same_quality(mode):
    picture, decode = photo(500, 375).convert(mode), image.decode(mode)
    ours, pillows = image.encode("jpg", quality=70)(picture), encoded(picture, quality=70)
    assert len(ours) == pytest.approx(len(pillows), rel=0.02)
    assert decibels(decode(ours), decode(picture)) == pytest.approx(decibels(decode(pillows), decode(picture)), abs=0.1)


@pytest.mark.parametrize("format", ["jpeg", "webp"])
def test_a_higher_quality_is_closer(format):
    pixels = np.asarray(photo(100, 81))
    low, high = (decibels(image.decode()(image.encode(format, quality=q)(pixels)), pixels) for q in (20, 95))
    assert 20 < low < high - 3


@pytest.mark.parametrize("format", ["jpeg", "bmp", "gif"])
def test_a_format_without_alpha_gets_a_white_background(format):
    assert image.decode()(image.encode(format)(np.zeros((8, 8, 4), np.uint8))).min() == 255


def test_save_picks_the_format_by_suffix_and_makes_folders(tmp_path):
    path = tmp_path / "new" / "folder" / "a.JPG"
    assert image.save()(photo(41, 30), path) == str(path)
    assert path.read_bytes() == image.encode("jpeg")(photo(41, 30))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "a.png").write_bytes(b"old")
    with pytest.raises(TypeError, match="float32"):
        image.save()(image.normalize()(noise(4, 4, 3)), path)
    with pytest.raises(ValueError, match=r"suffix of .*a\.txt"):
        image.save()(noise(4, 4, 3), tmp_path / "a.txt")

    def disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        image.save()(noise(4, 4, 3), path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["a.png"], b"old")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_save_writes_through_a_link_and_keeps_permissions(tmp_path):
    real, link = tmp_path / "real.png", tmp_path / "link.png"
    real.touch()
    real.chmod(0o640)
    link.symlink_to(real)
    image.save()(noise(4, 4, 3), link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert np.array_equal(image.decode()(real), noise(4, 4, 3))


def test_save_never_takes_a_folders_place(tmp_path):
    (tmp_path / "a.png").mkdir()
    with pytest.raises(IsADirectoryError, match=r"a\.png"):
        image.save()(noise(4, 4, 3), tmp_path / "a.png")
    assert os.listdir(tmp_path) == ["a.png"]
