import gzip
import io
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowline_ops import text
from flowline_ops._files import DamagedFileError, FileTooLargeError

LINES = ["naïve 音", "", "  indented\t", "form\x0cfeed and \u2028 stay", "last"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("closed", [True, False])
def test_line_endings_and_a_byte_order_mark_make_no_difference(ending, mark, closed):
    assert list(text.lines()((mark + ending.join(LINES) + ending * closed).encode())) == LINES


@settings(derandomize=True, deadline=None)
@given(st.text("a音\r\n", max_size=30), st.integers(30, 40), st.sampled_from(["utf-8", "utf-16"]))
def test_lines_are_pythons_wherever_a_block_ends(contents, limit, encoding):
    expected = [line.removesuffix("\n") for line in io.StringIO(contents, newline=None)]
    assert list(text.lines(encoding, max_length=limit)(contents.encode(encoding))) == expected


def test_a_pipe_gives_each_line_as_it_arrives():
    reading, writing = os.pipe()
    with open(reading, "rb") as source, ThreadPoolExecutor() as pool, open(writing, "wb", buffering=0) as sink:
        sink.write(b"first\nsec")
        lines = text.lines()(source)
        assert pool.submit(next, lines).result(timeout=10) == "first"
        sink.write(b"ond\n")
        sink.close()
        assert list(lines) == ["second"]


def test_a_path_and_open_files_read_alike_and_stay_open(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"one\ntwo\n")
    lines = pickle.loads(pickle.dumps(text.lines()))
    with open(path, "rb") as file, gzip.open(io.BytesIO(gzip.compress(path.read_bytes()))) as packed:
        for source in (path, str(path), file, file, packed):
            assert list(lines(source)) == ["one", "two"]


@pytest.mark.parametrize(
    ("contents", "line"),
    [
        (b"fine\n" * 50_000 + "café\n".encode("cp1252"), "50,001"),
        ("a\n音".encode()[:-1], "2"),
        ("a".encode("utf-16"), "1"),
    ],
    ids=["cp1252", "cut short", "utf-16"],
)
def test_another_encoding_is_an_error_that_names_the_file_the_line_and_the_fix(tmp_path, contents, line):
    (path := tmp_path / "old.txt").write_bytes(contents)
    with pytest.raises(DamagedFileError, match=rf"line {line} of .*old\.txt.*encoding="):
        list(text.lines()(path))


def test_a_line_past_the_limit_is_refused_and_the_limit_can_be_raised():
    contents = b"short\n" + b"x" * 200_000 + b"\nshort"
    with pytest.raises(FileTooLargeError, match=r"Line 2 .*max_length="):
        list(text.lines(max_length=199_999)(contents))
    assert [len(line) for line in text.lines(max_length=200_000)(contents)] == [5, 200_000, 5]


def test_a_long_file_is_read_in_constant_memory(tmp_path):
    (path := tmp_path / "long.txt").write_bytes((b"x" * 199 + b"\n") * 100_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in text.lines()(path)) == 100_000
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab音 \n", max_size=60), st.integers(1, 15), st.booleans(), st.data())
def test_chunks_cover_the_text_within_their_size_and_overlap(whole, size, whole_words, data):
    overlap = data.draw(st.integers(0, size - 1))
    previous_start, end = -1, 0
    for chunk, start in text.chunks(size, overlap, whole_words=whole_words)(whole):
        assert chunk == whole[start : start + len(chunk)]
        assert len(chunk) <= size
        assert max(previous_start + 1, end - overlap) <= start <= end < start + len(chunk)
        if end and not whole_words:
            assert (start, end) == (previous_start + size - overlap, previous_start + size)
        previous_start, end = start, start + len(chunk)
    assert end == len(whole)


def test_chunks_split_only_a_word_that_cannot_fit():
    words = [f"w{n**3}" for n in range(200)]
    for chunk, _ in text.chunks(40, overlap=12)(" ".join(words)):
        assert set(chunk.split()) <= set(words)
    assert list(text.chunks(4)("a bcdefg")) == [("a ", 0), ("bcde", 2), ("fg", 6)]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="overlap"):
        text.chunks(5, overlap=5)
    with pytest.raises(LookupError, match="utf-9"):
        text.lines("utf-9")
    with pytest.raises(TypeError, match="takes a str"):
        list(text.chunks(5)(b"bytes"))


def test_an_empty_cell_gives_no_chunks():
    assert list(text.chunks(5)(None)) == []
