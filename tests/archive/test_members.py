import gzip
import io
import os
import pickle
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from random import Random

import pytest

from flowline_ops import DamagedFileError, FileTooLargeError, archive

FILES = [("b/2.jpg", Random(0).randbytes(1500)), ("empty", b""), ("a/" + "é" * 120 + ".TXT", b"tabby")]
KINDS = ["tar", "gz", "bz2", "xz", "zip"]


def packed(kind, files=FILES):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as shard:
            shard.mkdir("b")
            for name, data in files:
                shard.writestr(name, data)
        return file.getvalue()
    with tarfile.open(fileobj=file, mode=f"w:{kind}") as shard:
        shard.addfile(entry("b", type=tarfile.DIRTYPE))
        for name, data in files:
            if isinstance(data, dict):
                shard.addfile(entry(name, **data))
            else:
                shard.addfile(entry(name, size=len(data)), io.BytesIO(data))
    return file.getvalue()


def entry(name, **fields):
    header = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(header, field, value)
    return header


@pytest.mark.parametrize("kind", KINDS)
def test_files_come_in_order_from_a_path_bytes_or_a_file_and_nothing_is_unpacked(kind, tmp_path):
    (path := tmp_path / "shard").write_bytes(packed(kind))
    members = pickle.loads(pickle.dumps(archive.members()))
    with path.open("rb") as file:
        assert list(members(path)) == list(members(path.read_bytes())) == list(members(file)) == FILES
    assert os.listdir(tmp_path) == ["shard"]
    assert list(members(packed(kind, []))) == []


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(packed("gz"))
    with open(reader, "rb") as file:
        assert list(archive.members()(file)) == FILES


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_patterns_choose_files_and_what_macos_adds_is_left_out(kind):
    shard = packed(kind, [*FILES, ("__MACOSX/b/2.jpg", b"fork"), ("b/._2.jpg", b"fork")])
    assert list(archive.members("*.JPG")(shard)) == FILES[:1]
    assert list(archive.members(["*.jpg", "a/*.txt"])(shard)) == FILES[::2]


@pytest.mark.parametrize("kind", ["tar", "gz"])
def test_a_hard_link_gives_its_bytes_and_a_symbolic_link_is_never_followed(kind):
    links = [
        ("copy", {"type": tarfile.LNKTYPE, "linkname": "b/2.jpg"}),
        ("s", {"type": tarfile.SYMTYPE, "linkname": "x"}),
    ]
    shard = packed(kind, [FILES[0], *links, FILES[2]])
    assert list(archive.members()(shard)) == [FILES[0], ("copy", FILES[0][1]), FILES[2]]


def link(name, target):
    return name, {"type": tarfile.LNKTYPE, "linkname": target}


@pytest.mark.parametrize("kind", ["tar", "gz", "bz2", "xz"])
def test_a_hard_link_gives_what_its_target_held_at_that_point(kind):
    files = [("a", b"old"), link("b", "a"), ("a", b"new"), link("c", "a"), link("d", "b"), link("lost", "z")]
    assert [data for _, data in archive.members("?")(packed(kind, files))] == [b"old", b"old", b"new", b"new", b"old"]
    with pytest.raises(DamagedFileError, match="'lost' is a hard link"):
        list(archive.members()(packed(kind, files)))
    with pytest.raises(FileTooLargeError, match="'b'"):
        list(archive.members("b", max_bytes=2)(packed(kind, files)))


def test_many_hard_links_do_not_each_unpack_a_compressed_tar_again():
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(data := super().read(size))
            return data

    files = [(str(number), Random(number).randbytes(20_000)) for number in range(50)]
    shard = Counted(packed("gz", [each for name, data in files for each in ((name, data), link(f"{name}'", name))]))
    assert [data for _, data in archive.members()(shard)] == [data for _, data in files for _ in range(2)]
    assert shard.total < 4 * len(shard.getvalue())


