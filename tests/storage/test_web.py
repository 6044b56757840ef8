"""Files on a web server, on loopback."""

import gzip
import hashlib
import os
import re
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from flowline import pipe, storage
from flowline.io import CSV, Bytes, JSONLines, Parquet, Text
from flowline_ops import archive, audio, image, text
from tests.storage.conftest import serving

LARGE = np.random.default_rng(0).bytes(1_000_000)


class Site(ThreadingHTTPServer):
    """Serves `body` at every path. The other attributes give it the habits of various real servers."""

    body, status, headers = b"", 200, ()
    ranges = heads = lengths = True
    cut_at = None
    bytes_sent = 0

    def handle_error(self, request, address):
        pass  # A client may hang up once it has seen the headers.


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        status, body, headers = site.status, site.body, dict(site.headers)
        headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
        if self.command == "HEAD" and not site.heads:
            status = 403
        elif self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            status = 412
        elif status == 200 and site.ranges and (span := re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            status, body = 206, body[int(span[1]) : int(span[2]) + 1]
            headers["Content-Range"] = f"bytes {span[1]}-{int(span[1]) + len(body) - 1}/{len(site.body)}"
        body = body if status < 300 else b""
        self.send_response(status)
        for name, value in (headers | ({"Content-Length": len(body)} if site.lengths else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            site.bytes_sent += len(body)
            self.wfile.write(body[: site.cut_at])

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    with serving(server := Site(("127.0.0.1", 0), Handler)) as server.url:
        yield server


@pytest.mark.parametrize("lacks", ["nothing", "ranges", "heads", "lengths"])
@pytest.mark.parametrize("body", [b"", b"small", LARGE], ids=len)
def test_a_file_is_read_whole_from_any_kind_of_server(site, lacks, body):
    site.body = body
    setattr(site, lacks, False)
    assert Bytes(f"{site.url}/a.bin").load() == body


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_a_refusal_is_neither_a_missing_file_nor_a_damaged_one(site, status):
    site.status, url = status, f"{site.url}/a"
    attempts = [CSV(url).load, Parquet(url).load, Text(url).fingerprint, Text(url).is_missing]
    attempts += [lambda: image.load()(url), lambda: audio.decode()(url)]
    attempts += [lambda: list(text.lines()(url)), lambda: list(archive.members()(url))]
    for attempt in attempts:
        with pytest.raises(OSError, match=f"HTTP {status}") as raised:
            attempt()
        assert type(raised.value) is (PermissionError if status < 404 else OSError)


@pytest.mark.parametrize("start", ["simplecache::", "zip://a.txt::"])
def test_nor_is_it_through_a_cache_or_an_archive(site, start):
    site.status, file = 403, Text(f"{start}{site.url}/a")
    for attempt in file.load, file.is_missing:
        with pytest.raises(PermissionError, match="HTTP 403"):
            attempt()


@pytest.mark.parametrize("status", [404, 410])
def test_what_is_absent_is_missing(site, status):
    site.status, absent = status, Text(f"{site.url}/a.txt")
    assert (absent.is_missing(), absent.fingerprint()) == (True, None)
    with pytest.raises(FileNotFoundError, match=r"a\.txt"):
        absent.load()


@pytest.mark.parametrize("start", ["", "simplecache::", "zip://a.txt::"])
def test_a_server_that_is_down_has_no_missing_file(start):
    with serving(Site(("127.0.0.1", 0), Handler)) as url:
        pass
    with pytest.raises(OSError, match="onnect"):
        Text(f"{start}{url}/a").is_missing()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("size", [5_000, 1_000_000])
def test_a_connection_that_breaks_gives_no_shorter_file(site, ranges, size):
    site.body, site.ranges, site.cut_at = b"1\n" * size, ranges, 4_000
    with pytest.raises(OSError, match=r"a\.jsonl"):
        JSONLines(f"{site.url}/a.jsonl").load()


def test_a_file_that_is_replaced_while_it_is_read_gives_no_mixture(site):
    site.body = LARGE
    with storage.reading(f"{site.url}/a.bin", sparse=True) as file:
        assert file.read(10) == LARGE[:10]
        site.body = LARGE[::-1]
        with pytest.raises(OSError, match="changed"):
            file.read()


@pytest.mark.parametrize("name", ["a.bin", "a.bin.gz"])
@pytest.mark.parametrize("body", [b"small", LARGE], ids=len)
def test_a_file_that_is_served_with_a_content_encoding_is_unpacked_once(site, name, body):
    site.body, site.headers = gzip.compress(body, 1), {"Content-Encoding": "gzip"}
    assert Bytes(f"{site.url}/{name}").load() == body


def test_a_download_has_no_limit_on_its_whole_time(site, monkeypatch):
    import aiohttp
    import fsspec

    monkeypatch.setattr("aiohttp.client.DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=1e-9))
    monkeypatch.setitem(fsspec.config.conf, "http", {"skip_instance_cache": True})
    site.body = b"hello"
    assert Text(f"{site.url}/a.txt").load() == "hello"


def test_a_query_is_no_part_of_the_name_and_its_secret_never_shows(site):
    site.body, log = gzip.compress(b"1\n"), JSONLines(f"{site.url}/a.jsonl.gz?v=a.csv&token=hunter2")
    assert log.load() == [1]
    site.status = 403
    with pytest.raises(PermissionError) as raised:
        log.load()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_one_column_of_parquet_costs_about_its_own_size(site):
    values = np.random.default_rng(0).random((20, 60_000))
    Parquet("t").save({f"c{n}": column for n, column in enumerate(values)})
    site.body = Bytes("t").load()
    assert list(pipe.input("c7").output("c7").stream(Parquet(f"{site.url}/t.parquet"))) == list(values[7])
    assert site.bytes_sent < 1.5 * os.path.getsize("t") / 20


@pytest.mark.parametrize("method", ["save", "append"])
def test_nothing_is_written_there(site, method):
    with pytest.raises(OSError, match="can only be read"):
        getattr(JSONLines(f"{site.url}/a.jsonl"), method)([1])
