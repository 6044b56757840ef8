from itertools import islice

import pytest

from flowline import SchemaError, mix, pipe
from tests.training.test_resume import Counting, Reiterable

same = pipe.input("n").output("n")
KINDS = {"indexable": lambda rows: rows, "stream": Reiterable, "dataset": lambda rows: same.dataset(rows, shuffle=True)}


@pytest.mark.parametrize("kind", KINDS)
def test_until_first_ends_with_the_first_source_to_end(kind):
    rows = list(same.dataset(mix([KINDS[kind](range(900)), range(900, 1000)], [2, 1], until="first")))
    assert [n for n in rows if n >= 900] == list(range(900, 1000))
    assert len(set(rows)) == len(rows) == pytest.approx(300, abs=70)


def test_until_first_has_a_length_and_reaches_other_rows_in_each_shuffled_epoch():
    mixed = mix([range(900), range(900, 1000)], until="first")
    shards = [same.dataset(mixed, shuffle=True, shard=(rank, 3)) for rank in range(3)]
    first, second = ({n for ds in shards for n in ds} for _ in range(2))
    assert sum(map(len, shards)) == len(first) == len(second) == 200
    assert first != second and first & second >= set(range(900, 1000))
    assert list(same.dataset(mixed)) == list(mixed)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("large", [range(900), Reiterable(range(900))])
@pytest.mark.parametrize("kind", ["indexable", "dataset"])
def test_forever_holds_the_weights_and_starts_a_source_again_in_a_new_order(kind, large, shuffle):
    def dataset():
        mixed = mix([large, KINDS[kind](range(900, 1000))], until="forever")
        return same.dataset(mixed, shuffle=shuffle and kind == "indexable" and isinstance(large, range))

    epoch = iter(ds := dataset())
    small = [n for n in islice(epoch, 5000) if n >= 900]
    assert len(small) == pytest.approx(2500, abs=150)
    laps = {tuple(small[at : at + 100]) for at in range(0, 2000, 100)}
    assert len(laps) == 20 and all(sorted(lap) == list(range(900, 1000)) for lap in laps)
    (resumed := dataset()).load_state_dict(ds.state_dict())
    assert list(islice(resumed, 300)) == list(islice(epoch, 300))


def test_an_endless_mix_has_one_order_however_it_is_read_and_jumps_to_any_epoch():
    sources = [Counting(70), Counting(3)]
    mixed = mix(sources, [3, 1], until="forever")
    whole = list(islice(mix([range(70), range(3)], [3, 1], until="forever"), 6000))
    ds = same.dataset(mixed, shard=(1, 2), steps_per_epoch=1000)
    assert [n for _ in range(3) for n in ds] == whole[1::2] == list(islice(same.stream(mixed), 1, 6000, 2))
    sources[0].read.clear()
    ds.set_epoch(10**8)
    assert len(list(ds)) == 1000 > len(sources[0].read)
    with pytest.raises(TypeError, match="no length"):
        len(same.dataset(mixed))


def test_a_failure_in_an_endless_mix_names_the_row_in_its_sources():
    p = pipe.input("n").map("n", "n", lambda n: 1 // n, on_error="skip").output("n")
    list(ds := p.dataset(mix([[1, 1], [1, 0, 1]], until="forever"), steps_per_epoch=50))
    assert {failure.row for failure in ds.failures} == {3}


def test_what_cannot_go_on_forever_is_refused():
    for source in ([], Reiterable([]), iter([1])):
        with pytest.raises(SchemaError, match="forever"):
            list(islice(same.dataset(mix([[1], source], until="forever")), 99))
    with pytest.raises(ValueError, match="saved with"):
        same.dataset(mix([[1], [2]], until="first")).load_state_dict(same.dataset(mix([[1], [2]])).state_dict())
