"""Reading, replacing and updating one file. These tests need no compiled library, so they also run under Wine."""

import bz2
import errno
import gzip
import importlib
import io
import lzma
import os
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from flowline import storage
from flowline.io import JSON, Bytes, DataError, JSONLines, Text

TEXT = b"".join(b"line %d\n" % n for n in range(2000))


def write(path, contents):
    with storage.writing(path) as file:
        file.write(contents)


def read(path, **options):
    with storage.reading(path, **options) as file:
        return file.read()


def packed(extension, contents):
    write(f"packed{extension}", contents)
    return read(f"packed{extension}", decompress=False)


@pytest.mark.parametrize(("extension", "codec"), [(".gz", gzip), (".BZ2", bz2), (".xz", lzma)])
def test_a_name_says_how_a_file_is_compressed(extension, codec):
    assert codec.decompress(packed(extension, TEXT)) == TEXT


def test_zstandard_is_that_of_other_programs():
    pa = pytest.importorskip("pyarrow")
    assert pa.input_stream(io.BytesIO(packed(".zst", TEXT)), compression="zstd").read() == TEXT
    notes = b"\x50\x2a\x4d\x18\x02\0\0\0hi"  # pzstd starts with such a frame.
    Path("a.zst").write_bytes(notes + pa.compress(TEXT, "zstd", asbytes=True))
    assert read("a.zst") == TEXT


def test_plain_text_that_the_first_release_saved_under_a_zst_name_still_loads():
    Path("log.jsonl.zst").write_bytes(b"1\n2\n")
    JSONLines("log.jsonl.zst").append([3])
    assert JSONLines("log.jsonl.zst").load() == [1, 2, 3]
    assert storage.compression_in(Path("log.jsonl.zst").read_bytes()) == ".zst"


@pytest.mark.parametrize("extension", storage.COMPRESSIONS)
class TestCompressed:
    def test_no_contents_come_back_as_none(self, extension):
        assert packed(extension, b"")
        assert read(f"packed{extension}") == b""

    def test_joined_files_are_read_whole(self, extension):
        Path(f"a{extension}").write_bytes(packed(extension, TEXT) * 2)
        assert read(f"a{extension}") == TEXT * 2

    def test_a_file_that_is_cut_anywhere_is_refused(self, extension):
        whole = packed(extension, b"short\n")
        for length in range(1, len(whole)):
            Path(f"a{extension}").write_bytes(whole[:length])
            with pytest.raises(DataError, match="Not a whole"):
                read(f"a{extension}")

    @pytest.mark.parametrize("at", [0, 12])
    def test_damage_in_a_later_stream_is_not_taken_for_the_end(self, extension, at):
        second = bytearray(first := packed(extension, TEXT))
        second[at] ^= 0xFF
        Path(f"a{extension}").write_bytes(first + second)
        with pytest.raises(DataError, match="Not a whole"):
            read(f"a{extension}")


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else():
    write("a", b"old")
    with pytest.raises(ZeroDivisionError), storage.writing("a") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert (read("a"), os.listdir()) == (b"old", ["a"])


def test_a_file_is_appended_to_and_replaced_while_it_is_being_read():
    log = JSONLines("log.jsonl")
    log.save(range(50_000))
    rows = iter(log.rows())
    assert next(rows) == 0
    log.append([-1])
    assert log.load()[-2:] == [49_999, -1]
    log.save([7])
    assert (list(rows), log.load()) == (list(range(1, 50_000)), [7])
    assert os.listdir() == ["log.jsonl"]


@pytest.mark.skipif(os.name != "nt", reason="other systems replace any open file")
def test_a_file_that_another_program_holds_on_windows_stays_whole():
    write("a", b"old")
    with open("a"), pytest.raises(PermissionError):
        write("a", b"new")
    assert (read("a"), os.listdir()) == (b"old", ["a"])


def test_an_update_does_not_undo_a_save_made_while_its_draft_is_synced(monkeypatch):
    def save_meanwhile(descriptor):
        monkeypatch.setattr(os, "fsync", sync)
        write("log.jsonl", b'"saved"\n')

    write("log.jsonl", b"1\n")
    sync = os.fsync
    monkeypatch.setattr(os, "fsync", save_meanwhile)
    with pytest.raises(DataError, match="Another writer changed the file"):
        JSONLines("log.jsonl").append([2])
    assert (JSONLines("log.jsonl").load(), os.listdir()) == (["saved"], ["log.jsonl"])


def test_processes_that_append_at_once_lose_no_row():
    code = "import sys\nfrom flowline.io import JSONLines\nprint(flush=True)\nsys.stdin.read()\n"
    code += "for n in range(20): JSONLines('log.jsonl').append([sys.argv[1] + str(n)])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", code, name], **pipes) for name in "abc"]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(JSONLines("log.jsonl").load()) == sorted(f"{name}{n}" for name in "abc" for n in range(20))


