"""torchvision's own decoder and its v2 transforms on uint8, on threads and in DataLoader."""

from __future__ import annotations

import torch
from torchvision.io import decode_image
from torchvision.transforms import InterpolationMode, v2

from benchmarks.photo_contenders.work import (
    BATCH,
    CLASSES,
    CORES,
    CUTMIX_ALPHA,
    ERASING_P,
    GAIN,
    MEAN_COLOUR,
    MIXUP_ALPHA,
    OFFSET,
    SHORT_SIDE,
    SIDE,
    Epoch,
    Work,
)

# The runners supply the parallelism; torch's own threads would only compete with them.
torch.set_num_threads(1)

_GAIN, _OFFSET = (torch.from_numpy(each)[:, None, None] for each in (GAIN, OFFSET))


def _transforms(work: Work) -> list[v2.Transform]:
    if not work.is_random:
        return [v2.Resize(SHORT_SIDE), v2.CenterCrop(SIDE)]
    transforms = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    if work.program == "recipe":
        transforms.append(v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR))
        transforms.append(v2.RandomErasing(ERASING_P, value=MEAN_COLOUR, inplace=True))
    return transforms


def _normalized(images) -> torch.Tensor:
    """Several times faster than `v2.ToDtype` and `v2.Normalize`, as each image is finished while it is in the cache."""
    out = torch.empty(len(images), 3, SIDE, SIDE)
    for pixels, planes in zip(images, out, strict=True):
        planes.copy_(pixels).mul_(_GAIN).add_(_OFFSET)
    return out


def contenders(work: Work) -> dict[str, Epoch]:
    transform = v2.Compose(_transforms(work))
    mix = v2.RandomChoice(
        [v2.MixUp(alpha=MIXUP_ALPHA, num_classes=CLASSES), v2.CutMix(alpha=CUTMIX_ALPHA, num_classes=CLASSES)]
    )

    def read(source) -> torch.Tensor:
        return torch.from_numpy(source).permute(2, 0, 1) if work.program == "arrays" else decode_image(source, "RGB")

    def load(rows):
        return [transform(read(source)) for source, _ in rows], torch.tensor([label for _, label in rows])

    def finish(images, labels):
        batch = _normalized(images), labels
        return mix(*batch) if work.program == "recipe" else batch

    def collate(rows):
        images, labels = load(rows)
        return torch.stack(images), labels

    # The workers persist, and send uint8 through shared memory: a quarter of the bytes of float32.
    loader = torch.utils.data.DataLoader(
        work.sources(),
        BATCH,
        shuffle=work.is_random,
        num_workers=CORES,
        persistent_workers=True,
        collate_fn=collate,
        multiprocessing_context="fork",
    )
    # DataLoader goes first: after its fork every page faults once, which must happen in the untimed round.
    return {
        "torchvision in DataLoader": lambda: (finish(*batch) for batch in loader),
        "torchvision on threads": work.on_threads(lambda rows: finish(*load(rows))),
    }
