"""Mixed labels tell exactly how much of each row is in the mixed batch."""

import numpy as np
import pytest
import scipy.stats

from flowline import pipe
from flowline_ops import collate

MIXES = [collate.mixup, collate.cutmix]


def flat_images(count, shape, dtype=np.float32):
    """Image k has the level 10 k all over."""
    return np.stack([np.full(shape, 10 * k, dtype) for k in range(count)])


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("shape", [(3, 20, 30), (20, 30, 3), (20, 30), (5, 20, 30, 1), (4, 200, 250)])
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-3), (np.float16, 0.05), (np.uint8, 0.501)])
def test_labels_give_the_share_of_each_row_and_of_the_one_before(mix, shape, dtype, error):
    images = flat_images(6, shape, dtype)
    images.flags.writeable = False
    for seed in range(5):
        x, y = mix(num_classes=6)(images, np.arange(6), rng=np.random.default_rng(seed))
        assert (x.shape, x.dtype, y.dtype) == (images.shape, dtype, np.float32)
        np.testing.assert_allclose(y, y[0, 0] * np.eye(6) + (1 - y[0, 0]) * np.roll(np.eye(6), 1, axis=0), atol=1e-6)
        np.testing.assert_allclose(x.reshape(6, -1).mean(axis=1, dtype=float), y @ np.arange(0, 60, 10), atol=error)


def test_cutmix_pastes_the_same_box_in_either_layout():
    images = np.random.default_rng(0).random((4, 3, 20, 30))
    first, labels = collate.cutmix(num_classes=4)(images, range(4), rng=np.random.default_rng(1))
    last, same = collate.cutmix(num_classes=4)(images.transpose(0, 2, 3, 1), range(4), rng=np.random.default_rng(1))
    assert np.array_equal(first.transpose(0, 2, 3, 1), last) and np.array_equal(labels, same)
    pasted = first[1] != images[1]
    assert pasted.any() and np.array_equal(first[1][pasted], images[0][pasted])
    assert (pasted == np.outer(pasted.any(axis=(0, 2)), pasted.any(axis=(0, 1)))).all()


def test_cutmix_does_not_guess_where_many_bands_are():
    bands = flat_images(2, (16, 16, 13))
    with pytest.raises(ValueError, match="channels_last="):
        collate.cutmix(num_classes=2)(bands, [0, 1])
    x, _ = collate.cutmix(num_classes=2, channels_last=True)(bands, [0, 1], rng=np.random.default_rng(1))
    assert x[0].any() and (x == x[..., :1]).all()


def own_shares(mix, count):
    images, rng = flat_images(2, (50, 50)), np.random.default_rng(0)
    return np.array([mix(images, [0, 1], rng=rng)[1][0, 0] for _ in range(count)])


def test_mixup_draws_from_the_beta_distribution():
    assert scipy.stats.kstest(own_shares(collate.mixup(0.4, num_classes=2), 1000), "beta", (0.4, 0.4)).pvalue > 0.01


def test_the_box_of_cutmix_is_centred_anywhere_and_clipped():
    # Each side is s = sqrt(1 - share) long, and clipping leaves s - s² / 4 of it on average.
    sides = np.sqrt(np.linspace(0, 1, 1000))
    expected = 1 - np.mean((sides - sides**2 / 4) ** 2)
    assert own_shares(collate.cutmix(num_classes=2), 2000).mean() == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("mix", MIXES)
def test_p_is_the_share_of_batches_that_are_mixed_and_labels_keep_one_form(mix):
    assert np.mean(own_shares(mix(9, num_classes=2, p=0.3), 1000) < 1) == pytest.approx(0.3, abs=0.05)
    images = flat_images(2, (8, 8))
    x, y = mix(num_classes=3, p=0)(images, [2, 0])
    assert np.array_equal(x, images) and not np.shares_memory(x, images)
    assert (y.tolist(), y.dtype) == ([[0, 0, 1], [1, 0, 0]], np.float32)


def test_mixes_follow_one_another_and_the_seed_in_a_pipeline():
    columns = ("x", "y")
    batches = pipe.input(*columns).window(columns, columns, 3, 3, collate.mixup(num_classes=7))
    p = batches.map(columns, columns, collate.cutmix()).output(*columns)
    rows = list(zip(flat_images(7, (9, 9, 3)), range(7), strict=True))
    first, again, other = (list(p.stream(rows, seed=seed)) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0][1], other[0][1])
    assert [len(x) for x, _ in first] == [3, 3, 1]
    for _, y in first:
        np.testing.assert_allclose(y.sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [0, 1], "num_classes="),
        ({"num_classes": 2}, [0, 2], "one is 2"),
        ({"num_classes": 2}, [0, -1], "one is -1"),
        ({"num_classes": 2}, [0.5, 1], "whole class numbers"),
        ({"num_classes": 2}, 1, "after the one that makes batches"),
        ({"num_classes": 2}, [0, 1, 1], "3 labels"),
        ({"num_classes": 2}, np.eye(2, 3), "num_classes is 2"),
        ({}, [[0], [5]], r"shaped \(rows,\)"),
        ({"alpha": 0}, [0, 1], "alpha"),
        ({"p": 2}, [0, 1], "p must"),
    ],
)
def test_labels_and_arguments_that_do_not_fit_are_named(mix, options, labels, message):
    with pytest.raises(ValueError, match=message):
        mix(**options)(flat_images(2, (8, 8)), labels)
