"""Public sample files: PngSuite, the EXIF orientation examples, and real photos."""

import json

import numpy as np
import pytest
from PIL import Image

from flowline_ops import image
from tests.image.helpers import decibels, pillow_recipe

pytestmark = pytest.mark.heavy


def found(folder, pattern, at_least):
    paths = sorted(path for path in folder.glob(pattern) if path.suffix != ".txt")
    assert len(paths) >= at_least
    return paths


def test_pngsuite_gives_its_expected_pixels(samples):
    suite = samples / "pngsuite"
    for dump in found(suite, "expected_rgba/????????.json", 20):
        expected = np.array(json.loads(dump.read_text())).reshape(32, 32, 4) >> (8 if dump.stem.endswith("16") else 0)
        for name in {dump.stem, dump.stem.replace("basn", "basi")}:
            assert np.array_equal(image.decode("RGBA")(suite / f"{name}.png"), expected), name
            alpha = expected[..., 3:] / 255
            over_white = expected[..., :3] * alpha + 255 * (1 - alpha)
            assert np.abs(image.decode()(suite / f"{name}.png") - over_white).max() <= 1, name


def test_every_pngsuite_file_is_read_by_every_decoder(samples):
    for path in found(samples / "pngsuite", "*.png", 150):
        pixels = image.decode()(path)
        with Image.open(path) as plain:
            assert pixels.shape == (plain.height, plain.width, 3)
            if not plain.has_transparency_data and plain.mode != "I;16":
                assert np.array_equal(pixels, plain.convert("RGB")), path.name
        assert np.array_equal(list(image.frames()(path)), [pixels])
        expected = image.center_crop(20)(image.resize(24, exact=True)(pixels))
        assert decibels(image.load(24, 20)(path), expected) >= 45, path.name


def test_the_portrait_is_upright_in_every_orientation(samples):
    upright = image.load(256, 224)(samples / "exif-orientation" / "Portrait_1.jpg")
    for path in found(samples / "exif-orientation", "*.jpg", 9):
        assert image.decode()(path).shape == (1800, 1200, 3)
        # Each file has its own digit drawn on it.
        assert decibels(image.load(256, 224)(path), upright) > 20, path.name


@pytest.mark.parametrize("short", [256, 128, 72])
def test_every_photo_is_within_45_db_of_pillow_and_exact_is_identical(samples, short):
    for path in found(samples, "photos-*/*", 17) + found(samples, "exif-orientation/*.jpg", 9):
        crop = short * 7 // 8
        expected = pillow_recipe(path.read_bytes(), short, crop)
        assert decibels(image.load(short, crop)(path), expected) >= 45, path.name
        assert np.array_equal(image.load(short, crop, exact=True)(path), expected), path.name
