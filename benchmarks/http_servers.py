"""One model behind three servers: `python -m benchmarks.http_servers SERVER MODEL PORT`.

Each answers `POST /predict` with `{"text": ...}` by `{"vector": [...]}`, has one copy of the model, and makes batches
of up to 64. The peers need a timer to make batches, and get a short one. No server logs requests, validates them
against a schema, or lets the garbage collector walk through what it has imported.
"""

import gc
import os
import sys
import time
from collections.abc import Callable
from typing import Any

BATCH_SIZE, PEERS_WAIT_SECONDS, HOST = 64, 0.002, "127.0.0.1"
UVICORN: dict[str, Any] = {"host": HOST, "log_level": "warning", "access_log": False, "proxy_headers": False}
Model = Callable[[list[str]], list[list[float]]]


def load(name: str, may_download: bool = False) -> Model:
    if name == "trivial":
        return lambda texts: [[float(len(text))] for text in texts]
    os.environ["HF_HUB_OFFLINE"] = str(int(not may_download))
    import torch
    from transformers import AutoModel, AutoTokenizer

    torch.set_num_threads(os.cpu_count() or 1)  # Ray would leave it a single one.
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model = AutoModel.from_pretrained(tokenizer.name_or_path).requires_grad_(False)

    def embed(texts: list[str]) -> list[list[float]]:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        sums = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
        return torch.nn.functional.normalize(sums).tolist()

    return embed


def with_flowline(name: str, port: int) -> None:
    import uvicorn
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse

    from flowline import pipe

    p = pipe.input("text").map("text", "vector", load(name), batch_size=BATCH_SIZE, shared=True).output("vector")

    async def predict(request: Request) -> JSONResponse:
        return JSONResponse((await p.acall((await request.json())["text"])).get_dict())

    app = FastAPI(openapi_url=None)
    app.add_route("/predict", predict, methods=["POST"])
    with p:
        p.setup()
        gc.freeze()
        uvicorn.run(app, port=port, **UVICORN)


def with_litserve(name: str, port: int) -> None:
    import litserve

    from benchmarks.litserve_api import API

    api = API(name, max_batch_size=BATCH_SIZE, batch_timeout=PEERS_WAIT_SECONDS)
    server = litserve.LitServer(api, accelerator="cpu", fast_queue=True)
    gc.freeze()
    server.run(port=port, generate_client_file=False, **UVICORN)


def with_ray_serve(name: str, port: int) -> None:
    """At its fastest: the clients reach the only replica directly, with no proxy between them."""
    os.environ["RAY_SERVE_THROUGHPUT_OPTIMIZED"] = "1"
    os.environ["RAY_SERVE_DIRECT_INGRESS_MIN_HTTP_PORT"] = str(port)
    os.environ["RAY_SERVE_DIRECT_INGRESS_MAX_HTTP_PORT"] = str(port + 1)
    import asyncio

    import ray
    from ray import serve
    from starlette.responses import JSONResponse

    @serve.deployment(max_ongoing_requests=4 * BATCH_SIZE, logging_config={"enable_access_log": False})
    class Embedder:
        def __init__(self) -> None:
            self.model = load(name)

        @serve.batch(max_batch_size=BATCH_SIZE, batch_wait_timeout_s=PEERS_WAIT_SECONDS)
        async def embed(self, texts: list[str]) -> list[list[float]]:
            return self.model(texts) if name == "trivial" else await asyncio.to_thread(self.model, texts)

        async def __call__(self, request):  # type: ignore[no-untyped-def]
            return JSONResponse({"vector": await self.embed((await request.json())["text"])})

    ray.init(address="local", include_dashboard=False, _node_ip_address=HOST, object_store_memory=100 << 20)
    try:
        serve.start(proxy_location="Disabled", http_options={"host": HOST}, logging_config={"enable_access_log": False})
        serve.run(Embedder.bind(), route_prefix="/predict")
        time.sleep(3600)
    finally:
        ray.shutdown()


SERVERS = {"flowline": with_flowline, "LitServe": with_litserve, "Ray Serve": with_ray_serve}

if __name__ == "__main__":
    SERVERS[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
