"""What a dataset must know of the framework that reads it. None of them is imported here."""

from __future__ import annotations

import sys
from collections.abc import Sized
from types import FrameType
from typing import Any

from flowline.training.loader_epochs import in_worker


def is_under_accelerate() -> bool:
    """Whether this process has made an `Accelerator`, as Hugging Face's Trainer does too."""
    state = sys.modules.get("accelerate.state")
    return bool(state and state.is_initialized())


def calling_library() -> str:
    """The top-level package of the code that called this function's caller."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0]


def calling_loader(rows: object) -> Any:
    """The DataLoader over `rows` that called this function's caller, or None."""
    frame = sys._getframe(2)
    loader = frame.f_locals.get("self") if frame.f_globals.get("__name__") == "torch.utils.data.dataloader" else None
    return loader if getattr(loader, "dataset", None) is rows else None


def refuse_trainer_behind(rows: Sized, epoch: int) -> None:
    """Without a length, Trainer resumes by skipping batches of epoch 0, however many epochs its checkpoint has seen."""
    trainer = calling_object("transformers.trainer")
    if getattr(trainer, "train_dataset", None) is not rows or trainer.args.ignore_data_skip:
        return
    try:
        len(rows)
    except TypeError:
        if (trainer.state.epoch or 0) > epoch + 1:
            raise ValueError(
                "This checkpoint is from a later pass over a dataset without a length. Trainer cannot find its place "
                "there, and would train on earlier rows again. Give the dataset steps_per_epoch."
            ) from None


def calling_frame(*modules: str) -> FrameType | None:
    """The nearest caller from one of `modules`. A forked worker still has its parent's callers."""
    if not any(name in sys.modules for name in modules) or in_worker():
        return None
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame


def calling_object(*modules: str) -> Any:
    return (frame := calling_frame(*modules)) and frame.f_locals.get("self")
