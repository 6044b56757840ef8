import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from flowline_ops import collate


def test_each_column_is_stacked_and_keeps_its_type():
    x, y, weight, flag = collate.stack()([np.ones((2, 3), np.uint8)] * 4, [1, 2, 3, 4], [0.5] * 4, [True] * 4)
    assert (x.shape, y.tolist()) == ((4, 2, 3), [1, 2, 3, 4])
    assert [batch.dtype.name for batch in (x, y, weight, flag)] == ["uint8", "int64", "float64", "bool"]


def test_one_column_gives_one_array_of_its_own():
    row = np.zeros(3)
    batch = collate.stack()([row])
    assert batch.shape == (1, 3) and not np.shares_memory(batch, row)


@pytest.mark.parametrize("rows", [["a", "bc"], [b"a\0", b"\0"], [Path("a")], [None], [["x"], []]])
def test_what_is_not_numbers_stays_a_list(rows):
    assert collate.stack()(rows) == rows
    assert collate.pad()(rows) == rows


def test_dicts_lists_and_pillow_images_are_stacked():
    batch = collate.stack()([{"box": (1, 2), "id": "a"}, {"id": "b", "box": [3, 4]}])
    assert (batch["box"].tolist(), batch["id"]) == ([[1, 2], [3, 4]], ["a", "b"])
    assert collate.stack()([Image.new("RGB", (3, 2))] * 5).shape == (5, 2, 3, 3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [np.zeros((2, 3))] * 2 + [np.zeros((2, 1))],
            r"Row 2 of .*column 1 has shape \(2, 1\), but row 0 has \(2, 3\)",
        ),
        ([np.zeros(1), np.zeros(3), np.zeros(3)], r"Row 0 .* \(1,\), but row 1 has \(3,\).*collate\.pad"),
        ([1, None, 3], "Row 1 .* is None"),
        ([None, np.zeros(2), np.zeros(2)], "Row 0 .* is None"),
        ([1, 2, "3"], "Row 2 .* is '3'"),
        ([2**63 + 1, -1, 0], "fit one array"),
        ([{"a": 1}, {"a": 1}, {"b": 1}], r"Row 2 .*\['b'\]"),
        ([{"a": [1]}, {"a": [1]}, {"a": [1, 2]}], "Row 2 .*key 'a'"),
    ],
)
def test_the_row_that_does_not_fit_is_named(rows, message):
    with pytest.raises(ValueError, match=message):
        collate.stack()([0, 1, 2], rows)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.lists(st.integers(-9, 9), max_size=7), min_size=1),
    st.sampled_from(["left", "right"]),
    st.integers(1, 4),
)
def test_padding_loses_nothing_and_the_mask_marks_what_is_real(rows, side, multiple):
    batch, lengths, mask = collate.pad(-100, lengths=True, mask=True, side=side, multiple_of=multiple)(rows)
    width = batch.shape[1]
    assert width % multiple == 0 and 0 <= width - max(map(len, rows)) < multiple
    assert (batch.dtype, lengths.tolist()) == (np.int64, [len(row) for row in rows])
    fills = [[-100] * (width - len(row)) for row in rows]
    assert batch.tolist() == [
        row + fill if side == "right" else fill + row for row, fill in zip(rows, fills, strict=True)
    ]
    assert np.array_equal(mask, batch != -100)


def test_each_column_has_its_own_length_and_value():
    pad = pickle.loads(pickle.dumps(collate.pad((0, -100, 0), lengths=True)))
    sound, text, speaker, lengths = pad([np.ones(3, np.float32), np.ones(1, np.float32)], [[7], [8, 9]], [4, 5])
    assert (sound.dtype, sound.tolist(), lengths.tolist()) == (np.float32, [[1, 1, 1], [1, 0, 0]], [3, 1])
    assert (text.tolist(), speaker.tolist()) == ([[7, -100], [8, 9]], [4, 5])


def test_any_axes_can_be_padded():
    mels, mask = collate.pad(axis=-1, mask=True)([np.ones((80, 2)), np.ones((80, 5))])
    assert (mels.shape, mask.sum(axis=1).tolist()) == ((2, 80, 5), [2, 5])
    images, sizes, mask = collate.pad(axis=(0, 1), lengths=True, mask=True)([np.ones((2, 5, 3)), np.ones((4, 1, 3))])
    assert (images.shape, sizes.tolist()) == ((2, 4, 5, 3), [[2, 5], [4, 1]])
    assert np.array_equal(mask, images[..., 0])


