import colorsys
import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.random import default_rng
from PIL import Image, ImageEnhance

from flowline_ops import image
from tests.image.helpers import decibels, encoded, noise, oriented, photo

OPERATORS = [
    image.random_crop(20, padding=2),
    image.random_resized_crop(20),
    image.random_flip(vertical=0.5),
    image.color_jitter(0.4, 0.4, 0.4, 0.1),
    image.random_grayscale(0.5),
    image.gaussian_blur(5),
    image.random_affine(30, (0.1, 0.1), (0.8, 1.2), 10),
    image.random_erasing(value="random"),
    image.trivial_augment(),
    image.rand_augment(),
]


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: type(operator).__name__)
def test_the_generator_decides_the_result_and_without_one_calls_differ(operator):
    pixels, copy = noise(30, 40, 3), pickle.loads(pickle.dumps(operator))
    assert operator.random
    for seed in range(5):
        assert np.array_equal(operator(pixels, rng=default_rng(seed)), copy(pixels, rng=default_rng(seed)))
    assert len({operator(pixels).tobytes() for _ in range(30)}) > 1
    assert np.array_equal(pixels, noise(30, 40, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda p: image.random_crop(9, p=p),
        lambda p: image.random_resized_crop(9, p=p),
        lambda p: image.random_flip(p=p),
        lambda p: image.color_jitter(brightness=(2, 3), p=p),
        lambda p: image.random_grayscale(p=p),
        lambda p: image.gaussian_blur(3, 1, p=p),
        lambda p: image.random_affine((30, 40), p=p),
        lambda p: image.random_erasing(p=p),
        lambda p: image.rand_augment(4, 20, p=p),
        lambda p: image.trivial_augment(2**20, p=p),
        lambda p: image.together(image.pad(1), kinds=("image",), p=p),
        lambda p: lambda pixels, rng: image.load(crop=image.random_crop(9, p=p))(Image.fromarray(pixels), rng=rng),
    ],
)
def test_p_is_how_often_an_operator_does_anything(make):
    pixels, rng = noise(16, 16, 3) // 2, default_rng(0)
    never, sometimes, always = (
        sum(not np.array_equal(operator(pixels, rng=rng), pixels) for _ in range(400))
        for operator in map(make, (0, 0.25, 1))
    )
    assert never == 0 and always > 300 and sometimes == pytest.approx(always / 4, abs=30)
    with pytest.raises(ValueError, match="p must be"):
        make(1.5)(pixels, rng=rng)


def test_random_crop_reaches_every_place_equally_often():
    rng, row = default_rng(0), np.array([[1, 2, 3, 4]])
    seen = Counter(tuple(image.random_crop((1, 2))(row, rng=rng)[0]) for _ in range(900))
    assert seen.keys() == {(1, 2), (2, 3), (3, 4)} and min(seen.values()) > 250
    seen = {tuple(image.random_crop((3, 4), padding=1, fill=9)(row, rng=rng)[1]) for _ in range(50)}
    assert seen == {(9, 1, 2, 3), (1, 2, 3, 4), (2, 3, 4, 9)}
    seen = {tuple(image.random_crop((1, 5))(row, rng=rng)[0]) for _ in range(50)}
    assert seen == {(0, 1, 2, 3, 4), (1, 2, 3, 4, 0)}


def test_random_resized_crop_spans_its_scales_and_ratios():
    rng, operator = default_rng(0), image.random_resized_crop(8, scale=(0.1, 0.4), ratio=(0.5, 2))
    left, top, right, bottom = np.array([operator.draw_box((1000, 1000), rng) for _ in range(2000)]).T
    assert 0 <= min(left.min(), top.min()) < 5 and 995 < max(right.max(), bottom.max()) <= 1000
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    areas, slants = (right - left) * (bottom - top) / 1e6, np.log2((right - left) / (bottom - top))
    assert np.quantile(areas, quartiles) == pytest.approx(np.linspace(0.1, 0.4, 5), abs=0.01)
    assert np.quantile(slants, quartiles) == pytest.approx(np.linspace(-1, 1, 5), abs=0.06)


def test_where_no_box_fits_random_resized_crop_takes_the_middle():
    operator = image.random_resized_crop(8, scale=(0.9, 1))
    assert operator.draw_box((30, 1000)) == (480, 0, 520, 30)
    assert operator.draw_box((1000, 30)) == (0, 480, 30, 520)


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("size", [(1100, 900), (41, 30)])
def test_load_cuts_the_same_random_box_as_the_separate_steps(orientation, size):
    data = encoded(photo(*size), exif=oriented(orientation))
    whole, resized_crop, crop = image.decode()(data), image.random_resized_crop((64, 80)), image.random_crop(90, fill=7)
    resized = image.resize(84, exact=True)(whole)
    for seed in range(6):
        for exact in False, True:
            pixels = image.load(crop=resized_crop, exact=exact)(data, rng=default_rng(seed))
            assert decibels(pixels, resized_crop(whole, rng=default_rng(seed))) >= 45
            pixels = image.load(84, crop, exact=exact)(data, rng=default_rng(seed))
            assert decibels(pixels, crop(resized, rng=default_rng(seed))) >= 45


