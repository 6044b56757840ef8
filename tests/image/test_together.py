import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng
from PIL import Image
from scipy import ndimage

from flowline import pipe
from flowline_ops import image
from tests.image.helpers import noise

ALL = ("image", "mask", "boxes", "labels")
sides = st.integers(20, 70)
upright = st.one_of(
    st.builds(image.random_crop, st.tuples(sides, sides), padding=st.integers(0, 9)),
    st.builds(image.center_crop, sides),
    st.builds(image.pad, st.tuples(*[st.integers(0, 9)] * 4)),
    st.just(image.random_flip(vertical=0.5)),
    st.just(image.random_affine(0, translate=(0.4, 0.4))),
    st.just(image.color_jitter(0.5, 0.5)),
    st.just(image.gaussian_blur(5)),
    st.just(image.random_erasing()),
)
resampling = st.one_of(
    st.builds(image.resize, st.tuples(sides, sides)),
    st.builds(image.random_resized_crop, sides, scale=st.just((0.3, 1))),
    st.just(image.random_affine(180, (0.2, 0.2), (0.8, 1.3), (-20, 20, -20, 20), interpolation="bilinear")),
    st.just(image.trivial_augment()),
)


def scene(rng):
    """An image, a mask in which four boxes are painted with their labels, the boxes, and the labels."""
    height, width = rng.integers(50, 70, 2)
    mask, boxes = np.zeros((height, width), np.uint8), []
    for label, (x, y) in enumerate([(0, 0), (width // 2, 0), (0, height // 2), (width // 2, height // 2)], 1):
        left, top, right, bottom = box = np.array([x, y, x + 16, y + 16]) + rng.integers(0, 8, 4)
        mask[top:bottom, left:right] = label
        boxes.append(box)
    return noise(height, width, 3), mask, np.array(boxes), [1, 2, 3, 4]


def painted_boxes(mask):
    found = enumerate(ndimage.find_objects(mask), 1)
    return {label: [at[1].start, at[0].start, at[1].stop, at[0].stop] for label, at in found if at}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(upright, min_size=1, max_size=4), st.integers(0, 2**32))
def test_a_box_painted_into_the_mask_is_exactly_that_box_after_cuts_and_flips(operators, seed):
    rng = default_rng(seed)
    img, mask, boxes, labels = image.together(*operators, kinds=ALL)(*scene(rng), rng=rng)
    assert img.shape[:2] == mask.shape
    assert dict(zip(labels, boxes.tolist(), strict=True)) == painted_boxes(mask)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(upright, max_size=2), resampling, st.lists(upright, max_size=2), st.integers(0, 2**32))
def test_a_box_painted_into_the_mask_is_still_that_box_after_resampling(before, operator, after, seed):
    rng = default_rng(seed)
    _, mask, boxes, labels = image.together(*before, operator, *after, kinds=ALL)(*scene(rng), rng=rng)
    painted = painted_boxes(mask)
    assert painted.keys() <= set(labels)
    is_upright = isinstance(operator, image.resize | image.random_resized_crop)
    for label, box in zip(labels, boxes, strict=True):
        if label in painted:
            # Every painted pixel has its centre in the box. A turned sliver, or a sharp corner, may hold no centre.
            slack = (np.array(painted[label]) - box) * (1, 1, -1, -1)
            assert slack.min() >= -0.501
            assert slack.max() <= 0.501 if is_upright else slack.max() <= 3 or (mask == label).sum() < 60
        elif is_upright:
            assert (box[2:] - box[:2]).min() <= 1


@pytest.mark.parametrize("seed", range(20))
def test_the_image_gets_what_the_operators_give_alone_and_the_mask_moves_with_it(seed):
    crop, turn = image.random_resized_crop(30, interpolation="nearest"), image.random_affine(40)
    operators, mask = (crop, image.random_flip(), turn), noise(40, 50).astype(np.int64)
    expected, rng = np.dstack([mask] * 3).astype(np.uint8), default_rng(seed)
    img, moved = pickle.loads(pickle.dumps(image.together(*operators)))(expected, mask, rng=default_rng(seed))
    for operator in operators:
        expected = operator(expected, rng=rng)
    assert np.array_equal(img, expected) and np.array_equal(moved, img[..., 0]) and moved.dtype == np.int64


def test_colour_operators_touch_only_images_and_nothing_given_is_changed_or_returned():
    both = image.together(image.color_jitter((2, 2)), image.gaussian_blur(3), image.random_erasing(1), kinds=ALL)
    columns = scene(default_rng(0))
    img, *rest = both(*columns)
    assert not np.array_equal(img, columns[0]) and np.array_equal(columns[0], scene(default_rng(0))[0])
    for new, old in zip(rest, columns[1:], strict=True):
        assert np.array_equal(new, old) and new is not old


def test_a_mask_has_its_own_fill():
    img, mask = image.together(image.pad((1, 0, 0, 0), fill=9), mask_fill=255)(np.uint8([[1]]), np.uint8([[2]]))
    assert (img.tolist(), mask.tolist()) == ([[9, 1]], [[255, 2]])


def test_an_object_that_leaves_takes_all_that_is_known_of_it():
    kinds = "image", "boxes", "labels", "labels", "masks", "keypoints"
    both = image.together(image.center_crop(4), kinds=kinds, min_size=1)
    boxes, masks = [[0, 0, 2, 4], [3, 1, 9, 3], [0, 0, 3, 4]], np.arange(3)[:, None, None] + np.zeros((4, 8), int)
    points = [[[1, 1, 2]] * 2, [[4, 2, 2], [7, 2, 2]], [[1, 1, 2]] * 2]
    _, *rest = both(noise(4, 8, 3), boxes, np.array([5, 6, 7]), {"name": ["a", "b", "c"]}, masks, points)
    assert [each if isinstance(each, dict) else each.tolist() for each in rest] == [
        [[1, 1, 4, 3]],
        [6],
        {"name": ["b"]},
        [[[1] * 4] * 4],
        [[[2, 2, 2], [5, 2, 0]]],
    ]


def test_what_was_cut_off_does_not_come_back_with_padding():
    both = image.together(image.center_crop(4), image.pad(4), kinds=("image", "boxes", "labels"))
    _, boxes, labels = both(noise(4, 8, 3), [[0, 0, 2, 4], [0, 0, 3, 4]], ["gone", "cut"])
    assert (boxes.tolist(), labels) == ([[4, 4, 5, 8]], ["cut"])


def test_a_mirror_image_swaps_left_and_right_key_points():
    eyes_and_nose = [[2, 1], [5, 1], [4, 3]]
    for flips, expected in (1, [[3, 1], [6, 1], [4, 3]]), (2, eyes_and_nose):
        both = image.together(*[image.random_flip(1)] * flips, kinds=("image", "keypoints"), flip_pairs=[(0, 1)])
        assert both(noise(4, 8, 3), eyes_and_nose)[1].tolist() == expected


def test_an_image_without_objects_keeps_none():
    both = image.together(image.random_affine(30), image.resize(9), kinds=("image", "boxes", "labels", "masks"))
    _, boxes, labels, masks = both(noise(20, 20, 3), [], [], [])
    assert (boxes.shape, labels, masks.shape) == ((0, 4), [], (0, 9, 9))


def test_in_a_pipeline_each_row_has_one_draw_which_the_seed_decides():
    both = image.together(image.random_crop(9), image.random_flip())
    p = pipe.input("img", "mask").map(("img", "mask"), ("img", "mask"), both).output("img", "mask")
    rows = [(noise(20, 20), noise(20, 20))] * 40
    results = np.array(list(p.stream(rows, seed=1)))
    assert np.array_equal(results[:, 0], results[:, 1]) and len(np.unique(results, axis=0)) > 30
    assert np.array_equal(results, list(p.stream(rows, seed=1)))


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"mask": noise(9, 10)}, r"image \(10, 10\), mask \(9, 10\)"),
        ({"labels": [1, 2]}, "one entry for each of the 1 boxes"),
        ({"boxes": [[5, 5, 2, 2]]}, "ends before it starts"),
        ({"boxes": [[0.1, 0.2, 0.5, 0.6]]}, "fractions"),
        ({"boxes": [[0, 0, np.nan, 2]]}, "Boxes are rows"),
        ({"boxes": [1, 1, 2, 2]}, "Boxes are rows"),
        ({"more": 1}, "5 columns for the 4 kinds"),
    ],
)
def test_columns_that_do_not_fit_each_other_are_refused(changed, cause):
    columns = {"image": noise(10, 10, 3), "mask": noise(10, 10), "boxes": [[1, 1, 2, 2]], "labels": [1]} | changed
    with pytest.raises((ValueError, TypeError), match=cause):
        image.together(image.random_flip(), kinds=ALL)(*columns.values())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: image.together(image.normalize()), "a step of its own"),
        (lambda: image.together(kinds=("image", "box")), "'boxes'"),
        (lambda: image.together(kinds=("boxes", "labels")), "'image' or a 'mask'"),
        (lambda: image.together(flip_pairs=[(0, 1), (1, 2)]), "twice"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()


def test_a_pillow_mask_gives_its_own_numbers():
    ids = np.uint8([[0, 1, 1], [1, 0, 0]])
    see_through = Image.fromarray(ids)
    see_through.info["transparency"] = 0
    for mask in see_through, Image.fromarray(ids > 0):
        _, moved = image.together(image.random_flip(p=1))(np.zeros((2, 3, 3), np.uint8), mask)
        assert moved.tolist() == ids[:, ::-1, None].tolist()