def test_a_row_without_boxes_is_all_padding():
    assert collate.pad(-1)([[], [[1, 2, 3, 4]]]).tolist() == [[[-1] * 4], [[1, 2, 3, 4]]]


def test_a_tokenizers_dicts_are_padded_key_by_key():
    batch = collate.pad(length=3)([{"ids": [5, 6], "label": 1}, {"ids": [7], "label": 0}])
    assert (batch["ids"].tolist(), batch["label"].tolist()) == ([[5, 6, 0], [7, 0, 0]], [1, 0])


@pytest.mark.parametrize(
    ("pad", "columns", "message"),
    [
        (collate.pad(length=2), [[[1], [1, 2, 3]]], "Row 1 .* 3 values"),
        (collate.pad(), [[np.ones((2, 3)), np.ones((2, 4))]], "Row 1 .*axis="),
        (collate.pad(), [[[1, 2], 3]], "Row 1 "),
        (collate.pad(), [[[1, 2], None]], "Row 1 .* is None"),
        (collate.pad(axis=2), [[[1]]], "no axis 2"),
        (collate.pad(-1), [[np.ones(2, np.uint8)]], "uint8, which cannot hold fill=-1"),
        (collate.pad(np.nan), [[[1, 2]]], "cannot hold"),
        (collate.pad(mask=True), [[1], [[1, 2]]], "sequences first"),
        (collate.pad((0, 1)), [[[1]]], "2 values for 1 columns"),
    ],
)
def test_pad_never_cuts_wraps_or_guesses(pad, columns, message):
    with pytest.raises(ValueError, match=message):
        pad(*columns)


@pytest.mark.parametrize("rows", [[[2**63 + 1, -1], [1, 2]], [np.uint64(2**63 + 1), np.int64(1)]])
def test_integers_never_turn_into_rounded_floats(rows):
    with pytest.raises(ValueError, match="too far apart"):
        collate.stack()(rows)
    with pytest.raises(ValueError, match="too far apart"):
        collate.pad()([[row] for row in rows])


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_mask_over_several_axes_follows_their_order_and_the_side(side):
    pad = collate.pad(axis=(2, 0, 1), mask=True, side=side)
    volumes, mask = pad([np.ones((2, 5, 1)), np.ones((4, 1, 3)), []])
    assert np.array_equal(mask, volumes.transpose(0, 3, 1, 2))
    assert mask.sum(axis=(1, 2, 3)).tolist() == [10, 12, 0]
    assert mask[0, 0, 0, 0] == (side == "right")


def test_tuples_are_batched_field_by_field_and_each_field_keeps_its_type():
    x, label, weight, name = collate.stack()(
        [(np.ones(3, np.float32), 1, 2.5, "a"), (np.ones(3, np.float32), 2, 1.0, "b")]
    )
    assert (x.shape, x.dtype, label.dtype, weight.tolist(), name) == ((2, 3), "float32", "int64", [2.5, 1], ["a", "b"])
    Example = namedtuple("Example", "ids label")
    batch, mask = collate.pad(mask=True)([Example([5, 6], 0), Example([7], 1)])
    assert (batch.ids.tolist(), batch.label.tolist(), mask.sum()) == ([[5, 6], [7, 0]], [0, 1], 3)
    with pytest.raises(ValueError, match=r"Row 1 .* 1 fields.*as a list"):
        collate.pad()([(5, 6), (7,)])


def test_a_tensor_of_a_type_that_numpy_lacks_is_named():
    class Bfloat16:
        ndim = 1

        def __array__(self, dtype=None, copy=None):
            raise TypeError("Got unsupported ScalarType BFloat16")

    for operator in collate.stack(), collate.pad():
        with pytest.raises(ValueError, match=r"Row 0 .*BFloat16.*\.float\(\)"):
            operator([Bfloat16()])


