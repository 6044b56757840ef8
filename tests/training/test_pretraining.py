"""The GPT-2 example, on two real ranks."""

import os
import random
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from flowline.io import JSONLines

EXAMPLE = Path(__file__).parents[2] / "examples" / "pretrain_gpt2.py"
STEPS = 16


def losses(folder, checkpoint, kill_after=STEPS):
    """Runs both ranks as torchrun would, and returns the loss of each step that rank 0 took.

    A step is printed once it is saved. Nothing waits for an exit, at which gloo's threads can hang or abort a rank.
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, EXAMPLE, checkpoint, "a/{0..4}.jsonl.gz", "b/*.jsonl.zst", "--weights", "3", "1"]
    command += ["--steps", str(STEPS), "--save-every", "3"]
    found, ranks = {}, []
    with ExitStack() as running:
        for rank in "01":
            options = {"cwd": folder, "env": os.environ | world | {"RANK": rank}, "stdout": subprocess.PIPE}
            ranks.append(running.enter_context(subprocess.Popen(command, text=True, **options)))
            running.callback(ranks[-1].kill)
        for words in map(str.split, ranks[0].stdout):
            if words[:1] == ["step"]:
                found[int(words[1].rstrip(":"))] = float(words[-1])
            if kill_after in found:
                return found
    raise AssertionError(f"Rank 0 ended after the steps {list(found)}.")


@pytest.mark.heavy
@pytest.mark.timeout(600)  # Six processes import transformers.
def test_a_killed_run_reaches_the_weights_of_one_that_never_stopped(tmp_path):
    import torch

    choose, words = random.Random(0), ["the", "cat", "sat", "on", "a", "mat", "and", "dog"]
    for name in [f"a/{n}.jsonl.gz" for n in range(5)] + [f"b/{n}.jsonl.zst" for n in range(2)]:
        texts = [" ".join(choose.choices(words, k=choose.randint(1, 12))) for _ in range(30)]
        JSONLines(tmp_path / name).save([{"text": text} for text in texts])

    unbroken = losses(tmp_path, "unbroken.pt")
    assert unbroken[STEPS] < unbroken[1] - 1
    losses(tmp_path, "killed.pt", kill_after=10)
    resumed = losses(tmp_path, "killed.pt")
    assert 9 < min(resumed) < STEPS and resumed.items() <= unbroken.items()
    expected, found = (torch.load(tmp_path / name) for name in ("unbroken.pt", "killed.pt"))
    assert all(torch.equal(found["model"][name], weights) for name, weights in expected["model"].items())
    # Each rank has read past its first round of packing, and stands at a place of its own.
    assert all(state["bookmark"][1] >= 100 for state in found["data"]) and found["data"][0] != found["data"][1]
