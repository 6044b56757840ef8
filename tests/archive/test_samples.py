import pickle

import pytest

from flowline import pipe
from flowline.io import Files
from flowline_ops import DamagedFileError, archive
from tests.archive.test_members import KINDS, packed

FILES = [("v1.0/a.cls", b"1"), ("v1.0/._a.jpg", b"junk"), ("v1.0/a.JPG", b"A"), ("v1.0/a.seg.png", b"mask")]
FILES += [("LICENSE", b""), ("v1.0/b.jpg", b"B"), ("v1.0/.DS_Store", b""), ("v1.0/b.cls", b"")]
ROWS = [("v1.0/a", b"A", b"1"), ("v1.0/b", b"B", b"")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_is_the_files_that_share_a_key(kind):
    samples = pickle.loads(pickle.dumps(archive.samples("jpg", "cls")))
    assert list(samples(packed(kind, FILES))) == ROWS


def test_a_field_may_have_alternatives_or_dots():
    assert [row[1] for row in archive.samples("seg.png;.jpg")(packed("tar", FILES))] == [b"mask", b"B"]


def test_a_sample_that_lacks_a_field_is_named_and_pairs_with_no_other():
    shard = packed("tar", [("a.jpg", b"A"), ("b.cls", b"2"), ("c.png", b"C")])
    with pytest.raises(DamagedFileError, match=r"sample 'a' in .* lacks 'cls', and has 'jpg'"):
        list(archive.samples("jpg", "cls")(shard))
    rows = list(archive.samples("jpg", "cls", missing="none")(shard))
    assert rows == [("a", b"A", None), ("b", None, b"2"), ("c", None, None)]


def test_a_field_that_stands_apart_from_its_sample_is_not_taken_for_missing():
    samples = archive.samples("jpg", "cls", missing="none")
    with pytest.raises(DamagedFileError, match=r"sample 'a' in .* has its 'cls' apart"):
        list(samples(packed("tar", [("a.jpg", b"A"), ("b.jpg", b"B"), ("a.cls", b"1")])))
    assert len(list(samples(packed("tar", [("a.jpg", b"A"), ("b.jpg", b"B"), ("a.jpg", b"A")])))) == 3


def test_a_field_that_comes_twice_is_an_error():
    with pytest.raises(DamagedFileError, match="'jpg' twice"):
        list(archive.samples("jpg")(packed("tar", [("a.jpg", b"1"), ("a.JPG", b"2")])))


def test_a_shard_that_is_cut_between_two_samples_is_an_error():
    with pytest.raises(DamagedFileError, match="cut short"):
        list(archive.samples("jpg")(packed("tar", [("a.jpg", b"1"), ("b.jpg", b"2")])[: 3 * 512]))


@pytest.mark.parametrize(("fields", "options"), [((), {}), ((["jpg"],), {}), (("jpg",), {"missing": "skip"})])
def test_bad_arguments_are_refused(fields, options):
    with pytest.raises(ValueError, match=r"field|missing"):
        archive.samples(*fields, **options)


def test_shards_are_read_by_the_verb_or_as_a_source(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.tar").write_bytes(packed("tar", FILES))
    shards, columns, samples = Files(tmp_path / "{0..1}.tar"), ("key", "jpg", "cls"), archive.samples("jpg", "cls")
    assert list(pipe.input("path").flat_map("path", columns, samples).output(*columns).stream(shards)) == ROWS * 2
    assert list(pipe.input(*columns).output(*columns).stream(shards.flat_map(samples))) == ROWS * 2
    with pytest.raises(ValueError, match="does not give the columns jpg, cls"):
        list(pipe.input("jpg", "cls").output("cls").stream(shards.flat_map(samples)))
