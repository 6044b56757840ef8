import runpy
from pathlib import Path

import pytest


@pytest.mark.heavy
def test_each_chunk_gets_its_own_tokens_across_batches(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "tokenize_lines.py")
    (path := tmp_path / "book.txt").write_text("".join(f"Line {n} {'goes on ' * (n % 90)}\n" for n in range(400)))
    rows = list(example["tokenize"].stream([path]))
    assert len(rows) > 400
    assert all(ids == example["tokenizer"].encode(chunk).ids for chunk, ids in rows)
