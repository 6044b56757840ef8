"""Decoding only a part of a JPEG changes no pixel, and lets no damage pass."""

import io

import numpy as np
import pytest
import simplejpeg
from PIL import ExifTags, Image

from flowline_ops import DamagedFileError, FileTooLargeError, image
from flowline_ops.image import _jpeg_crop
from flowline_ops.image._geometry import Shape, view
from tests.image.helpers import encoded, noise

SHAPE = Shape(301, 403)
# Noise fills every coefficient, black beside white makes the largest steps, and a flat area has the shortest blocks.
PIXELS = noise(*SHAPE, 3).copy()
PIXELS[:100] = 255 * (np.arange(403) // 8 % 2)[:, None]
PIXELS[100:150] = 90
FILES = {
    "420": encoded(PIXELS, "JPEG", quality=90),
    "422": encoded(PIXELS, "JPEG", subsampling=1),
    "444": encoded(PIXELS, "JPEG", subsampling=0, quality=100),
    "440": simplejpeg.encode_jpeg(PIXELS, colorsubsampling="440"),
    "411": simplejpeg.encode_jpeg(PIXELS, colorsubsampling="411"),
    "grey": encoded(PIXELS[..., 0], "JPEG"),
    "RGB": encoded(PIXELS, "JPEG", keep_rgb=True),
    "own tables": encoded(PIXELS, "JPEG", optimize=True, quality=97),
    "restarts": encoded(PIXELS, "JPEG", restart_marker_blocks=7),
    "trailer": encoded(PIXELS, "JPEG") + b"\xff\xd8 a video",
}


def result(load, data, seed):
    try:
        return load(data, rng=np.random.default_rng(seed))
    except (DamagedFileError, FileTooLargeError):
        return None


def whole_result(load, data, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_jpeg_crop, "_MOST_KEPT", 0)
        return result(load, data, seed)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("box", [(0, 0, 1, 1), (33, 70, 250, 200), (390, 290, 403, 301), (0, 140, 403, 160)])
def test_the_smaller_file_has_the_same_brightness_in_every_pixel(kind, box):
    def brightness(data):
        (file := Image.open(io.BytesIO(data))).draft("RGB" if kind == "RGB" else "YCbCr", None)
        return np.atleast_3d(file)[..., 0]

    data, place = _jpeg_crop.crop_jpeg(FILES[kind], SHAPE, box)
    assert np.all(np.subtract(place, box) * (-1, -1, 1, 1) >= 0)
    assert np.array_equal(brightness(data), view(brightness(FILES[kind]), place))


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    "load",
    [
        image.load(crop=image.random_crop(50, padding=30)),
        image.load(200, image.random_crop(60)),
        image.load(crop=image.random_resized_crop(150, (0.001, 0.4))),
        image.load(crop=image.random_resized_crop(70, (0.1, 0.4), interpolation="lanczos")),
        image.load(80, image.random_crop(24), draft=True),
    ],
)
def test_load_gives_what_it_would_from_the_whole_file(kind, load):
    for seed in range(6):
        difference = np.abs(result(load, FILES[kind], seed).astype(int) - whole_result(load, FILES[kind], seed))
        # The filter's weights are computed from another corner, so a level that is half way may round otherwise.
        assert difference.max() <= 1 and difference.mean() < 0.002


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_part_is_taken_from_the_upright_picture(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data, crop = encoded(PIXELS, "JPEG", exif=exif), image.random_crop((40, 90), padding=20)
    for seed in range(4):
        assert np.array_equal(result(image.load(crop=crop), data, seed), result(crop, image.decode()(data), seed))


@pytest.mark.parametrize("kind", ["420", "own tables", "restarts", "grey"])
def test_damage_anywhere_is_found_just_as_by_decoding_the_whole_file(kind):
    rng, load, refused = np.random.default_rng(0), image.load(crop=image.random_crop(40)), 0
    for seed in range(120):
        data = bytearray(FILES[kind])
        at, length = rng.integers(len(data) if seed % 3 else 700), rng.choice([1, 2, 300])
        stretch = data[at : at + length]
        data[at : at + length] = [b"", 2 * stretch, bytes(length), rng.bytes(length), b"\xff\0" * length][seed % 5]
        expected = whole_result(load, bytes(data), seed)
        assert np.array_equal(result(load, bytes(data), seed), expected), seed
        refused += expected is None
    assert refused > 40


def test_a_cut_after_the_crop_is_refused_even_if_the_end_marker_is_put_back():
    for data in FILES["420"][:-500], FILES["420"][:-500] + b"\xff\xd9":
        with pytest.raises(DamagedFileError):
            image.load(crop=32)(data)
