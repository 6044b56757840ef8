"""The example that serves a search over a folder, on a real socket."""

import json
import runpy
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
import uvicorn

from flowline import Cache, Operator

EXAMPLE = Path(__file__).parents[1] / "examples" / "search_documents.py"
DOCUMENTS = {
    "bread.txt": "Mix rye flour with water and salt, let the dough rise overnight, and bake it for an hour.",
    "travel/passport.MD": "To renew a passport, send the old one with a new photo and the fee.",
    "tap.md": "A dripping tap needs a new washer. Turn off the water first.",
}


class Words(Operator):
    """Stands in for the model: it counts words."""

    def setup(self):
        self.seen = []

    def __call__(self, texts):
        self.seen += texts
        counts = [np.bincount([zlib.crc32(word) % 512 for word in text.encode().split()], None, 512) for text in texts]
        return [each / np.linalg.norm(each) for each in counts]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes" / "travel").mkdir(parents=True)
    for name, content in DOCUMENTS.items():
        (tmp_path / "notes" / name).write_text(content)
    return tmp_path / "notes"


@contextmanager
def serving(folder, model=None):
    """Gives a function that makes a request, and returns the status and the JSON of its answer."""
    example = runpy.run_path(str(EXAMPLE))
    app = example["make_app"](folder, model or example["MiniLM"](), Cache(folder.parent / "cache"))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))

    def ask(path, method="GET", **query):
        connection = HTTPConnection(*listening.getsockname(), timeout=120)
        try:
            connection.request(method, f"{path}?{urlencode(query)}")
            answer = connection.getresponse()
            return answer.status, json.load(answer)
        finally:
            connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            yield ask
        finally:
            server.should_exit = True
            thread.join()


def best_files(ask, queries):
    with ThreadPoolExecutor(8) as clients:
        return [Path(found[0]["path"]).name for _, found in clients.map(lambda q: ask("/search", q=q, k=1), queries)]


def test_each_request_gets_its_own_answer_and_only_new_text_reaches_the_model(folder):
    (folder / "photo.jpg").write_bytes(b"\xff\xd8\xff")
    (folder / "broken.txt").write_bytes(b"\xff\x00\xc3\x28")
    with serving(folder, Words()) as ask:
        queries = [f"{words} {n}" for n in range(8) for words in ("rye flour", "renew a passport", "dripping tap")]
        assert best_files(ask, queries) == ["bread.txt", "passport.MD", "tap.md"] * 8
        assert ask("/search", q="")[0] == 422
        _, health = ask("/health")
        assert (health["chunks"], health["calls"], health["failures"]) == (3, 25, 0)
        assert [Path(path).name for path in health["unread"]] == ["broken.txt"]

    with serving(folder, model := Words()) as ask:
        assert ask("/health")[1]["chunks"] == 3
        (folder / "piano.txt").write_text("Tune the piano twice a year.")
        assert ask("/index", "POST")[1]["chunks"] == 4
        assert best_files(ask, ["the piano"]) == ["piano.txt"]
    assert model.seen == ["Tune the piano twice a year.", "the piano"]


def test_an_empty_folder_has_no_results(tmp_path):
    (tmp_path / "notes").mkdir()
    with serving(tmp_path / "notes", Words()) as ask:
        assert ask("/search", q="anything") == (200, [])


@pytest.mark.heavy
def test_the_model_finds_documents_by_their_meaning(folder):
    with serving(folder) as ask:
        queries = ["sourdough recipe", "my travel document has expired", "leaky faucet"]
        assert best_files(ask, queries) == ["bread.txt", "passport.MD", "tap.md"]
