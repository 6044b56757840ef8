"""Pictures to test with, and the plain Pillow recipe that results are compared to."""

import io
from functools import cache

import numpy as np
import tifffile
from PIL import Image, ImageOps

from benchmarks.photos import decibels, mosaic

__all__ = ["decibels", "encoded", "noise", "oriented", "photo", "pillow_recipe", "tiff"]


@cache
def photo(width, height):
    return mosaic((width, height))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encoded(picture, format="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(file, format, **options)
    return file.getvalue()


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def oriented(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def pillow_recipe(data, short, crop=None, resample=Image.Resampling.BILINEAR):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    width, height = picture.size
    width, height = (short, int(short * height / width)) if width <= height else (int(short * width / height), short)
    picture = picture.resize((width, height), resample)
    if crop:
        left, top = round((width - crop) / 2), round((height - crop) / 2)
        picture = picture.crop((left, top, left + crop, top + crop))
    return np.asarray(picture)
