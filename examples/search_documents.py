"""Search a folder of documents by meaning, over HTTP: `python examples/search_documents.py notes/`

Needs torch, transformers, fastapi and uvicorn. The model, sentence-transformers/all-MiniLM-L6-v2, is downloaded on
first use. Every .txt and .md file under the folder is indexed at the start. Its vectors are cached, so after a restart
only new text reaches the model. One pipeline embeds both documents and queries, which share the model's batches.

    curl 'localhost:8000/search?q=how+do+I+renew+my+passport'
    curl -X POST localhost:8000/index  # Reads the folder again, while searches go on.
    curl localhost:8000/health
"""

import argparse
import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import FastAPI, Query

from flowline import Cache, Operator, pipe
from flowline.io import Files, Text
from flowline_ops import text

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CHUNK_SIZE = 500


class MiniLM(Operator):
    """A list of texts → a vector of length 1 for each."""

    def setup(self):
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL).requires_grad_(False)

    def __call__(self, texts):
        tokens = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        sums = (self.model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
        return (sums / sums.norm(dim=1, keepdim=True)).numpy()


def read_chunks(folder):
    """The path and text of each chunk of the documents in `folder`, and the files that could not be read."""
    chunks = (
        pipe.input("path")
        .filter("path", "path", "path", lambda path: Path(path).suffix.lower() in (".txt", ".md"), name="is text")
        .map("path", "text", lambda path: Text(path).load(), name="read", on_error="skip")
        .flat_map("text", ("chunk", "start"), text.chunks(CHUNK_SIZE, overlap=CHUNK_SIZE // 5))
        .output("path", "chunk")
    ).stream(Files(folder).rows())
    return list(chunks), {failure.values["path"]: str(failure.exception) for failure in chunks.failures}


def make_app(folder, model, cache):
    embed = pipe.input("text").map("text", "vector", model, batch_size=32, shared=True, cache=cache).output("vector")
    chunks, vectors, unread = [], None, {}

    @asynccontextmanager
    async def lifespan(app):
        with embed:
            await embed.asetup()
            await index()
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/index")
    async def index():
        nonlocal chunks, vectors, unread
        found, failed = await asyncio.to_thread(read_chunks, folder)
        embedded = [vector async for vector in embed.astream([chunk for _, chunk in found])]
        chunks, vectors, unread = found, np.array(embedded), failed
        return {"chunks": len(chunks), "unread": unread}

    @app.get("/search")
    async def search(q: Annotated[str, Query(min_length=1, max_length=CHUNK_SIZE)], k: Annotated[int, Query(ge=1)] = 5):
        (vector,) = await embed.acall(q)
        scores = vectors @ vector if chunks else np.zeros(0)
        best = np.argsort(-scores)[:k]
        return [{"path": chunks[at][0], "text": chunks[at][1], "score": float(scores[at])} for at in best]

    @app.get("/health")
    async def health():
        return {"chunks": len(chunks), "unread": unread, **embed.stats()}

    return app


if __name__ == "__main__":
    import uvicorn

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="the documents")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    # Queries are cached too, so the cache gets a bound.
    uvicorn.run(make_app(arguments.folder, MiniLM(), Cache(max_bytes=1 << 30)), port=arguments.port)
