"""DataLoader, Grain and SPDL, each turning (path, label) rows into batches of 32 with a given function.

SPDL's decoder needs FFmpeg's shared libraries on the library path.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator

import grain
import numpy as np
import spdl.io
import torch
from PIL import Image
from spdl.pipeline import PipelineBuilder

from benchmarks import photos

Rows = list[tuple[str, int]]
Load = Callable[[str], np.ndarray]
Batches = Iterable[tuple[np.ndarray, np.ndarray]]

BATCH = 32
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

# The runners supply the parallelism; torch's own threads would only compete with them.
torch.set_num_threads(1)

_GAIN = (1 / (255 * photos.STD))[:, None, None]
_OFFSET = (-photos.MEAN / photos.STD)[:, None, None]


def normalized(batch: np.ndarray) -> np.ndarray:
    """The fastest plain NumPy form, so that no peer is held back by this step."""
    out = np.empty((len(batch), 3, *batch.shape[1:3]), np.float32)
    for pixels, planes in zip(batch, out, strict=True):
        planes[...] = pixels.transpose(2, 0, 1)
        planes *= _GAIN
        planes += _OFFSET
    return out


def load_with_torch(path: str) -> np.ndarray:
    """Pillow's decoder and torch's SIMD uint8 resize, which is what torchvision's v2 transforms run on tensors."""
    with Image.open(path) as photo:
        photo.decodermaxblock = 1 << 24
        width, height = photos.resized_size(photo.size)
        pixels = torch.from_numpy(np.array(photo if photo.mode == "RGB" else photo.convert("RGB")))
    resized = torch.nn.functional.interpolate(
        pixels.permute(2, 0, 1)[None], (height, width), mode="bilinear", antialias=True
    )
    top, left = round((height - 224) / 2), round((width - 224) / 2)
    return resized[0, :, top : top + 224, left : left + 224].permute(1, 2, 0).numpy()


def load_with_ffmpeg(path: str) -> np.ndarray:
    """SPDL's decoder, with the resize and crop in FFmpeg's filter graph. The photos are all landscapes."""
    left = "'if(mod(iw,2),2*round((iw-224)/4),(iw-224)/2)'"  # Halves go to the even side, as in torchvision.
    graph = f"scale=trunc(256*iw/ih):256:flags=bilinear,format=rgb24,crop=224:224:{left}:16"
    return spdl.io.to_numpy(spdl.io.load_image(path, filter_desc=graph))


def _collated(rows: list[tuple[np.ndarray, int]]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = zip(*rows, strict=True)
    return np.stack(images), np.array(labels)


class _Photos(torch.utils.data.Dataset):
    def __init__(self, rows: Rows, load: Load) -> None:
        self.rows, self.load = rows, load

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path, label = self.rows[index]
        return self.load(path), label


def _as_tensors(rows: list[tuple[np.ndarray, int]]) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, _collated(rows)))


def dataloader(rows: Rows, load: Load, shuffle: bool = False) -> Callable[[], Batches]:
    """Persistent workers, which send uint8 batches through shared memory: a quarter of the bytes of float32."""
    loader = torch.utils.data.DataLoader(
        _Photos(rows, load), BATCH, shuffle, num_workers=CORES, persistent_workers=True, collate_fn=_as_tensors
    )
    return lambda: ((normalized(x.numpy()), y.numpy()) for x, y in loader)


def grain_threads(rows: Rows, load: Load, shuffle: bool = False) -> Callable[[], Batches]:
    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * BATCH)
    source = grain.MapDataset.source(rows)
    loaded = (source.shuffle(seed=0) if shuffle else source).map(lambda row: (load(row[0]), row[1]))
    batches = loaded.to_iter_dataset(options).batch(BATCH, batch_fn=_collated).map(lambda b: (normalized(b[0]), b[1]))
    return lambda: batches


def spdl_threads(rows: Rows, load: Load) -> Callable[[], Batches]:
    """One task for each batch, which is faster in SPDL than one for each photo."""

    def load_batch(batch: Rows) -> tuple[np.ndarray, np.ndarray]:
        x, y = _collated([(load(path), label) for path, label in batch])
        return normalized(x), y

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        builder = PipelineBuilder().add_source(rows).aggregate(BATCH)
        pipeline = (
            builder.pipe(load_batch, concurrency=CORES, output_order="input").add_sink(2).build(num_threads=CORES)
        )
        with pipeline.auto_stop():
            yield from pipeline

    return batches
