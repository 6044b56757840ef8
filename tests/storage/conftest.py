import os
import threading
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.setenv(name, "127.0.0.1")


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class WatchedS3:
    """moto's S3, with a log of requests, and a hook that runs before each and may answer with a status."""

    def __init__(self, application):
        self._application = application
        self.requests, self.before = [], None

    def __call__(self, environ, start_response):
        request = SimpleNamespace(method=environ["REQUEST_METHOD"], path=environ["PATH_INFO"], bytes_sent=0)
        self.requests.append(request)
        if self.before and (status := self.before(request)):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{status} Refused", [("Content-Length", "0")])
            return []
        body = b"".join(self._application(environ, start_response))
        request.bytes_sent = len(body)
        return [body]


@pytest.fixture(scope="session")
def _s3_server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    watched = WatchedS3(create_backend_app("s3"))
    with serving(make_server("127.0.0.1", 0, watched, threaded=True)) as endpoint:
        watched.endpoint = endpoint
        yield watched


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """An empty bucket on loopback, to which s3:// URLs lead, and another client of it."""
    import boto3
    import fsspec
    import s3fs

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": _s3_server.endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": _s3_server.endpoint})
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    if not hasattr(_s3_server, "client"):
        _s3_server.client = boto3.Session().client("s3", endpoint_url=_s3_server.endpoint)
    client, bucket = _s3_server.client, f"data-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=bucket)
    yield SimpleNamespace(
        url=f"s3://{bucket}",
        server=_s3_server,
        client=client,
        put=lambda key, body: client.put_object(Bucket=bucket, Key=key, Body=body),
        get=lambda key: client.get_object(Bucket=bucket, Key=key)["Body"].read(),
        delete=lambda key: client.delete_object(Bucket=bucket, Key=key),
        keys=lambda: [entry["Key"] for entry in client.list_objects_v2(Bucket=bucket).get("Contents", ())],
    )
    _s3_server.before = None
    _s3_server.requests.clear()
