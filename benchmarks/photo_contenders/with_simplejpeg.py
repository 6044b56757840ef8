"""Decoding alone, with flowline's decoder: the pixels are not resized, normalised or batched."""

from __future__ import annotations

import random
from pathlib import Path

import numpy as np
import simplejpeg

from benchmarks.photo_contenders.work import SHORT_SIDE, SIDE, Epoch, Work, random_box


def contenders(work: Work) -> dict[str, Epoch]:
    if work.program == "arrays":
        return {}
    width, height = work.size

    def reduction() -> int:
        """The least decoding that the program needs: the smallest scale that leaves nothing to enlarge."""
        most = min(random_box(work.size, random)[2:]) / SIDE if work.is_random else min(work.size) / SHORT_SIDE
        return next((by for by in (8, 4, 2) if by <= most), 1)

    def decode(rows):
        pixels = np.empty(height * width * 4, np.uint8)
        for path, _ in rows:
            by = reduction()
            smallest = {"min_height": height // by, "min_width": width // by}
            simplejpeg.decode_jpeg(Path(path).read_bytes(), "RGBX", buffer=pixels, **smallest)
        return (), [label for _, label in rows]

    return {"decoding alone": work.on_threads(decode)}
