import pickle
import random
from itertools import islice

import numpy as np
import pytest

from flowline import SchemaError, pipe
from flowline_ops import collate
from tests.training.test_resume import rows_and_states


def documents(count, longest, seed=0):
    """No token comes twice, and none is 0."""
    choose = random.Random(seed)
    return [[1000 * n + at + 1 for at in range(choose.randint(0, longest))] for n in range(count)]


def packed(rows, length, **options):
    return [row.tolist() for row in pipe.input("x").pack("x", "x", length, **options).output("x").stream(rows)]


@pytest.mark.parametrize("pool", [1, 7, 1000])
@pytest.mark.parametrize(("overlong", "longest"), [("raise", 16), ("split", 50), ("truncate", 50)])
def test_packed_rows_unpack_into_the_sequences_with_the_same_cuts_in_every_column(overlong, longest, pool):
    docs = documents(100, longest)
    names = ("x", "y", "position", "number")
    chain = pipe.input("x").map("x", "y", lambda x: -np.array(x, np.int32))
    p = chain.pack(("x", "y"), names, 16, pool=pool, overlong=overlong, fill=(0, -100)).output(*names)
    found, stream = [], p.stream(docs, stats=True)
    for x, y, position, number in stream:
        assert (x.shape, x.dtype, y.dtype) == ((16,), np.int64, np.int32)
        assert y.tolist() == np.where(number, -x, -100).tolist()
        assert not x[number == 0].any() and not position[number == 0].any()
        for own in (number == n for n in range(1, number.max() + 1)):
            assert position[own].tolist() == list(range(own.sum()))
            found.append(x[own].tolist())
    kept = [doc[:16] for doc in docs] if overlong == "truncate" else docs
    assert sorted(found) == [doc[at : at + 16] for doc in kept for at in range(0, len(doc), 16)]
    if overlong != "raise":
        assert stream.stats()[overlong]["rows_out"] == sum(len(doc) > 16 for doc in docs) > 0


def test_rows_are_nearly_full():
    assert np.count_nonzero(rows := packed(documents(2000, 300), 512)) / np.size(rows) > 0.99


def test_pack_takes_bytes_frames_and_rounds_of_nothing():
    assert packed([b"ab", b"c"], 4) == [[97, 98, 99, 0]]
    assert packed([np.ones((1, 2)), [], np.ones((1, 2))], 3, fill=0.5) == [[[1, 1], [1, 1], [0.5, 0.5]]]
    assert packed([[], []], 4) == packed([], 4) == []


def test_expanded_rows_are_packed_and_batched_across_their_parents():
    chain = pipe.input("n").flat_map("n", "x", lambda n: [[n], [n] * 3]).pack("x", "x", 2, overlong="truncate", pool=4)
    p = pickle.loads(pickle.dumps(pipe.input("x").pack("x", "x", 2, overlong="split").output("x")))
    assert len(list(p.stream([[1, 2, 3]]))) == 2
    batches = chain.window("x", "batch", 4, 4, collate.stack()).output("batch").stream([1, 2, 3, 4])
    assert [batch.tolist() for batch in batches] == [[[1, 2], [1, 1], [2, 2], [3, 4]], [[3, 3], [4, 4]]]


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        ([[1] * 5], {}, 'overlong="split"'),
        (["text"], {}, "sequences of numbers"),
        ([3], {}, "sequences of numbers"),
        ([[1, None]], {}, "sequences of numbers"),
        ([np.ones(2, np.uint16)], {"fill": -100}, "cannot hold"),
        ([[1]], {"fill": 0.5}, "cannot hold"),
        ([np.ones((1, 2)), np.ones((1, 1))], {}, "shapes"),
        ([], {"fill": (0, 0)}, "one for each"),
        ([], {"overlong": "drop"}, "'truncate'"),
        ([], {"pool": 0}, "pool"),
    ],
)
def test_pack_names_what_is_wrong(rows, options, reason):
    with pytest.raises((ValueError, SchemaError), match=reason):
        packed(rows, 4, **options)


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="2 items in 'x' and 1 in 'y'"):
        list(pipe.input("x", "y").pack(("x", "y"), ("x", "y"), 4).output("x").stream([([1, 2], [1])]))


@pytest.mark.parametrize("max_rows", [None, 3])
@pytest.mark.parametrize("by", ["x", "seconds"])
def test_buckets_hold_every_row_once_within_their_bounds(by, max_rows):
    docs = documents(500, 40)
    chain = pipe.input("n", "x").map("x", "seconds", lambda x: len(x) / 4)
    total = 100 if by == "x" else 25.0
    p = chain.bucket(
        ("n", "x"), "batch", by, total, lambda n, x: [*zip(n, x, strict=True)], max_rows=max_rows, pool=200
    )
    batches = list(p.output("batch").stream(enumerate(docs), seed=0))
    assert sorted(row for batch in batches for row in batch) == list(enumerate(docs))
    longest = [max(len(x) for _, x in batch) for batch in batches]
    padded = [len(batch) * most for batch, most in zip(batches, longest, strict=True)]
    assert max(padded) <= 100 and max(map(len, batches)) <= (max_rows or 200)
    assert sum(padded) < 1.06 * sum(map(len, docs))
    assert abs(np.corrcoef(longest[:35], range(35))[0, 1]) < 0.5


@pytest.mark.parametrize(("size", "reason"), [(9, "max_total is 8"), (-1, "a length"), (None, "a length")])
def test_bucket_names_a_length_that_cannot_fit(size, reason):
    with pytest.raises(ValueError, match=reason):
        list(pipe.input("n").bucket("n", "batch", "n", 8, list).output("batch").stream([1, size]))


VERBS = {
    "pack": lambda chain, size: chain.pack("x", "x", size, pool=10, overlong="split").map("x", "x", np.ndarray.tolist),
    "bucket": lambda chain, size: chain.bucket("x", "x", "x", 4 * size, list, pool=10, workers=2),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_resume_is_exact_and_makes_one_round_again(verb):
    docs, read = documents(45, 20), []

    def dataset(size=12):
        chain = pipe.input("x").map("x", "x", lambda x: read.append(x) or x)
        return VERBS[verb](chain, size).output("x").dataset(docs, shuffle=True)

    expected, states = rows_and_states(dataset())
    for position, state in enumerate(states):
        (ds := dataset()).load_state_dict(state)
        read.clear()
        assert list(islice(ds, 999)) == expected[position:]
    assert len(read) == 5
    with pytest.raises(ValueError, match="different pipeline"):
        dataset(13).load_state_dict(states[1])
