"""Embed a folder of photos into Parquet: `python examples/embed_photos.py photos vectors.parquet rejected.csv`

Needs torch, transformers and the extra `data`. The model, facebook/dinov2-small, is downloaded on first use.
Every file under the folder that is not hidden ends up in one of the two tables. The vectors have length 1, so

    table = pandas.read_parquet("vectors.parquet")
    similarity_to_first = numpy.stack(table.vector) @ table.vector[0]
"""

import argparse

import numpy as np
import torch
from transformers import AutoModel

from flowline import Operator, pipe
from flowline.io import CSV, Files, Parquet
from flowline_ops import image

MODEL = "facebook/dinov2-small"


class Dino(Operator):
    """A list of normalized images → a vector for each."""

    def setup(self):
        self.model = AutoModel.from_pretrained(MODEL).requires_grad_(False)

    def __call__(self, images):
        vectors = self.model(torch.from_numpy(np.stack(images))).pooler_output
        return torch.nn.functional.normalize(vectors).numpy()


def as_utf8(text):
    r"""Tables hold UTF-8, and a file's name may not be. Its stray bytes are spelt out, as in `caf\xe9.jpg`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def embedder(on_error="skip"):
    return (
        pipe.input("path")
        # Only this step skips, so a fault of the model still stops the run.
        .map("path", "img", image.load(resize=256, crop=224, interpolation="bicubic"), on_error=on_error)
        .map("img", "x", image.normalize())
        .map("x", "vector", Dino(), batch_size=16, cache=True)
        .map("path", "path", as_utf8)
        .output("path", "vector")
    )


def embed_folder(folder, vectors, rejected):
    paths, reasons = [], []

    def reject(failure):  # gets every failure, where a stream's `failures` keeps the first 1,000
        paths.append(as_utf8(failure.values["path"]))
        reasons.append(as_utf8(str(failure.exception)))

    Parquet(vectors).save(embedder(reject).stream(Files(folder), progress=True))
    CSV(rejected).save({"path": paths, "reason": reasons})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a folder of photos, or a glob")
    parser.add_argument("vectors", help="the Parquet file to write: path, vector")
    parser.add_argument("rejected", help="the CSV file to write: path, reason")
    embed_folder(**vars(parser.parse_args()))
