"""The recipes beside torchvision's own, where that is installed."""

import numpy as np
import pytest
from numpy.random import default_rng
from scipy import stats

from flowline_ops import image
from tests.image.helpers import photo

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


def through(transform, pixels):
    import torch

    return transform(torch.from_numpy(pixels).permute(2, 0, 1)).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments", "options"),
    [
        ("gaussian_blur", "GaussianBlur", ((9, 5), (1.7, 1.7)), {}),
        ("random_grayscale", "RandomGrayscale", (1,), {}),
        ("random_affine", "RandomAffine", ((20, 20), None, (0.8, 0.8), (10, 10, -25, -25)), {"fill": (1, 99, 200)}),
        ("random_affine", "RandomAffine", ((-70, -70),), {"center": (20, 30)}),
        # Enlarged, so that no fill shows: torchvision darkens the pixels that blend with it.
        ("random_affine", "RandomAffine", ((33, 33), None, (1.7, 1.7)), {"interpolation": "bilinear"}),
        ("color_jitter", "ColorJitter", (0, 0, 0, (0.2, 0.2)), {}),
        ("color_jitter", "ColorJitter", (0, (1.5, 1.5)), {}),
    ],
)
def test_the_same_arguments_give_the_same_pixels(v2, ours, theirs, arguments, options):
    pixels = np.array(photo(100, 81))
    expected = through(getattr(v2, theirs)(*arguments, **options), pixels)
    difference = np.abs(getattr(image, ours)(*arguments, **options)(pixels).astype(int) - expected)
    assert (difference > 1).mean() < 0.001  # A pixel halfway between two may take either.


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        ("trivial_augment", "TrivialAugmentWide", ()),
        ("rand_augment", "RandAugment", ()),
        ("random_erasing", "RandomErasing", ()),
        ("gaussian_blur", "GaussianBlur", (7,)),
        ("random_affine", "RandomAffine", (30, (0.1, 0.2), (0.7, 1.2), 15)),
        ("random_resized_crop", "RandomResizedCrop", ((40, 48),)),
    ],
)
def test_random_results_have_the_same_distribution(v2, ours, theirs, arguments):
    import torch

    torch.manual_seed(0)
    pixels, rng = np.array(photo(440, 290).resize((48, 40))), default_rng(0)
    operator, transform = getattr(image, ours)(*arguments), getattr(v2, theirs)(*arguments)
    samples = [operator(pixels, rng=rng) for _ in range(3000)], [through(transform, pixels) for _ in range(3000)]
    for measure in np.mean, np.std, lambda each: each[:20].mean(), lambda each: np.abs(each - pixels).mean():
        # torchvision drops a level's fraction where we round it. The jitter keeps that from counting.
        measured = ([measure(each.astype(float)) + rng.normal(0, 2) for each in results] for results in samples)
        assert stats.ks_2samp(*measured).statistic < 0.06
