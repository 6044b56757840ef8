"""flowline, written as the manual writes it, with default settings."""

from __future__ import annotations

from benchmarks.photo_contenders.work import (
    BATCH,
    CLASSES,
    CUTMIX_ALPHA,
    ERASING_P,
    MEAN_COLOUR,
    MIXUP_ALPHA,
    SHORT_SIDE,
    SIDE,
    Epoch,
    Work,
)
from flowline import pipe
from flowline_ops import collate, image


def batches(*operators):
    """Apply the operators to each image in turn, then batch and normalise."""
    chain = pipe.input("img", "label")
    for operator in operators:
        chain = chain.map("img", "img", operator)
    return chain.window(("img", "label"), ("x", "y"), BATCH, BATCH, collate.stack()).map("x", "x", image.normalize())


def augmented(*more, draft=False):
    return batches(image.load(crop=image.random_resized_crop(SIDE), draft=draft), image.random_flip(), *more)


def recipe():
    mixes = collate.mixup(MIXUP_ALPHA, num_classes=CLASSES), collate.cutmix(CUTMIX_ALPHA, num_classes=CLASSES)
    chain = augmented(
        image.trivial_augment(interpolation="bilinear"), image.random_erasing(p=ERASING_P, value=MEAN_COLOUR)
    )
    return chain.map(("x", "y"), ("x", "y"), lambda x, y, rng: mixes[rng.integers(2)](x, y, rng=rng), random=True)


def contenders(work: Work) -> dict[str, Epoch]:
    def epochs(chain) -> Epoch:
        p, rows = chain.output("x", "y"), work.sources()
        return p.dataset(rows, shuffle=True).__iter__ if work.is_random else lambda: p.stream(rows)

    match work.program:
        case "plain":
            chains = {
                "flowline": batches(image.load(resize=SHORT_SIDE, crop=SIDE)),
                "flowline, draft=True": batches(image.load(resize=SHORT_SIDE, crop=SIDE, draft=True)),
                "flowline, separate steps": batches(image.decode(), image.resize(SHORT_SIDE), image.center_crop(SIDE)),
            }
        case "augmented":
            chains = {"flowline": augmented(), "flowline, draft=True": augmented(draft=True)}
        case "arrays":
            chains = {"flowline": batches(image.random_resized_crop(SIDE), image.random_flip())}
        case "recipe":
            chains = {"flowline": recipe()}
    found = {name: epochs(chain) for name, chain in chains.items()}
    if work.program == "plain":
        found["flowline's operators on threads"] = _without_the_engine(work)
    return found


def _without_the_engine(work: Work) -> Epoch:
    load, stack, normalize = image.load(resize=SHORT_SIDE, crop=SIDE), collate.stack(), image.normalize()

    def make_batch(rows):
        x, y = stack([load(path) for path, _ in rows], [label for _, label in rows])
        return normalize(x), y

    return work.on_threads(make_batch)
