"""The model of `http_servers` for LitServe, whose worker process must be able to import this class."""

import gc

import litserve
from fastapi.responses import JSONResponse

from benchmarks.http_servers import load


class API(litserve.LitAPI):
    def __init__(self, model_name, **options):
        super().__init__(**options)
        self.model_name = model_name

    def setup(self, device):
        self.model = load(self.model_name)
        gc.freeze()

    def decode_request(self, request):
        return request["text"]

    def predict(self, texts):
        return self.model(texts)

    def encode_response(self, vector):
        return JSONResponse({"vector": vector})  # As for the others, FastAPI then need not walk through the numbers.
