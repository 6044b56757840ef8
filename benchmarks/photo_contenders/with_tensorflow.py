"""tf.data, with an antialiased resize. It decodes only the part of a file that a crop needs.

It is spared two things that the others do: its batches keep their channels last in memory, and its boxes are drawn
beforehand, since TensorFlow's own sampler has another distribution.
"""

from __future__ import annotations

import random

import numpy as np
import tensorflow as tf

from benchmarks.photo_contenders.work import BATCH, CORES, GAIN, OFFSET, SIDE, Epoch, Work, centre_in_source, random_box

# The parallel map supplies the parallelism.
tf.config.threading.set_intra_op_parallelism_threads(1)

_EXACT = {"channels": 3, "dct_method": "INTEGER_ACCURATE"}


def _normalized(pixels):
    # Whole rows, because TensorFlow is slow to broadcast along an axis of three.
    return tf.reshape(pixels, (SIDE, SIDE * 3)) * np.tile(GAIN, SIDE) + np.tile(OFFSET, SIDE)


def _centre(work: Work, path):
    """The kernel of `tf.image.resize(antialias=True)`, asked only for the pixels that the crop keeps."""
    (left, top, width, height), start, end = centre_in_source(work.size)
    scale = SIDE / (end - start)
    return tf.raw_ops.ScaleAndTranslate(
        images=tf.io.decode_and_crop_jpeg(tf.io.read_file(path), (top, left, height, width), **_EXACT)[None],
        size=(SIDE, SIDE),
        scale=scale[::-1].tolist(),
        translation=(-start * scale)[::-1].tolist(),
        kernel_type="triangle",
    )


def _resized_and_flipped(crop):
    return tf.image.random_flip_left_right(tf.image.resize(crop, (SIDE, SIDE), antialias=True))


def contenders(work: Work) -> dict[str, Epoch]:
    if work.program == "recipe":
        return {}
    paths, labels = map(list, zip(*work.rows, strict=True))
    boxes = np.array([random_box(work.size, random) for _ in paths], np.int32)[:, [1, 0, 3, 2]]
    sources = paths
    if work.program == "arrays":
        different, sources = np.unique(paths, return_inverse=True)
        arrays, sources = tf.constant(np.stack([np.load(path) for path in different])), sources.astype(np.int32)

    def load(source, box, label):
        if work.program == "plain":
            pixels = _centre(work, source)
        elif work.program == "arrays":
            pixels = _resized_and_flipped(arrays[source, box[0] : box[0] + box[2], box[1] : box[1] + box[3]])
        else:
            pixels = _resized_and_flipped(tf.io.decode_and_crop_jpeg(tf.io.read_file(source), box, **_EXACT))
        return _normalized(pixels), label

    rows = tf.data.Dataset.from_tensor_slices((sources, boxes, labels))
    rows = rows.shuffle(len(paths)) if work.is_random else rows
    batches = rows.map(load, num_parallel_calls=CORES).batch(BATCH).prefetch(2)

    def epoch():
        for x, y in batches.as_numpy_iterator():
            yield x.reshape(-1, SIDE, SIDE, 3).transpose(0, 3, 1, 2), y

    return {"tf.data": epoch}
