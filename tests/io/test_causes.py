"""A file that is not what its name says is refused with the cause, by every reader."""

import gzip
import io
import zipfile
from pathlib import Path

import pytest

from flowline.io import CSV, JSON, YAML, Bytes, DataError, Excel, JSONLines, NumPy, Parquet, Pickle, Text
from flowline_ops import archive, audio, image, text, video

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"
TEXTS, BINARIES = [CSV, JSON, JSONLines, YAML, Text], [Excel, Parquet, NumPy, Pickle]


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as packed:
        for name, contents in members.items():
            packed.writestr(name, contents)
    return file.getvalue()


def assert_refused(kind, name, contents, cause):
    Path(name).write_bytes(contents)
    for read in kind(name).load, lambda: list(kind(name).rows()):
        with pytest.raises(DataError, match=cause):
            read()


@pytest.mark.parametrize("name", ["t", "t.gz", "t.zst"])
@pytest.mark.parametrize("kind", TEXTS + BINARIES)
def test_a_git_lfs_pointer(kind, name):
    assert_refused(kind, name, POINTER, "Git LFS pointer")


@pytest.mark.parametrize("source", ["t", "t.gz", POINTER], ids=["path", "compressed", "bytes"])
@pytest.mark.parametrize("operator", [image.load, audio.decode, video.frames, text.lines, archive.members])
def test_a_git_lfs_pointer_in_an_operator(operator, source):
    for name in "t", "t.gz":
        Path(name).write_bytes(POINTER)
    with pytest.raises(ValueError, match="Git LFS pointer"):
        list(operator()(source))


@pytest.mark.parametrize("node", [JSONLines, lambda path: Text(path, lines=True)])
def test_no_line_is_added_to_a_git_lfs_pointer(node):
    Path("t").write_bytes(POINTER)
    with pytest.raises(DataError, match="Git LFS pointer"):
        node("t").append(["row"])
    assert Bytes("t").load() == POINTER


@pytest.mark.parametrize("kind", [CSV, JSON, *BINARIES])
def test_an_empty_file(kind):
    assert_refused(kind, "t", b"", "is empty")


@pytest.mark.parametrize(
    ("kind", "name"), [*((kind, "t") for kind in (*TEXTS, Parquet, NumPy, Pickle)), (CSV, "t.gz"), (NumPy, "t.npz")]
)
def test_a_zip(kind, name):
    assert_refused(kind, name, zipped({"a.csv": "n\n1\n"}), "is a zip archive")


@pytest.mark.parametrize("name", ["t", "t.xz", "t.zst"])
@pytest.mark.parametrize("kind", TEXTS + BINARIES)
def test_a_compression_that_the_name_does_not_tell(kind, name):
    assert_refused(kind, name, gzip.compress(b"1\n"), r"End its name in \.gz")


COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".ljust(1536, b"\0")
ENCRYPTED = {
    "t.xlsx": COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le").ljust(128, b"\0"),
    "t.xls": COMPOUND_FILE + b"\x09\x08\x10\0\0\x06\x05\0" + bytes(12) + b"\x2f\0\x36\0",
    "t.ods": zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:file-entry><manifest:encryption-data/></manifest:file-entry>",
        }
    ),
    "t.parquet": b"PARE" + bytes(50) + b"\x10\0\0\0PARE",
}


@pytest.mark.parametrize("name", ENCRYPTED)
def test_a_password(name):
    assert_refused(Parquet if "parquet" in name else Excel, name, ENCRYPTED[name], "needs a password")


def test_a_subclass_with_a_format_of_its_own_is_left_alone():
    class Zipped(Text):
        def read(self, file):
            return zipfile.ZipFile(file).read("text").decode()

        def write(self, file, data):
            file.write(zipped({"text": data}))

    Zipped("t.zip").save("hello")
    assert Zipped("t.zip").load() == "hello"


@pytest.mark.parametrize("kind", [JSON, JSONLines])
@pytest.mark.parametrize("written", ['{"a": 1, "b": 2, "a": 1}', '[{"x": {"a": 1, "\\u0061" : 2}}]'])
def test_a_repeated_json_key(kind, written):
    assert_refused(kind, "t", written.encode(), "repeats the key 'a'")
