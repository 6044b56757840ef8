"""The augmentations give Pillow's and SciPy's pixels. test_torchvision.py compares them with torchvision itself."""

from collections import Counter

import numpy as np
import pytest
from numpy.random import default_rng
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from flowline_ops import image
from flowline_ops.image import _tones
from flowline_ops.image._changes import Recolour
from flowline_ops.image._geometry import Shape
from tests.image.helpers import noise, photo


def distance(pixels, expected):
    return np.abs(np.squeeze(pixels).astype(float) - np.squeeze(expected)).max()


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("tone", "amount", "pillows", "tolerance"),
    [
        (_tones.posterize, 3, lambda picture: ImageOps.posterize(picture, 3), 0),
        (_tones.solarize, 100, lambda picture: ImageOps.solarize(picture, 100), 0),
        (_tones.equalize, 0, ImageOps.equalize, 0),
        (_tones.autocontrast, 0, ImageOps.autocontrast, 1),
        (_tones.sharpness, 1.9, lambda picture: ImageEnhance.Sharpness(picture).enhance(1.9), 1),
        (_tones.sharpness, 0.1, lambda picture: ImageEnhance.Sharpness(picture).enhance(0.1), 1),
    ],
    ids=["posterize", "solarize", "equalize", "autocontrast", "sharpen", "soften"],
)
def test_each_tone_of_the_policies_is_pillows_and_leaves_alpha_alone(mode, tone, amount, pillows, tolerance):
    for pixels in np.array(photo(100, 81)) // 2 + 30, np.full((9, 9, 3), 77, np.uint8), noise(1, 1, 3), noise(5, 2, 3):
        picture = Image.fromarray(pixels).convert(mode)
        colours, alpha = np.atleast_3d(picture), noise(*pixels.shape[:2], 1)
        assert distance(changed := tone(colours, amount), pillows(picture)) <= tolerance
        assert np.array_equal(tone(np.dstack([colours, alpha]), amount), np.dstack([changed, alpha]))


def test_random_grayscale_is_pillows_grey_in_every_channel():
    assert distance(image.random_grayscale(1)(photo(100, 81)), photo(100, 81).convert("L").convert("RGB")) <= 1


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 1), ("uint16", 0.51), ("float32", 1e-3)])
@pytest.mark.parametrize(("across", "down", "sigma"), [(3, 3, 0.8), (23, 23, 2), (23, 23, 0.1), (9, 1, 5), (1, 71, 30)])
def test_gaussian_blur_is_scipys(dtype, tolerance, across, down, sigma):
    pixels = noise(30, 41, 3).astype(dtype)
    radii = down // 2, across // 2
    expected = ndimage.gaussian_filter(pixels.astype(float), sigma, mode="mirror", radius=radii, axes=(0, 1))
    blurred = image.gaussian_blur((across, down), sigma)(pixels)
    assert blurred.dtype == dtype and distance(blurred, expected) <= tolerance


def test_gaussian_blur_draws_one_sigma_for_both_axes():
    dot = np.pad([[1.0]], 15)
    blurs = [image.gaussian_blur(15, (1, 2))(dot, rng=default_rng(seed)) for seed in range(200)]
    assert all(np.allclose(blur, blur.T) for blur in blurs)
    sigmas = [np.sqrt(blur.sum(axis=0) @ np.arange(-15, 16) ** 2) for blur in blurs]
    assert np.quantile(sigmas, [0, 0.5, 1]) == pytest.approx([1, 1.5, 2], abs=0.1)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("bilinear", 1)])
def test_a_turn_is_scipys(dtype, channels, interpolation, order):
    pixels = noise(30, 41, channels).astype(dtype)
    expected = ndimage.rotate(pixels.astype(float), -25, reshape=False, order=order, mode="grid-constant", cval=9)
    turned = image.random_affine((25, 25), interpolation=interpolation, fill=9)(pixels)
    assert turned.dtype == dtype and distance(turned, expected) <= 0.75


def test_a_warp_that_no_float_can_hold_is_refused():
    with pytest.raises(ValueError, match="too extreme"):
        image.random_affine(30, scale=(1e200, 1e200))(noise(4, 4, 3))