TOKENIZED = [
    {"input_ids": [5, 6], "attention_mask": [1, 1], "token_type_ids": [0, 1], "labels": [3, 4], "id": "a"},
    {"input_ids": [7], "attention_mask": [1], "token_type_ids": [0], "labels": [2], "id": "b"},
]
IMAGES = [np.ones((5, 9, 3), np.uint8), np.ones((7, 6, 3), np.uint8)]
BOXES = [[[0, 0, 2, 3], [1, 1, 4, 4]], []]


def last_rows(batch):
    return {key: np.asarray(rows[-1]).tolist() for key, rows in batch.items()}


def test_each_key_has_its_own_fill_and_the_others_get_0():
    batch = collate.pad({"input_ids": 99, "labels": -100})(TOKENIZED)
    assert last_rows(batch) == {
        "input_ids": [7, 99],
        "attention_mask": [1, 0],
        "token_type_ids": [0, 0],
        "labels": [2, -100],
        "id": "b",
    }


@pytest.mark.parametrize("token", [1, 50256])
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_pad_token_never_goes_into_an_attention_mask(token, side):
    for batch in collate.pad(token, side=side)(TOKENIZED), collate.pad((token, 0), side=side)(TOKENIZED, [0, 1])[0]:
        assert np.array_equal(batch["attention_mask"], batch["input_ids"] != token)
        assert batch["token_type_ids"][1].tolist() == [0, 0]
    ids, mask = collate.pad(token, side=side)([[5, 6], [7]], [[True, True], [True]])
    assert np.array_equal(mask, ids != token)


@pytest.mark.parametrize("one", [1, 1.0])
def test_a_column_that_may_be_a_mask_needs_a_fill_of_its_own(one):
    ids, mask = [[5, 6], [7]], [[one, one], [one]]
    for columns in (ids, mask), (mask, ids), ([{"ids": a, "keep": b} for a, b in zip(ids, mask, strict=True)],):
        with pytest.raises(ValueError, match=r"as a mask does.*fill="):
            collate.pad(9)(*columns)
    assert [batch[1].tolist() for batch in collate.pad([9, 0])(ids, mask)] == [[7, 9], [1, 0]]


@pytest.mark.parametrize(
    ("axis", "values", "masks"),
    [
        (-1, [np.full((80, n), -3.5) for n in (5, 2)], [np.ones(n, int) for n in (5, 2)]),
        ([0, (0, 1)], [np.arange(n) + 4 for n in (5, 2)], [np.tri(n, dtype=int) for n in (5, 2)]),
    ],
    ids=["beside spectrograms", "square"],
)
def test_a_mask_is_known_whatever_the_layout(axis, values, masks):
    with pytest.raises(ValueError, match=r"column 1 .* as a mask does"):
        collate.pad(-100, axis=axis)(values, masks)
    assert collate.pad([-100, 0], axis=axis)(values, masks)[1].min() == 0


def test_a_pixel_mask_gets_zeros_and_a_map_of_two_classes_gets_the_fill():
    rows = [{"image": np.full((n, n, 3), 7), "pixel_mask": np.ones((n, n)), "classes": np.eye(n)} for n in (5, 2)]
    batch = collate.pad(255, axis=(0, 1))(rows)
    assert (batch["pixel_mask"][1].sum(), batch["classes"][1, -1, -1]) == (4, 255)


@pytest.mark.parametrize("width", [2, 5, 6, 8, 9])
def test_points_and_boxes_with_classes_or_angles_keep_their_width(width):
    boxes = [np.ones((count, width)) for count in (3, 1)]
    assert collate.pad(axis=(0, 1), multiple_of=16)(IMAGES, boxes)[1].shape == (2, 16, width)
    with pytest.raises(ValueError, match="may be boxes"):
        collate.pad(axis=-1, multiple_of=16)([{"mel": np.ones((8, 20)), "boxes": boxes[0]}])


def test_one_fill_serves_every_column_that_is_no_mask():
    assert [batch[1].tolist() for batch in collate.pad(-1)([[5, 6], [7]], [[0, 3], [1]])] == [[7, -1], [1, -1]]
    assert collate.pad(-1)([[1, 1], [0]], [3, 4])[0].tolist() == [[1, 1], [0, -1]]