def test_load_asks_for_randomness_only_with_a_random_crop():
    assert image.load(crop=image.random_crop(8)).random
    assert not getattr(image.load(8, 8), "random", False)


@pytest.mark.parametrize(
    "pixels", [noise(5, 6), noise(5, 1, 3), *(noise(5, 6, n) for n in range(1, 6)), noise(5, 6, 3) / 2]
)
def test_random_flip_mirrors_any_image(pixels):
    assert np.array_equal(image.random_flip(1)(pixels), pixels[:, ::-1])
    assert np.array_equal(image.random_flip(0, vertical=1)(pixels), pixels[::-1])


def test_random_flip_keeps_to_its_probability():
    rng, flip = default_rng(0), image.random_flip(0.2)
    assert 160 < sum(flip(np.array([[0, 1]]), rng=rng)[0, 0] for _ in range(1000)) < 240


@pytest.mark.parametrize("factor", [0, 0.6, 1.4])
@pytest.mark.parametrize(
    ("name", "enhancer"),
    [("brightness", ImageEnhance.Brightness), ("contrast", ImageEnhance.Contrast), ("saturation", ImageEnhance.Color)],
)
def test_each_jitter_is_pillows_enhancement(name, enhancer, factor):
    for picture in photo(100, 81), photo(100, 81).convert("L"):
        pixels = image.color_jitter(**{name: (factor, factor)})(picture)
        assert np.abs(pixels.astype(int) - np.atleast_3d(enhancer(picture).enhance(factor))).max() <= 2


def test_hue_turns_the_colour_wheel_and_alpha_is_left_alone():
    red = Image.new("RGBA", (1, 1), (255, 0, 0, 77))
    assert image.color_jitter(hue=(1 / 3, 1 / 3))(red).tolist() == [[[0, 255, 0, 77]]]
    pixels = noise(1, 300, 3)
    for turn in -0.5, -0.2, 0.01, 0.4:
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels[0].tolist()]
        expected = [colorsys.hsv_to_rgb((hue + turn) % 1, saturation, value) for hue, saturation, value in hsv]
        assert np.abs(image.color_jitter(hue=(turn, turn))(pixels)[0] - np.array(expected)).max() < 0.51


def test_a_strength_spreads_the_factor_around_one():
    rng, jitter = default_rng(0), image.color_jitter(brightness=0.5)
    levels = [jitter(np.full((1, 1), 100, np.uint8), rng=rng).item() for _ in range(300)]
    assert 50 <= min(levels) < 55 and 145 < max(levels) <= 150


@pytest.mark.parametrize(
    "make",
    [
        lambda: image.color_jitter(hue=0.6),
        lambda: image.color_jitter(contrast=-0.1),
        lambda: image.color_jitter(brightness=(2, 1)),
        lambda: image.random_flip(50),
        lambda: image.random_resized_crop(8, scale=0.5),
        lambda: image.random_crop(8, padding=-1),
        lambda: image.gaussian_blur(4),
        lambda: image.gaussian_blur(3, sigma=0),
        lambda: image.random_affine(-5),
        lambda: image.random_affine(0, translate=(20, 20)),
        lambda: image.random_affine(0, scale=(0, 1)),
        lambda: image.random_affine(0, shear=(1, 2, 3)),
        lambda: image.random_erasing(scale=(0.5, 2)),
        lambda: image.random_erasing(value="noise"),
        lambda: image.rand_augment(magnitude=31),
        lambda: image.trivial_augment(interpolation="bicubic"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make):
    with pytest.raises(ValueError, match=r"must be"):
        make()


def test_arguments_may_be_written_as_for_torchvision():
    dot = np.ones((1, 1), np.uint8)
    assert image.random_crop((3, 5), (2, 1))(dot).tolist() == np.pad(dot, ((1, 1), (2, 2))).tolist()
    assert image.random_crop((7, 5), (1, 2, 3, 4))(dot).tolist() == np.pad(dot, ((2, 4), (1, 3))).tolist()
    assert image.random_resized_crop(4, (1, 1), (1, 1)).draw_box((9, 9)) == (0, 0, 9, 9)
    assert image.color_jitter((2, 2), None, None, None)(dot).tolist() == [[2]]


def test_a_seed_of_zero_is_a_seed():
    ramp = np.arange(10_000).reshape(100, 100)
    assert len({image.random_crop(1)(ramp, rng=0).item() for _ in range(3)}) == 1
