"""One rank of a distributed run: `python -m tests.training.rank RANK STORE`. Rank 0 prints what all have seen."""

import json
import sys


def main(rank, store):
    import torch.distributed as dist
    from torch.utils.data import DataLoader

    from flowline import pipe
    from flowline.torch import as_torch

    plain = pipe.input("n").output("n")
    made_early = as_torch(plain.dataset(range(21), shuffle=True))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    loader = DataLoader(as_torch(plain.dataset(range(21), shuffle=True)), batch_size=None, num_workers=2)
    spawned = DataLoader(made_early, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    seen = {"direct": list(made_early), "spawned": list(spawned), "workers": list(loader), "next epoch": list(loader)}

    # One rank loses most of its rows. Without steps_per_epoch, the other would wait for it for good.
    lopsided = pipe.input("n").filter("n", "n", "n", lambda n: n % 2 or n < 3).output("n")
    seen["in step"] = []
    for n in as_torch(lopsided.dataset(range(20), steps_per_epoch=6)):
        dist.barrier()
        seen["in step"].append(n)

    gathered = [None, None]
    dist.all_gather_object(gathered, seen)
    if rank == 0:
        print(json.dumps(gathered))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
