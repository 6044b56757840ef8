"""An object store, played by moto on loopback."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flowline import node, pipe, run, storage
from flowline.io import CSV, JSON, Bytes, DataError, Excel, Files, JSONLines, Parquet, Text
from flowline_ops import image, text


def names(pattern):
    return storage.find(pattern)[1]


@pytest.mark.parametrize("pattern", ["notes", "notes/", "notes/*.txt", "notes/**/*.txt", "simplecache::notes"])
def test_a_listing_shows_what_another_client_has_done_since_the_last(s3, pattern):
    cache, mark, pattern = pattern.rpartition("::")
    url = f"{cache}{mark}{s3.url}/{pattern}"
    s3.put("notes/1.txt", b"one")
    assert names(url) == ["1.txt"]
    s3.put("notes/2.TXT", b"two")
    assert names(url) == ["1.txt", "2.TXT"]
    s3.delete("notes/1.txt")
    assert names(url) == ["2.TXT"]


def test_the_programs_own_use_of_fsspec_makes_nothing_stale(s3):
    import fsspec

    s3.put("notes/1.txt", b"one")
    fsspec.filesystem("s3").ls(f"{s3.url}/notes")
    s3.put("notes/1.txt", b"longer")
    s3.put("notes/2.txt", b"two")
    assert (names(f"{s3.url}/notes"), Text(f"{s3.url}/notes/1.txt").load()) == (["1.txt", "2.txt"], "longer")


def test_a_job_runs_again_after_another_client_adds_a_file(s3):
    @node(inputs=Files(f"{s3.url}/notes/*.txt", exposed_type="values"), outputs=JSON("total.json"), skippable=True)
    def count(paths):
        return len(paths)

    for total in 1, 2:
        s3.put(f"notes/{total}.txt", b"note")
        run(count)
        assert JSON("total.json").load() == total


@pytest.mark.parametrize("source", ["notes", "notes/a.txt"])
def test_a_jobs_check_downloads_only_the_objects_with_a_new_version(s3, source):
    task = node(lambda: 1, depends_on=Files(f"{s3.url}/{source}"), outputs=JSON("one.json"), skippable=True, name="a")

    def status_and_downloads():
        s3.server.requests.clear()
        status = run(task).status["a"]
        got = (request.path for request in s3.server.requests if request.method == "GET")
        return status, [path.rpartition("/")[2] for path in got if path.endswith(".txt")]

    for name in "a.txt", "b.txt", "inner/c.txt":
        s3.put(f"notes/{name}", b"one")
    assert status_and_downloads()[0] == "ran"
    assert status_and_downloads() == ("skipped", [])
    s3.put("notes/a.txt", b"two")
    assert status_and_downloads() == ("ran", ["a.txt"])
    upload = {"Bucket": s3.url.removeprefix("s3://"), "Key": "notes/a.txt"}  # In parts, the same bytes get a new ETag.
    upload["UploadId"] = s3.client.create_multipart_upload(**upload)["UploadId"]
    part = {"PartNumber": 1, "ETag": s3.client.upload_part(**upload, PartNumber=1, Body=b"two")["ETag"]}
    s3.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})
    assert status_and_downloads() == ("skipped", ["a.txt"])


@pytest.mark.parametrize(
    "keys", [("a/1", "a/2"), ("a//1", "a//2", "a/1", "a/2"), ("a", "a/1", "b"), ("my key=1", "my key=2"), ("a::1", "?")]
)
def test_a_job_sees_a_change_to_each_object_whatever_its_key(s3, keys):
    task = node(lambda: 1, depends_on=Files(s3.url), outputs=JSON("one.json"), skippable=True, name="a")
    for key in keys:
        s3.put(key, b"one")
    run(task)
    for key in keys:
        s3.put(key, b"two")
        assert [run(task).status["a"] for _ in range(2)] == ["ran", "skipped"], key
    s3.delete(keys[0])
    assert run(task).status["a"] == "ran"


def test_an_object_that_changes_during_a_check_is_not_remembered_under_its_old_version(s3):
    task = node(bytes.decode, inputs=Bytes(f"{s3.url}/a"), outputs=(out := JSON("a.json")), skippable=True, name="a")

    def rewrite_before_the_download(request):
        if request.method == "GET" and request.path.endswith("/a"):
            s3.server.before = None
            s3.put("a", b"two")

    s3.put("a", b"one")
    s3.server.before = rewrite_before_the_download
    assert run(task)[out] == "two"
    s3.put("a", b"one")
    assert run(task)[out] == "one"


@pytest.mark.parametrize("pattern", ["", "**", "*", "*/*.txt", "**/*.txt", "**/.*", "a/**", "[ab]/?.txt", "a", "ab"])
def test_a_pattern_means_what_it_does_on_a_disk(s3, pattern):
    for name in "top.txt", "a/x.txt", "a/b/c.TXT", "a/.hidden", ".git/y.txt", "ab/z.md", "d.txt/e":
        s3.put(name, b"")
        Text(f"root/{name}").save("")
    s3.put("a/", b"")  # The console of S3 marks a folder so.
    assert names(f"{s3.url}/{pattern}") == names(f"root/{pattern}")


@pytest.mark.parametrize("name", ["a b+c%20.txt", "photo[1].txt", "what?.txt", "#1.txt", "größe.txt", "x*.txt"])
def test_any_name_is_saved_listed_and_read_as_it_is(s3, name):
    Text(f"{s3.url}/in [2024]/{name}").save("hello")
    assert s3.keys() == [f"in [2024]/{name}"]
    assert [Text(path).load() for path in storage.glob(f"{s3.url}/in [2024]/*.txt")] == ["hello"]


@pytest.mark.parametrize("start", ["", "simplecache::"])
@pytest.mark.parametrize("method", ["save", "append"])
def test_a_mistyped_bucket_is_not_created(s3, start, method):
    with pytest.raises((FileNotFoundError, DataError), match=r"bucket does not exist|no conditional write"):
        getattr(JSONLines(f"{start}{s3.url}x/new/log.jsonl"), method)([1])
    assert f"{s3.url[5:]}x" not in [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]]


@pytest.mark.parametrize("end", ["", "/"])
def test_a_file_cannot_take_the_place_of_a_bucket(s3, end):
    with pytest.raises(IsADirectoryError):
        Text(f"{s3.url}x{end}").save("hello")
    assert f"{s3.url[5:]}x" not in [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]]


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_refusal_is_not_a_missing_file(s3, status):
    s3.put("t/a.jsonl", b"1\n")
    s3.server.before = lambda request: status
    log, folder = JSONLines(f"{s3.url}/t/a.jsonl"), Files(f"{s3.url}/t/*.jsonl", exposed_type="values")
    for attempt in log.load, log.fingerprint, log.is_missing, lambda: log.append(["x"]), folder.load, folder.is_missing:
        with pytest.raises(OSError, match=f"HTTP {status}") as raised:
            attempt()
        assert not isinstance(raised.value, FileNotFoundError)
    s3.server.before = None
    assert s3.get("t/a.jsonl") == b"1\n"


def test_what_is_absent_is_missing(s3):
    absent = Text(f"{s3.url}/a.txt")
    assert (absent.is_missing(), absent.fingerprint()) == (True, None)
    with pytest.raises(FileNotFoundError, match=r"a\.txt"):
        absent.load()


def test_credentials_that_may_only_write_can_save(s3):
    s3.server.before = lambda request: None if request.method == "PUT" else 403
    Text(f"{s3.url}/a.txt").save("hello")
    s3.server.before = None
    assert s3.get("a.txt") == b"hello"


@pytest.mark.parametrize("kind", [JSONLines, CSV, Parquet, Excel])
def test_a_save_writes_one_object_and_no_other(s3, kind):
    table = kind(f"{s3.url}/out/t", exposed_type="records")
    s3.server.requests.clear()
    table.save([{"n": 1}])
    table.append([{"n": 2}])
    writes = [(each.method, each.path) for each in s3.server.requests if each.method not in ("GET", "HEAD")]
    assert writes == [("PUT", f"/{s3.url[5:]}/out/t")] * 2
    assert table.load() == [{"n": 1}, {"n": 2}]


def test_a_save_that_fails_leaves_the_old_object(s3):
    s3.put("t.jsonl", b"1\n")
    with pytest.raises(ZeroDivisionError):
        JSONLines(f"{s3.url}/t.jsonl").save(1 / n for n in (1, 0))
    assert (s3.keys(), s3.get("t.jsonl")) == (["t.jsonl"], b"1\n")


@pytest.mark.parametrize("exists", [True, False])
def test_an_append_that_is_overtaken_at_the_last_moment_undoes_nothing(s3, exists):
    def overtake(request):
        if request.method == "PUT":
            s3.server.before = None
            s3.put("log.jsonl", b'"theirs"\n')

    if exists:
        s3.put("log.jsonl", b'"first"\n')
    s3.server.before = overtake
    with pytest.raises(DataError, match="Another writer changed the file"):
        JSONLines(f"{s3.url}/log.jsonl").append(["ours"])
    assert s3.get("log.jsonl") == b'"theirs"\n'


def test_threads_that_append_take_turns(s3):
    log = JSONLines(f"{s3.url}/log.jsonl")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(log.append, [[n] for n in range(8)]))
    assert sorted(log.load()) == list(range(8))


def test_one_column_of_parquet_costs_about_its_own_size(s3):
    import pyarrow as pa
    import pyarrow.parquet as pq

    values = np.random.default_rng(0).random((20, 60_000))
    pq.write_table(pa.table({f"c{n}": column for n, column in enumerate(values)}), "t", row_group_size=20_000)
    s3.put("t.parquet", Bytes("t").load())
    s3.server.requests.clear()
    assert list(pipe.input("c7").output("c7").stream(Parquet(f"{s3.url}/t.parquet"))) == list(values[7])
    assert sum(request.bytes_sent for request in s3.server.requests) < 1.5 * os.path.getsize("t") / 20


def test_a_file_that_is_replaced_while_it_is_read_gives_no_mixture(s3):
    s3.put("big.bin", b"a" * 2_000_000)
    with storage.reading(f"{s3.url}/big.bin", sparse=True) as file:
        assert file.read(10) == b"a" * 10
        s3.put("big.bin", b"b" * 2_000_000)
        with pytest.raises(OSError, match=r"big\.bin"):
            file.read()


@pytest.mark.parametrize(("side", "most_requests"), [(20, 1), (600, 3)])
def test_a_picture_takes_few_requests(s3, side, most_requests):
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    image.save()(pixels, f"{s3.url}/a.png")
    s3.server.requests.clear()
    np.testing.assert_array_equal(image.load()(f"{s3.url}/a.png"), pixels)
    assert len(s3.server.requests) <= most_requests
    assert os.listdir() == []


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_workers_read_what_files_lists(s3, executor):
    for name in "ab":
        Text(f"{s3.url}/corpus/{name}.txt.zst", lines=True).save([f"{name}1", f"{name}2"])
    lines = pipe.input("path").flat_map("path", "line", text.lines(), workers=2, executor=executor)
    with lines.output("line") as p:
        assert list(p.stream(Files(f"{s3.url}/corpus"))) == ["a1", "a2", "b1", "b2"]


def test_the_command_reads_and_writes_there(s3):
    s3.put("in/1.jsonl", b'{"n": 1}\n')
    s3.put("in/2.jsonl", b'{"n": 2}\n')
    Text("job.py").save('from flowline import pipe\np = pipe.input("n").output("n")\n')
    arguments = "run", "job.py", "-i", f"{s3.url}/in", "-o", f"{s3.url}/out.jsonl"
    subprocess.run([sys.executable, "-m", "flowline", *arguments], stdin=subprocess.DEVNULL, check=True)
    assert s3.get("out.jsonl") == b'{"n": 1}\n{"n": 2}\n'


def by_pandas(url):
    import pandas as pd

    return int(pd.read_csv(url).x.sum())


def by_fsspec(url):
    import fsspec

    with fsspec.open(url, "rt") as file:
        return int(file.readlines()[1])


def by_polars(url):
    import polars as pl

    options = {"aws_endpoint_url": os.environ["AWS_ENDPOINT_URL"], "aws_allow_http": "true", "aws_region": "us-east-1"}
    options |= {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    return pl.scan_csv(url, storage_options=options, credential_provider=None).collect()["x"][0]


def by_arrow(url):
    from pyarrow import fs

    login = {"access_key": "dummy", "secret_key": "dummy", "region": "us-east-1"}
    store = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], **login)
    with store.open_input_stream(url.partition("://")[2]) as file:
        return int(file.read().split()[1])


@pytest.mark.parametrize("read", [by_pandas, by_fsspec, by_polars, by_arrow])
def test_a_node_that_reads_through_another_library_is_skipped_only_once_it_declares_the_object(s3, read):
    url, total = f"{s3.url}/a.csv", JSON("total.json")
    for declared, then in ((), "ran"), ((Bytes(url),), "skipped"):
        task = node(lambda: read(url), outputs=total, depends_on=declared, skippable=True, name="task")
        for number in 1, 2:
            s3.put("a.csv", f"x\n{number}\n".encode())
            assert run(task)[total] == number
        assert run(task).status["task"] == then


@pytest.mark.parametrize("kind", [CSV, Parquet, JSONLines])
def test_a_node_that_reads_through_a_data_node_needs_no_declaration(s3, kind):
    url = f"{s3.url}/a"
    kind(url).save([{"x": 1}])
    task = node(lambda: len(kind(url).load()), outputs=JSON("n.json"), skippable=True, name="task")
    assert [run(task).status["task"] for _ in range(2)] == ["ran", "skipped"]


@pytest.mark.parametrize(
    "key", ["in/a::b.txt", "in/std::vec/b.txt", "in//b.txt", "in/a//b.txt", "in///b.txt", "/b.txt"]
)
@pytest.mark.parametrize("pattern", ["", "**/*.txt", "the folder", "stars"])
def test_every_key_that_is_listed_can_be_read_and_changed(s3, key, pattern):
    s3.put(key, b"one\n")
    stars = "/".join("*" for part in key.split("/") if part)
    pattern = {"the folder": f"{key.rpartition('/')[0]}/*.txt", "stars": stars}.get(pattern, pattern)
    url = f"{s3.url}/{key}"
    assert storage.glob(f"{s3.url}/{pattern}") == [url]
    Text(url, lines=True).append(["two"])
    assert (Text(url).load(), s3.keys()) == ("one\ntwo\n", [key])


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("a/*.txt", "a/b.txt"),
        ("*/*.txt", "a/b.txt"),
        ("a/", "a/b.txt"),
        ("*", "a"),
        ("a", "a a/b.txt"),
        ("", "a a/b.txt"),
    ],
)
def test_a_key_that_is_also_a_prefix_hides_nothing(s3, pattern, keys):
    s3.put("a", b"")
    s3.put("a/b.txt", b"")
    assert storage.glob(f"{s3.url}/{pattern}") == [f"{s3.url}/{key}" for key in keys.split()]
    assert storage.entries(s3.url) == {"a": True}


def test_a_pattern_that_ends_in_a_slash_means_the_files_in_those_folders(s3):
    for name in "day-1/a.txt", "day-2/more/b.txt", "day-3.txt":
        s3.put(name, b"")
        Text(f"root/{name}").save("")
    for root in s3.url, os.path.abspath("root"):
        expected = [f"{root}/day-1/a.txt", f"{root}/day-2/more/b.txt"]
        assert storage.glob(f"{root}/day-*/") == Files(f"{root}/day-*/", exposed_type="values").load() == expected


def test_an_append_keeps_what_the_object_was_stored_with(s3):
    where = {"Bucket": s3.url.removeprefix("s3://"), "Key": "log.jsonl"}
    kept = {"ContentType": "application/x-ndjson", "CacheControl": "no-cache", "Metadata": {"owner": "ann"}}
    kept |= {"StorageClass": "STANDARD_IA", "ServerSideEncryption": "AES256"}
    s3.client.put_object(**where, **kept, Body=b"1\n", Tagging="team=data%20eng")
    JSONLines(f"{s3.url}/log.jsonl").append([2])
    head = s3.client.head_object(**where)
    assert ({name: head.get(name) for name in kept}, s3.get("log.jsonl")) == (kept, b"1\n2\n")
    assert s3.client.get_object_tagging(**where)["TagSet"] == [{"Key": "team", "Value": "data eng"}]
