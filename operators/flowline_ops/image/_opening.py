"""Opens an image file: finds its format, holds it to the size limit, and names it in every error."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from PIL import Image, ImageFile, JpegImagePlugin

from flowline_ops._files import DamagedFileError, FileTooLargeError, Source, is_system_error, source_name
from flowline_ops.image._jpeg import SIGNATURE
from flowline_ops.image._samples import note_white

#: Above the 200 megapixels of the largest phone cameras. As RGB, that many pixels take 750 MB.
MAX_PIXELS = 250_000_000

# Pillow's name for each format that is read, and its plugin. HEIF is there once `pillow_heif` has registered it.
# The rest stay out: some are recognised by guesswork, and EPS is a program that Pillow hands to Ghostscript.
_PLUGINS = {
    "PNG": "Png",
    "WEBP": "WebP",
    "GIF": "Gif",
    "TIFF": "Tiff",
    "BMP": "Bmp",
    "PPM": "Ppm",
    "AVIF": "Avif",
    "HEIF": None,
}


@contextmanager
def blaming(source: Source | Image.Image) -> Iterator[None]:
    """Turn what a decoder raises, which is of every type, into an error that names the file."""
    try:
        yield
    except Exception as error:
        if is_system_error(error):
            raise
        name = _name(source)
        if isinstance(error, FileTooLargeError | Image.DecompressionBombError):
            raise FileTooLargeError(f"The image {name} is too large: {error}") from None
        raise DamagedFileError(f"Cannot read the image {name}: {str(error) or type(error).__name__}") from error


def _name(source: Source | Image.Image) -> str:
    if not isinstance(source, Image.Image):
        return source_name(source)
    return source_name(path) if (path := getattr(source, "filename", "")) else "<Pillow image>"


def open_image(file: IO[bytes], max_pixels: int) -> ImageFile.ImageFile:
    """Read an image's header.

    This is not `Image.open`, whose size limit is one setting for the whole process.
    """
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    if start.startswith(SIGNATURE):
        image: ImageFile.ImageFile = JpegImagePlugin.JpegImageFile(cast(IO[bytes], _Whole(file, reads_ahead=True)))
    else:
        image = _open_other(file, start)
        note_white(image)
    check_size(image.width, image.height, max_pixels)
    return image


def _open_other(file: IO[bytes], start: bytes) -> ImageFile.ImageFile:
    for name, plugin in _PLUGINS.items():
        if plugin and name not in Image.OPEN:
            with suppress(ModuleNotFoundError):  # An older Pillow.
                importlib.import_module(f"PIL.{plugin}ImagePlugin")
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and accepts and accepts(start) is True:
            return factory(cast(IO[bytes], _Whole(file, reads_ahead=name != "TIFF")), "")
    if not start:
        raise ValueError("the file is empty")
    if start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        raise ValueError("it is a HEIF file. Install pillow-heif, and call pillow_heif.register_heif_opener()")
    raise ValueError(f"it starts with {start!r}, as no JPEG, PNG, WebP, GIF, TIFF or BMP file does")


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise FileTooLargeError(
            f"{width:,} × {height:,} pixels are more than the limit of {max_pixels:,}. "
            f"To allow it, pass max_pixels={width * height:_}."
        )


class _Whole:
    """A file that raises when it is read past its end.

    There Pillow ends an animation early, or, once any library has set its `LOAD_TRUNCATED_IMAGES`, fills in black.
    """

    def __init__(self, file: IO[bytes], reads_ahead: bool) -> None:
        self._file = file
        self._reads_ahead = reads_ahead

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        if len(data) < size and not (data and self._reads_ahead):
            raise DamagedFileError("the file is cut short")
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
