"""Operators for images, which are NumPy arrays of (height, width, channels). Pillow images are accepted too."""

from flowline_ops.image.augmenting import color_jitter, random_flip
from flowline_ops.image.decoding import decode, frames
from flowline_ops.image.encoding import encode, save
from flowline_ops.image.folders import SUFFIXES, folder
from flowline_ops.image.loading import load
from flowline_ops.image.normalizing import normalize
from flowline_ops.image.random_crops import random_crop, random_resized_crop
from flowline_ops.image.shaping import center_crop, crop, pad, resize, tiles

__all__ = [
    "SUFFIXES",
    "center_crop",
    "color_jitter",
    "crop",
    "decode",
    "encode",
    "folder",
    "frames",
    "load",
    "normalize",
    "pad",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "resize",
    "save",
    "tiles",
]