def test_each_column_has_its_own_axis_length_and_multiple():
    pad = collate.pad([0, -100, 0], axis=[-1, 0, None], length=[6, None, None], multiple_of=[1, 4, 4], mask=True)
    mels, tokens, voices, mask = pad([np.ones((8, 2)), np.ones((8, 5))], [[1], [2, 3]], [np.ones(3)] * 2)
    assert (mels.shape, voices.shape, mask.sum(axis=1).tolist()) == ((2, 8, 6), (2, 3), [2, 5])
    assert tokens.tolist() == [[1, -100, -100, -100], [2, 3, -100, -100]]


@pytest.mark.parametrize("axis", [(0, 1), [(0, 1), (0, 1), 0, 0], ((0, 1), (0, 1), 0, 0)])
def test_the_coordinates_of_boxes_are_not_padded_with_their_images(axis):
    masks = [image[..., 0] for image in IMAGES]
    batches = collate.pad(axis=axis, multiple_of=8)(IMAGES, masks, BOXES, [[3, 1], []])
    assert [batch.shape for batch in batches] == [(2, 8, 16, 3), (2, 8, 16), (2, 8, 4), (2, 8)]
    assert batches[2][0, :2].tolist() == BOXES[0]


def test_options_reach_nested_keys_and_the_fields_of_tuples():
    rows = [{"image": image, "target": {"boxes": boxes}} for image, boxes in zip(IMAGES, BOXES, strict=True)]
    for fill in {"boxes": -1}, {"target": {"boxes": -1}}, {"target": -1}:
        batch = collate.pad(fill, axis={"image": (0, 1)}, multiple_of={"image": 8})(rows)
        assert (batch["image"].shape, batch["target"]["boxes"][1].tolist()) == ((2, 8, 16, 3), [[-1] * 4] * 2)
    Pair = namedtuple("Pair", "source target")
    for fill in (0, -100), [(0, -100)], {"target": -100}:
        batch = collate.pad(fill)([Pair([1, 2], [3]), Pair([4], [5, 6])])
        assert (batch.source[1].tolist(), batch.target[0].tolist()) == ([4, 0], [3, -100])


@pytest.mark.parametrize(
    ("pad", "columns"),
    [
        (collate.pad(axis=-1, multiple_of=8), [[np.ones((80, 9))] * 2, [np.ones((2, 4))] * 2]),
        (collate.pad(axis=(0, 1), multiple_of=8), [IMAGES, [[0, 0, 2, 3]] * 2]),
        (collate.pad(length=8), [[[5, 6], [7]], [[0.1, 0.1, 0.5, 0.5]] * 2]),
        (collate.pad(length=8), [[{"ids": [5, 6, 7, 8], "bbox": [0, 0, 2, 3]}]]),
    ],
)
def test_what_may_be_coordinates_is_refused_rather_than_padded(pad, columns):
    with pytest.raises(ValueError, match=r"boxes.*axis="):
        pad(*columns)


def test_four_tokens_or_four_labels_are_not_taken_for_a_box():
    assert [batch.shape for batch in collate.pad(length=8)([[5, 6]], [[1, 2, 3, 4]])] == [(1, 8), (1, 8)]
    batches = collate.pad(axis=(0, 1), multiple_of=8)(IMAGES[:1], [np.ones((4, 4))], [[1, 2, 3, 4]])
    assert [batch.shape for batch in batches] == [(1, 8, 16, 3), (1, 8, 4), (1, 8)]


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"fill": {"input_id": 1}}, [TOKENIZED], "'input_id', which the rows lack.*'input_ids'"),
        ({"fill": {"ids": 1}}, [[[1]], [[2]]], "for columns, give a list"),
        ({"fill": [1, 0]}, [TOKENIZED], "Give a dict"),
        ({"axis": [0, 1]}, [IMAGES], "are a tuple"),
        ({"axis": {"a": "x"}}, [], "axis must"),
        ({"fill": "<pad>"}, [], "fill must"),
        ({"multiple_of": [8, None]}, [], "multiple_of must"),
    ],
)
def test_an_option_that_does_not_fit_the_rows_is_named(options, columns, message):
    with pytest.raises(ValueError, match=message):
        collate.pad(**options)(*columns)
