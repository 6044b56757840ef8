"""A reader that is left unfinished says nothing when Python exits."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from flowline.io import CSV, JSONLines, Parquet, Text

PROGRAM = """
import sys
sys.modules.pop("contextlib", None)  # Some environments import it at the start, and so empty it late.
import state
from flowline import pipe
from flowline.io import CSV, JSONLines, Parquet
from flowline_ops import archive, text

def names(shard):
    for name, _ in archive.members()(shard):
        yield name

state.readers = [
    iter(pipe.input("shard").flat_map("shard", "name", names).output("name").stream(["a.tar"])),
    *map(archive.members(), ["a.tar", "a.tar.gz", "a.zip"]),
    text.lines()("a.txt.zst"),
    *(iter(node.rows()) for node in (JSONLines("a.jsonl.gz"), CSV("a.csv"), Parquet("a.parquet"))),
]
print(len([next(reader) for reader in state.readers]))
# Large libraries keep modules alive to the end. Python then empties them one by one, the last imported first.
sys.modules_kept_alive = [state, *(module for name, module in sys.modules.items() if name.startswith("flowline"))]
"""


def test_unfinished_readers_are_silent():
    Text("note.txt").save("hello")
    for name, mode in ("a.tar", "w"), ("a.tar.gz", "w:gz"):
        with tarfile.open(name, mode) as shard:
            for number in range(500):
                shard.add("note.txt", f"{number}.txt")
    with zipfile.ZipFile("a.zip", "w") as shard:
        shard.write("note.txt", "0.txt")
    Text("a.txt.zst", lines=True).save(["a", "b"])
    for table in JSONLines("a.jsonl.gz"), CSV("a.csv"), Parquet("a.parquet"):
        table.save([{"n": 1}, {"n": 2}])
    Path("state.py").touch()
    Path("train.py").write_text(PROGRAM)
    result = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "8\n"), result.stderr
    assert not result.stderr