def test_a_pattern_need_not_spell_the_dot_that_tar_puts_before_names():
    shard = packed("tar", [("./train/1.jpg", b"x"), ("./test/1.jpg", b"y"), ("./__MACOSX/train/1.jpg", b"fork")])
    for pattern in "train/*", "./train/*", "*train/*":
        assert list(archive.members(pattern)(shard)) == [("./train/1.jpg", b"x")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_that_does_not_state_the_encoding_of_its_names_gives_the_right_ones(encoding):
    name = "café.txt".encode(encoding)
    shard = packed("zip", [("n" * len(name), b"x")]).replace(b"n" * len(name), name)
    assert list(archive.members()(shard)) == [("café.txt", b"x")]


def test_joined_tars_and_a_tar_that_ends_in_a_zip_are_read_whole():
    inner = [("inner.zip", packed("zip"))]
    assert list(archive.members()(packed("tar") + packed("tar", inner))) == FILES + inner


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_cut_anywhere_raises_and_never_gives_part_of_a_file(kind, tmp_path):
    data, path = packed(kind), tmp_path / "cut.shard"
    end = data.index(b"tabby") + 513 if kind == "tar" else len(data)
    for length in sorted({*range(0, end, 97), *range(0, end, 512), end - 1}):
        path.write_bytes(data[:length])
        rows = []
        with pytest.raises(DamagedFileError, match=r"cut\.shard"):
            rows.extend(archive.members()(path))
        assert rows == FILES[: len(rows)]


def test_a_broken_header_is_not_taken_for_the_end():
    data = packed("tar")
    for at, junk in (data.index(b"empty"), b"x" * 512), (data.index(b"b/2.jpg"), bytes(512)):
        with pytest.raises(DamagedFileError):
            list(archive.members()(data[:at] + junk + data[at + 512 :]))


@pytest.mark.parametrize("data", [packed("zip"), gzip.compress(packed("tar"), 0)], ids=["zip", "gz"])
def test_a_wrong_checksum_raises(data):
    spoiled = bytearray(data)
    spoiled[data.index(FILES[0][1][700:708])] ^= 1
    with pytest.raises(DamagedFileError, match="CRC"):
        list(archive.members()(spoiled))


def test_what_is_no_archive_says_so(tmp_path):
    with pytest.raises(DamagedFileError, match="tar or zip"):
        list(archive.members()(b"<html>Not found</html>"))
    with pytest.raises(FileNotFoundError):
        list(archive.members()(tmp_path / "gone.tar"))


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["gz", "zip"])
def test_a_file_past_the_limit_is_refused_unread_unless_it_is_not_wanted(kind):
    shard = packed(kind, [("big.bin", bytes(10_000_000)), ("small.txt", b"x")])

    def refuse():
        with pytest.raises(FileTooLargeError, match=r"big\.bin.*max_bytes=10_000_000"):
            next(archive.members(max_bytes=9_999_999)(shard))

    assert peak_memory(refuse) < 1_000_000
    assert list(archive.members("*.txt", max_bytes=1)(shard)) == [("small.txt", b"x")]


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_one_file_is_in_memory_at_a_time(kind):
    shard = packed(kind, [(str(number), bytes(100_000)) for number in range(100)])
    assert peak_memory(lambda: sum(1 for _ in archive.members()(shard))) < 1_000_000


@pytest.mark.parametrize("layout", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_odd_names_come_whole_in_each_format(layout):
    names, file = ["d" * 90 + "/" + "e" * 50 + "/" + "f" * 90, "g" * 100, "naïve = 1.txt", "\udcff"], io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=layout, encoding="utf-8", pax_headers={"comment": "x"}) as shard:
        for name in names:
            shard.addfile(entry(name, size=1, mtime=1.5), io.BytesIO(b"x"))
    assert list(archive.members()(file)) == [(name, b"x") for name in names]


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU tar")
@pytest.mark.parametrize("options", ["-H gnu", "-H gnu -z", "-H pax", "-H pax --sparse-version=0.1"])
def test_a_sparse_file_has_its_zeros(tmp_path, options):
    with open(tmp_path / "holes", "wb") as file:
        for block in range(9):
            file.seek(block << 16)
            file.write(b"data")
    (tmp_path / "next").write_bytes(b"x")
    command = ["tar", "--sparse", "--hole-detection=raw", *options.split(), "-c", "holes", "next"]
    shard = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert list(archive.members()(shard)) == [("holes", (tmp_path / "holes").read_bytes()), ("next", b"x")]


def test_a_hard_link_may_spell_its_file_another_way():
    files = [
        ("a", b"1"),
        ("./b", b"2"),
        *((name, {"type": tarfile.LNKTYPE, "linkname": name[1:]}) for name in ("x./a", "yb")),
    ]
    assert [data for _, data in archive.members()(packed("tar", files))] == [b"1", b"2", b"1", b"2"]
