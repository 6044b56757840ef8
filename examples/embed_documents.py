"""Chunk and embed a CSV's documents into SQLite, as a job: `python examples/embed_documents.py docs.csv chunks.db`

Needs torch, transformers and the extra `data`. The model, sentence-transformers/all-MiniLM-L6-v2, is downloaded on
first use. The CSV has the columns `id` and `text`, in any letter case. A second run is skipped, unless the CSV, the
size, this code or the table has changed, and then only new chunks reach the model. The vectors have length 1, and are
read with

    for id, start, chunk, vector in sqlite3.connect("chunks.db").execute("SELECT * FROM chunks"):
        vector = numpy.frombuffer(vector, "float32")
"""

import argparse

from flowline import Operator, node, pipe, run
from flowline.io import CSV, SQL, Value
from flowline_ops import text

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class MiniLM(Operator):
    """A list of texts → the bytes of a vector for each."""

    def setup(self):
        from transformers import AutoModel, AutoTokenizer  # here, so that a skipped run does not wait for it

        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL).requires_grad_(False)

    def __call__(self, texts):
        tokens = self.tokenizer(texts, padding=True, return_tensors="pt")
        if (length := tokens.input_ids.shape[1]) > (limit := self.tokenizer.model_max_length):
            raise ValueError(f"A chunk has {length} tokens, and the model reads {limit}. Choose a smaller size.")
        sums = (self.model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
        return [(vector / vector.norm()).numpy().tobytes() for vector in sums]


def embedder(size=500):
    return (
        pipe.input("id", "text")
        .filter("text", "text", "text", lambda cell: cell and not cell.isspace(), name="has text")
        .flat_map("text", ("chunk", "start"), text.chunks(size, overlap=size // 5))
        .map("chunk", "vector", MiniLM(), batch_size=32, cache=True)
        .output("id", "start", "chunk", "vector")
    )


def job(documents, database, size=500, encoding="utf-8"):
    rows = CSV(documents, types=str, encoding=encoding).rows()

    @node(inputs=[rows, Value(size, name="size")], outputs=SQL(database, table="chunks"), skippable=True)
    def embed(rows, size):
        return embedder(size).stream(rows, progress=True)

    return embed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("documents", help="a CSV file")
    parser.add_argument("database", help="the SQLite file whose table `chunks` is replaced")
    parser.add_argument("--size", type=int, default=500, help="the most characters in a chunk")
    parser.add_argument("--encoding", default="utf-8", help="the CSV's, such as cp1252")
    print(run(job(**vars(parser.parse_args()))))
