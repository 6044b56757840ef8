"""Operators for images, which are NumPy arrays of (height, width, channels). Pillow images are accepted too."""

from flowline_ops.image.annotated import together
from flowline_ops.image.augmenting import color_jitter, gaussian_blur, random_affine, random_flip, random_grayscale
from flowline_ops.image.decoding import decode, frames
from flowline_ops.image.encoding import encode, save
from flowline_ops.image.erasing import random_erasing
from flowline_ops.image.folders import SUFFIXES, folder
from flowline_ops.image.loading import load
from flowline_ops.image.normalizing import normalize
from flowline_ops.image.policies import rand_augment, trivial_augment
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
    "gaussian_blur",
    "load",
    "normalize",
    "pad",
    "rand_augment",
    "random_affine",
    "random_crop",
    "random_erasing",
    "random_flip",
    "random_grayscale",
    "random_resized_crop",
    "resize",
    "save",
    "tiles",
    "together",
    "trivial_augment",
]
