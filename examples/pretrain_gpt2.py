"""Pre-train a tiny GPT-2 on a mixture of JSON Lines shards, whose rows have a "text":

    torchrun --nproc-per-node 2 examples/pretrain_gpt2.py gpt2.pt 'web/{000..099}.jsonl.zst' 'books/*.jsonl.gz'

Kill it at any moment and run it again: it ends with the very weights of a run that was never stopped.
It needs torch, transformers and tokenizers. The vocabulary of openai-community/gpt2 is downloaded on first use.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from tokenizers import Tokenizer
from transformers import GPT2Config, GPT2LMHeadModel

from flowline import STREAM, mix, pipe
from flowline.atomic import atomic_write
from flowline.io import JSONLines
from flowline.torch import as_torch
from flowline_ops import collate

LENGTH, BATCH = 64, 2
tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
END = tokenizer.token_to_id("<|endoftext|>")


def token_ids(texts):
    return [[*encoding.ids, END] for encoding in tokenizer.encode_batch_fast(texts)]


p = (
    pipe.input("text")
    .map("text", "ids", token_ids, batch_size=100)
    .pack("ids", ("ids", "position"), LENGTH, pool=100, overlong="split")
    .window(("ids", "position"), ("ids", "position"), BATCH, BATCH, collate.stack(), per=STREAM)
    .output("ids", "position")
)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("corpora", nargs="+", help="a pattern for the shards of each corpus")
    parser.add_argument("--weights", type=float, nargs="+", help="one for each corpus; they may change at a restart")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=50)
    return parser.parse_args()


def train(arguments: argparse.Namespace) -> None:
    rank = dist.get_rank()
    corpora = mix(map(JSONLines, arguments.corpora), arguments.weights, until="forever")
    batches = as_torch(p.dataset(corpora, shuffle=True, seed=0, prefetch=2))

    torch.manual_seed(0)
    # Without dropout, torch's own random state need not be saved.
    dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    model = GPT2LMHeadModel(GPT2Config(n_positions=LENGTH, n_embd=16, n_layer=2, n_head=2, use_cache=False, **dropout))
    optimizer, done = torch.optim.AdamW(model.parameters(), 0.01), 0
    if arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.load_state_dict(saved["data"])
        done = saved["step"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for step, (ids, position) in zip(range(done + 1, arguments.steps + 1), batches, strict=False):
        # Position 0 is a document's first token or padding, and nothing before it predicts either.
        loss = parallel(input_ids=ids, position_ids=position, labels=ids.masked_fill(position == 0, -100)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % arguments.save_every == 0 or step == arguments.steps:
            data = [None] * dist.get_world_size()
            dist.all_gather_object(data, batches.state_dict())
            if rank == 0:
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "data": data, "step": step}
                with atomic_write(arguments.checkpoint) as file:
                    torch.save(saved, file)
        if rank == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    arguments = options()
    dist.init_process_group("gloo")
    train(arguments)
    dist.barrier()
    dist.destroy_process_group()
