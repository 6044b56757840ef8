import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flowline_ops import FileTooLargeError, image
from tests.image.helpers import decibels, noise, photo

sides = st.integers(1, 40)
seeded = settings(derandomize=True, deadline=None, max_examples=100)


def pillow_resize(pixels, height, width, name="bilinear"):
    filter, planes = Image.Resampling[name.upper()], np.moveaxis(pixels, 2, 0)
    return np.dstack([Image.fromarray(plane).resize((width, height), filter) for plane in planes])


@seeded
@given(sides, sides, sides, sides, st.sampled_from([1, 2, 3, 4, 7]))
def test_resize_follows_pillow_for_any_shape(height, width, new_height, new_width, channels):
    pixels, size = noise(height, width, channels), (new_height, new_width)
    expected = pillow_resize(pixels, *size)
    assert np.array_equal(image.resize(size, exact=True)(pixels), expected)
    assert np.abs(image.resize(size)(pixels).astype(int) - expected).max() <= 1
    assert np.array_equal(image.resize(size, interpolation="nearest")(pixels), pillow_resize(pixels, *size, "nearest"))


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(90, 120), (600, 800)])
def test_resizing_a_photo_is_within_rounding_of_pillow(name, size):
    pixels = np.asarray(photo(500, 375))
    assert decibels(image.resize(size, interpolation=name)(pixels), pillow_resize(pixels, *size, name)) >= 50


@pytest.mark.parametrize(
    "as_view",
    [
        lambda a: a[3:-2, 5:-4],
        lambda a: a[::2, ::3],
        lambda a: a[::-1],
        lambda a: a[..., ::-1],
        lambda a: a[..., :1],
        lambda a: a.swapaxes(0, 1),
        lambda a: np.broadcast_to(a[:1], a.shape),
        np.asfortranarray,
    ],
)
def test_a_view_gives_what_its_copy_gives_and_is_never_returned(as_view):
    view = as_view(noise(30, 40, 3))
    operators = image.resize(17), image.resize(view.shape[:2]), image.center_crop(9), image.pad(0)
    for operator in *operators, image.random_flip(1, vertical=1), image.random_flip(0), image.normalize(0, 1):
        result = operator(view)
        assert np.array_equal(result, operator(view.copy()))
        assert result.flags.c_contiguous and not np.shares_memory(result, view)


def test_a_hidden_colour_does_not_bleed_if_the_user_or_the_image_says_that_there_is_alpha():
    half_clear = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)
    assert image.resize((1, 1), alpha=True)(half_clear).tolist() == [[[255, 0, 0, 128]]]
    assert image.resize((1, 1))(Image.fromarray(half_clear)).tolist() == [[[255, 0, 0, 128]]]
    with pytest.raises(TypeError, match="2 or 4 channels"):
        image.resize(2, alpha=True)(noise(4, 4, 3))


