"""Train a small network to tell which photo a random crop came from: `python examples/train_and_resume.py CHECKPOINT`.

Kill it at any moment and run it again: it ends with the very weights of a run that was never stopped.
It needs torch, and scikit-image for its photos.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import torch

from flowline import pipe
from flowline.atomic import atomic_write
from flowline.torch import as_torch
from flowline_ops import collate, image

PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")

p = (
    pipe.input("path", "label")
    .map("path", "img", image.load(crop=image.random_resized_crop(32)))
    .map("img", "img", image.random_flip())
    .window(("img", "label"), ("x", "y"), 16, 16, collate.stack())
    .map("x", "x", image.normalize())
    .output("x", "y")
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    folder = Path(find_spec("skimage").origin).parent / "data"
    rows = [(folder / name, label) for label, name in enumerate(PHOTOS)] * 40
    dataset = p.dataset(rows, shuffle=True, seed=0, prefetch=2)
    batches = as_torch(dataset)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = torch.nn
    model = layers.Sequential(
        *(layers.Conv2d(3, 16, 3, stride=2), layers.ReLU(), layers.Conv2d(16, 16, 3, stride=2), layers.ReLU()),
        *(layers.AdaptiveAvgPool2d(1), layers.Flatten(), layers.Linear(16, len(PHOTOS))),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    parts = {"model": model, "optimizer": optimizer, "data": batches}
    if arguments.checkpoint.exists():
        for name, state in torch.load(arguments.checkpoint).items():
            parts[name].load_state_dict(state)

    for epoch in range(dataset.epoch, arguments.epochs):
        batches.set_epoch(epoch)
        for x, y in batches:
            loss = torch.nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            with atomic_write(arguments.checkpoint) as file:
                torch.save({name: part.state_dict() for name, part in parts.items()}, file)
            print(f"epoch {epoch}, batch {batches.state_dict()['rows']} of {len(batches)}: loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