def test_threads_that_append_in_memory_take_turns(tmp_path):
    log = JSONLines(f"memory://{tmp_path.name}/log")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(log.append, [[n] for n in range(100)]))
    assert sorted(log.load()) == list(range(100))


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_an_append_is_refused_where_the_lock_fails(number, monkeypatch):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    write("log.jsonl", b"1\n")
    importlib.import_module("filelock")  # It may try `flock` as it is imported.
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.raises(OSError, match="Cannot lock out other writers"):
        JSONLines("log.jsonl").append([2])
    assert read("log.jsonl") == b"1\n"


def test_a_lock_is_waited_for_until_the_timeout_and_leaves_no_file():
    errors = []

    def wait():
        try:
            with storage.locked("locks/a", timeout=0):
                pass
        except TimeoutError as error:
            errors.append(error)

    with storage.locked("locks/a"):
        (thread := threading.Thread(target=wait)).start()
        thread.join()
    wait()
    assert (len(errors), os.listdir("locks")) == (1, [])


def test_a_lock_ends_with_its_process():
    code = "import sys\nfrom flowline import storage\nwith storage.locked('a'):\n print(flush=True)\n sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError), storage.locked("a", timeout=0):
            pass
        holder.kill()
    with storage.locked("a", timeout=30):
        pass


@pytest.mark.parametrize("outer", ["file://all.zip", "all.zip"])
def test_a_file_in_a_zip_is_read_but_not_written(outer):
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("in/a.json.gz", gzip.compress(b"[1]"))
    assert JSON(f"zip://in/a.json.gz::{outer}").load() == [1]
    assert [JSON(path).load() for path in storage.glob(f"zip://in/*.json.gz::{outer}")] == [[1]]
    with pytest.raises(OSError, match="can only be read"):
        JSON(f"zip://in/b.json::{outer}").save([2])


def test_a_store_with_real_folders_saves_without_leaving_a_draft_and_refuses_to_append():
    from fsspec import register_implementation
    from fsspec.implementations.local import LocalFileSystem

    class Share(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("share://"))

    register_implementation("share", Share, clobber=True)
    log = JSONLines(f"share://{Path.cwd().as_posix()}/new/log.jsonl")
    log.save([1])
    with pytest.raises(DataError, match="no lock and no conditional write"):
        log.append([2])
    assert (log.load(), os.listdir("new")) == ([1], ["log.jsonl"])


def test_reads_and_listings_are_reported_and_writes_are_not():
    code = """
import os, sys
from flowline.io import Files, Text
def report(event, arguments):
    if event.startswith("flowline."):
        print(event, os.path.basename(arguments[0]))
sys.addaudithook(report)
Text("in/a.txt").save(""), Text("in/a.txt").load(), list(Files("in/*.txt").rows())
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["flowline.open a.txt", "flowline.list *.txt"]


@pytest.mark.parametrize("name", ["a.zip", "a.txt.lz4", "a.tgz", "a.parquet", "a.PNG", "a.xlsx.gz"])
def test_a_name_gets_no_bytes_of_another_format(name):
    with pytest.raises(DataError, match=r"Text does not write .* End the name in \.txt"):
        Text(name).save("hello")
    assert os.listdir() == []
    Bytes(name).save(b"whatever the user has made")


@pytest.mark.parametrize("extension", storage.COMPRESSIONS)
def test_a_compressed_file_of_no_bytes_is_refused_and_one_of_no_rows_is_not(extension):
    Path(path := f"a.jsonl{extension}").touch()
    with pytest.raises(ValueError, match="it is empty"):
        JSONLines(path).load()
    JSONLines(path).save([])
    assert JSONLines(path).load() == []


@pytest.mark.parametrize("lines", [10, 50_000, 60_000])
def test_a_file_that_is_rewritten_in_place_while_it_is_read_raises(lines):
    Path("a.txt").write_text("old\n" * 50_000)
    os.utime("a.txt", (0, 0))
    with pytest.raises(storage.DataError, match="rewritten while"), storage.reading("a.txt") as file:
        file.readline()
        Path("a.txt").write_text("new\n" * lines)
        file.read()


def test_a_file_may_be_added_to_or_replaced_while_it_is_read():
    Path("a.txt").write_text("old\n")
    with storage.reading("a.txt") as file:
        with open("a.txt", "a") as log:
            log.write("more\n")
        with storage.writing("a.txt") as new:
            new.write(b"new\n")
        assert file.read().split() == [b"old", b"more"]


def test_a_file_in_any_remote_store_that_changes_between_its_ranges_raises():
    from fsspec import AbstractFileSystem, register_implementation
    from fsspec.spec import AbstractBufferedFile

    stored = {"bytes": b"a" * (1 << 20), "version": 1}

    class File(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            return stored["bytes"][start:end]

    class Far(AbstractFileSystem):
        protocol = "far"

        def info(self, path, **_):
            return {"name": path, "type": "file", "size": len(stored["bytes"]), "mtime": stored["version"]}

        def _open(self, path, mode="rb", **_):
            return File(self, path, mode)

    register_implementation("far", Far, clobber=True)
    with storage.reading("far://a.bin") as file:
        assert file.read() == stored["bytes"]
    with pytest.raises(OSError, match="changed while"), storage.reading("far://a.bin", sparse=True) as file:
        file.read(1)
        stored.update(bytes=b"b" * (1 << 20), version=2)
        file.read()