def test_random_affine_spans_its_ranges():
    rng, affine = default_rng(0), image.random_affine(30, translate=(0.1, 0.3), scale=(0.5, 1.5))
    both = image.together(affine, kinds=("image", "keypoints"))
    points = np.array([both(noise(100, 200), [[100, 50], [110, 50]], rng=rng)[1] for _ in range(600)])
    (x, y), arm = (points[:, 0] - (100, 50)).T, (points[:, 1] - points[:, 0]) @ (1, 1j) / 10
    for drawn, least, most in (x, -20, 20), (y, -30, 30), (abs(arm), 0.5, 1.5), (np.angle(arm, deg=True), -30, 30):
        assert np.quantile(drawn, [0, 0.5, 1]) == pytest.approx(np.linspace(least, most, 3), abs=(most - least) / 15)


def test_random_erasing_paints_one_box_within_its_bounds():
    rng, erase = default_rng(0), image.random_erasing(1, scale=(0.1, 0.2), ratio=(2, 4), value=(1, 2, 3))
    shares, ratios = [], []
    for _ in range(200):
        erased = erase(np.zeros((200, 200, 3), np.uint8), rng=rng)
        [box] = ndimage.find_objects(erased[..., 0])
        assert (erased[box] == (1, 2, 3)).all()
        height, width, _ = erased[box].shape
        shares.append(height * width / 200**2)
        ratios.append(height / width)
    assert (min(shares), max(shares), min(ratios), max(ratios)) == pytest.approx((0.1, 0.2, 2, 4), rel=0.04)


@pytest.mark.parametrize("channels_last", [False, True])
def test_random_erasing_after_normalize_gives_each_image_its_own_box(channels_last):
    batch = image.normalize(channels_last=channels_last)(np.full((6, 40, 50, 3), 255, np.uint8))
    erased = image.random_erasing(1)(batch, rng=default_rng(0))
    holes = np.moveaxis(erased == 0, -1 if channels_last else 1, 0)
    assert (holes == holes[0]).all() and len({hole.tobytes() for hole in holes[0]}) == 6 and batch.all()
    assert np.array_equal(image.random_erasing(1)(batch[0], rng=default_rng(0)), erased[0])


def test_random_erasing_with_noise_suits_the_images_type():
    erase = image.random_erasing(1, scale=(0.3, 0.3), value="random")
    floats, levels = (erase(np.zeros((99, 99, 3), dtype), rng=default_rng(0)) for dtype in (np.float32, np.uint8))
    assert floats[floats != 0].std() == pytest.approx(1, abs=0.05) and len(np.unique(levels)) == 256


def drawn(policy, count):
    """Each draw's changes, by name and amount. A warp's amount is its matrix."""
    rng = default_rng(0)
    return [
        [
            (each.function.__name__, each.amount) if isinstance(each, Recolour) else ("warp", each.forwards)
            for each in policy.changes(Shape(331, 662), rng)
        ]
        for _ in range(count)
    ]


def test_trivial_augment_draws_fourteen_kinds_evenly_and_at_every_magnitude():
    changes = [changes[0] if changes else ("nothing", 0) for changes in drawn(image.trivial_augment(), 14_000)]
    counts = Counter(name for name, _ in changes)
    assert counts.pop("warp") == pytest.approx(5000, rel=0.05)
    assert list(counts.values()) == pytest.approx([1000] * 9, rel=0.1)
    assert {amount for name, amount in changes if name == "posterize"} == set(range(2, 9))
    assert sorted({amount for name, amount in changes if name == "contrast"}) == pytest.approx(
        np.linspace(0.01, 1.99, 61)
    )


def test_rand_augment_makes_its_number_of_changes_at_its_one_magnitude():
    draws = drawn(image.rand_augment(3, 15), 600)
    assert np.mean([len(changes) for changes in draws]) == pytest.approx(3 * 13 / 14, abs=0.06)
    changes = [change for changes in draws for change in changes]
    assert {round(amount, 6) for name, amount in changes if name == "brightness"} == {0.55, 1.45}
    moves = {tuple(amount[:2, 2]) for name, amount in changes if name == "warp" and (amount[:2, :2] == np.eye(2)).all()}
    assert moves == {(150, 0), (-150, 0), (0, 75), (0, -75)}