@pytest.mark.parametrize("bands", [2, 4])
@pytest.mark.parametrize(
    "operator",
    [
        image.resize(9),
        image.resize(9, exact=True, interpolation="bicubic"),
        image.random_resized_crop(9),
        image.gaussian_blur(5),
        image.random_affine(20, interpolation="bilinear"),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_the_last_band_is_not_otherwise_taken_for_alpha(operator, bands):
    scene = noise(20, 24, bands)
    alone = [operator(scene[..., band], rng=np.random.default_rng(0)) for band in range(bands)]
    assert np.array_equal(operator(scene, rng=np.random.default_rng(0)), np.dstack(alone))


@pytest.mark.parametrize("shape", [(600, 9), (9, 600), (1000, 31)])
@pytest.mark.parametrize("size", [(1, 1), (3, 700), (530, 5)])
@pytest.mark.parametrize("name", ["bilinear", "lanczos"])
def test_great_changes_of_size_follow_pillow(shape, size, name):
    pixels = noise(*shape, 3)
    difference = image.resize(size, interpolation=name)(pixels).astype(int) - pillow_resize(pixels, *size, name)
    assert np.abs(difference).max() <= 2


def palette_mask():
    mask = Image.fromarray(np.uint8([0, 7, 200, 255])[noise(24, 30) % 4])
    mask.putpalette(noise(768).tobytes())
    return mask


@pytest.mark.parametrize(
    "operator",
    [
        image.resize(37),
        image.resize(11, interpolation="lanczos", exact=True),
        image.center_crop(40),
        image.pad(2),
        image.random_crop(20, padding=3),
        image.random_resized_crop(17),
        image.random_flip(1, vertical=1),
        image.random_affine(40, scale=(0.5, 2), interpolation="bilinear"),
        image.together(image.resize(37), kinds=("image",)),
        lambda mask: image.crop()(mask, (1, 1, 20, 20)),
        lambda mask: next(image.tiles(16)(mask)),
        *(lambda mask, to=to: image.decode("raw")(image.encode(to)(mask)) for to in ("png", "tiff", "gif", "bmp")),
    ],
)
def test_a_palette_mask_keeps_its_class_ids(operator):
    ids = operator(palette_mask())
    assert ids.shape[2] == 1 and np.unique(ids).tolist() == [0, 7, 200, 255]


def test_an_operator_on_colours_refuses_a_palettes_indices():
    for operator in image.normalize(0, 1), image.color_jitter(0.1), image.trivial_augment(), image.gaussian_blur(3):
        with pytest.raises(TypeError, match=r"palette.*image\.decode"):
            operator(palette_mask())


def test_resize_keeps_the_type_and_the_channels_of_any_array():
    ramp = np.array([[0, 1000, 2000, 3000]])
    assert image.resize((1, 2))(ramp.astype(np.uint16)).tolist() == [[714, 2286]]
    assert image.resize((1, 2))(ramp.astype(np.float32))[0] == pytest.approx([5000 / 7, 16_000 / 7])
    assert image.resize(4)(noise(8, 8, 13)).shape == (4, 4, 13)
    assert image.resize((1, 2), interpolation="nearest")(ramp + 2**40).tolist() == [[2**40 + 1000, 2**40 + 3000]]
    with pytest.raises(TypeError, match="nearest"):
        image.resize(2)(ramp > 0)


def test_resize_refuses_to_blow_up_a_thin_strip():
    with pytest.raises(FileTooLargeError, match="max_pixels"):
        image.resize(256)(noise(1, 60_000, 3))


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "YCbCr"])
def test_a_pillow_image_is_taken_as_the_colours_that_it_shows(mode):
    picture = photo(41, 30).convert(mode)
    assert np.array_equal(image.center_crop((30, 41))(picture), picture.convert("RGB"))


def test_what_is_no_image_is_refused_with_a_hint():
    with pytest.raises(TypeError, match=r"image\.decode"):
        image.resize(8)("photo.jpg")
    with pytest.raises(ValueError, match=r"\(2, 8, 8, 3\)"):
        image.center_crop(4)(noise(2, 8, 8, 3))


@pytest.mark.parametrize(
    ("have", "want", "expected"),
    [(5, 2, [3, 4]), (7, 4, [3, 4, 5, 6]), (3, 2, [1, 2]), (2, 5, [0, 1, 2, 0, 0]), (1, 4, [0, 1, 0, 0])],
)
def test_center_crop_rounds_and_pads_as_torchvision_does(have, want, expected):
    row = np.arange(1, have + 1)[None]
    assert image.center_crop((1, want))(row).tolist() == [expected]
    assert image.center_crop((want, 1))(row.T).T.tolist() == [expected]


def test_crop_takes_the_box_from_a_second_column():
    picture, box = photo(41, 30), (-3, 4.4, 20.6, 35)
    assert np.array_equal(image.crop(fill=0)(picture, np.array(box)), picture.crop(box))
    assert np.array_equal(image.crop()(picture, box), picture.crop((0, 4, 21, 30)))
    assert np.array_equal(image.crop("xywh")(picture, [5, 6, 7, 8]), picture.crop((5, 6, 12, 14)))
    assert image.crop(fill=np.array([1, 2, 3]))(picture, (90, 90, 91, 91)).tolist() == [[[1, 2, 3]]]


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((50, 0, 60, 9), "holds no pixel"),
        ((9, 9, 3, 3), "holds no pixel"),
        ((0.1, 0.2, 0.9, 0.8), "fractions"),
        ((0, 0.2, 1, 0.8), "fractions"),
        ((1, 2, 3), "four finite numbers"),
        ((0, 0, np.nan, 5), "four finite numbers"),
        (None, "four finite numbers"),
    ],
)
def test_a_senseless_box_is_refused(box, cause):
    with pytest.raises(ValueError, match=cause):
        image.crop()(noise(30, 41, 3), box)


@pytest.mark.parametrize("fill", [0.5, 300, -1, np.int64(256), np.nan, (1, 2), "white", None])
def test_a_fill_that_the_image_cannot_hold_is_refused(fill):
    for operator in image.pad(1, fill=fill), image.center_crop(9, fill=fill), image.random_crop(9, fill=fill):
        with pytest.raises(ValueError, match="fill must"):
            operator(noise(4, 4, 3))


