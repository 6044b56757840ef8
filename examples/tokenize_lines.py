"""Turn a text file into token ids, in overlapping chunks: `python examples/tokenize_lines.py book.txt`

Needs tokenizers. The vocabulary, that of google-bert/bert-base-uncased, is downloaded on first use.
"""

import argparse

from tokenizers import Tokenizer

from flowline import pipe
from flowline_ops import text

tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")


def token_ids(chunks):
    return [encoding.ids for encoding in tokenizer.encode_batch(chunks)]


tokenize = (
    pipe.input("path")
    .flat_map("path", "line", text.lines())
    .flat_map("line", ("chunk", "start"), text.chunks(400, overlap=50))
    # A batch fills across lines and files, and each result lands on its own row.
    .map("chunk", "ids", token_ids, batch_size=256)
    .output("chunk", "ids")
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="text files in UTF-8")
    for chunk, ids in tokenize.stream(parser.parse_args().paths):
        print(f"{chunk[:40]!r:44} {len(ids):4} tokens: {ids[:8]}")