def test_an_image_with_its_channels_first_is_refused():
    x = image.normalize()(noise(40, 50, 3))
    for operator in image.resize(8), image.center_crop(8), image.pad(1), image.random_flip(), image.random_crop(8):
        with pytest.raises(ValueError, match="channels first"):
            operator(x)
    assert image.pad(1)(noise(3, 50, 13)).shape == (5, 52, 13)


def test_a_pillow_image_keeps_its_depth_and_its_transparent_colour():
    assert image.center_crop(1)(Image.frombytes("I;16B", (1, 1), b"\1\2")).tolist() == [[[258]]]
    clear = Image.new("L", (1, 1), 7)
    clear.info["transparency"] = 7
    assert image.center_crop(1)(clear).tolist() == [[[7, 7, 7, 0]]]


def test_pad_refuses_to_blow_up_a_thin_strip():
    with pytest.raises(FileTooLargeError, match="max_pixels"):
        image.pad(size="square")(np.zeros((1, 400_000, 3), np.uint8))


def test_pad_adds_a_border_or_reaches_a_size():
    picture = photo(41, 30)
    expected = ImageOps.expand(picture, (1, 2, 3, 4), (9, 8, 7))
    assert np.array_equal(image.pad((1, 2, 3, 4), fill=(9, 8, 7))(picture), expected)
    assert np.array_equal(image.pad(size="square")(picture), ImageOps.expand(picture, (0, 5, 0, 6)))
    assert np.array_equal(image.pad(multiple_of=16, center=False)(picture), ImageOps.expand(picture, (0, 0, 7, 2)))
    assert image.pad(size=(36, 20))(picture).shape == (36, 41, 3)


@seeded
@given(sides, sides, st.integers(4, 20), st.integers(0, 3), st.sampled_from(["shift", "pad", "short"]))
def test_tiles_cover_the_image_and_each_adds_something(height, width, size, overlap, edge):
    pixels, covered = noise(height, width, 3), np.zeros((height, width), bool)
    for tile, (left, top, right, bottom) in image.tiles(size, overlap, edge=edge, boxes=True)(pixels):
        assert tile.shape[:2] == (bottom - top, right - left)
        assert edge == "short" or tile.shape[:2] == (size, size)
        assert np.array_equal(tile[: height - top, : width - left], pixels[top:bottom, left:right])
        assert not covered[top:bottom, left:right].all()
        covered[top:bottom, left:right] = True
    assert covered.all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: image.resize((8, 8), max_size=9), "already fixes"),
        (lambda: image.center_crop(-1), "positive"),
        (lambda: image.crop("yxyx"), "'xywh'"),
        (image.pad, "either"),
        (lambda: image.pad((1, 2, 3)), "left, top"),
        (lambda: image.pad(-1), "at least 0"),
        (lambda: image.tiles(8, overlap=8), "less than"),
        (lambda: image.decode("BGR"), "'RGBA'"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize(
    "first",
    [
        image.random_flip(0),
        image.random_flip(1),
        image.pad(2),
        image.together(image.center_crop(20), kinds=("mask",)),
        lambda mask: image.crop()(mask, (1, 1, 40, 20)),
        lambda mask: next(image.tiles(32)(mask)),
        lambda mask: image.decode("raw")(image.encode("png")(mask)),
        lambda mask: next(image.frames("raw")(image.encode("tiff")(mask))).squeeze().astype(np.int64),
        lambda mask: pickle.loads(pickle.dumps(image.resize(30)(mask))),
    ],
)
def test_a_palette_mask_keeps_its_class_ids_through_a_chain_of_steps(first):
    ids = image.random_affine(20, interpolation="bilinear")(image.resize(37)(first(palette_mask())))
    assert np.unique(ids).tolist() == [0, 7, 200, 255]


def test_what_is_computed_from_a_palettes_indices_is_an_ordinary_image():
    ids = image.random_flip(0)(palette_mask())
    assert type(ids.max()) is np.uint8 and type(ids == 7) is np.ndarray
    for picture in ids // 2, ids.astype(np.float32), noise(256, 3)[ids[..., 0]], np.asarray(ids):
        assert len(np.unique(image.resize(37)(picture))) > 20
    ids[ids == 255] = 0
    ids += 1
    assert np.unique(ids).tolist() == [1, 8, 201]
