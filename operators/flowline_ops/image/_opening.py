"""Opens an image file: finds its format, holds it to the size limit, and names it in every error."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from PIL import Image, ImageFile, JpegImagePlugin

from flowline_ops._damage import Damage, UnsupportedFileError
from flowline_ops._files import DamagedFileError, FileTooLargeError, Source, is_system_error, source_name
from flowline_ops.image._jpeg import SIGNATURE
from flowline_ops.image._pillow import ppm_white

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
# How files of some other kinds start. They are not damaged, and the error should not say so.
_OTHER_FORMATS = {
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  =",
    "icon": rb"\0\0[\x01\x02]\0[^\0]\0|icns",
    "DDS": rb"DDS ",
    "QOI": rb"qoif",
    "PAM or colour PFM": rb"P[7F]\s",
    "SGI": rb"\x01\xda[\0\x01]",
    "Sun raster": rb"\x59\xa6\x6a\x95",
    "PCX": rb"\x0a[\0\x02-\x05][\0\x01][\x01\x02\x04\x08]",
    "TGA": rb".(\0[\x02\x03\x0a\x0b]\0{5}|\x01[\x01\x09].{5}).{8}[\x01\x08\x10\x18\x20]",
    "XBM or XPM": rb"#define \w+_width|/\* XPM",
    "GIMP's": rb"gimp xcf",
    "JPEG XR": rb"II\xbc",
    "a camera's raw data": rb"FUJIFILMCCD|IIR[OS]|IIU\0|....ftypcrx",
    "NumPy": rb"\x93NUMPY",
    "SVG": rb".*<svg",
    "PDF or PostScript": rb"%PDF|%!PS",
}
# How Pillow's plugins say that a file uses a part of its format that they lack, such as a JPEG of 12 bits.
_LACKING = re.compile(r"cannot handle \d+-bit|Unsupported BMP (compression|bitfields)")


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
        is_whole = isinstance(error, UnsupportedFileError) or _LACKING.match(str(error))
        kind = UnsupportedFileError if is_whole else DamagedFileError
        raise kind(f"Cannot read the image {name}: {str(error) or type(error).__name__}") from error


def _name(source: Source | Image.Image) -> str:
    if not isinstance(source, Image.Image):
        return source_name(source)
    return source_name(path) if (path := getattr(source, "filename", "")) else "<Pillow image>"


def open_image(file: IO[bytes], max_pixels: int) -> ImageFile.ImageFile:
    """Read an image's header.

    This is not `Image.open`, whose size limit is one setting for the whole process.
    """
    start = read_start(file)
    if start.startswith(SIGNATURE):
        image: ImageFile.ImageFile = JpegImagePlugin.JpegImageFile(cast(IO[bytes], _Whole(file, reads_ahead=True)))
    else:
        image = _open_other(file, start)
        vars(image)["stored_white"] = _stored_white(image, start)
    check_size(image.width, image.height, max_pixels)
    return image


def read_start(file: IO[bytes]) -> bytes:
    """Return enough of a file's first bytes to tell its format, and leave the file at its start."""
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    return start


def _stored_white(image: Image.Image, start: bytes) -> int | None:
    """Return the largest sample that the file can hold, in the formats whose samples Pillow may bring to 8 bits."""
    if image.format == "PNG":
        depth = start.partition(b"IHDR")[2][8]
        return None if depth == 1 else int(2**depth - 1)
    if image.format == "AVIF":
        flags = start.partition(b"av1C")[2][2:3]
        return {2: 1023, 3: 4095}.get(int.from_bytes(flags) >> 5 & 3)
    return ppm_white(image) if image.format == "PPM" else None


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
        raise UnsupportedFileError("it is a HEIF file. Install pillow-heif and call pillow_heif.register_heif_opener()")
    for name, signature in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise UnsupportedFileError(f"its format is {name}, which is not read. Convert it to PNG or TIFF")
    if re.match(rb"....ftyp(?!avi)|\x1a\x45\xdf\xa3|RIFF....AVI ", start, re.DOTALL):
        raise UnsupportedFileError("it is a video or a sound. For a video's pictures, use video.frames")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer. Fetch the image with `git lfs pull`")
    raise ValueError(f"it starts with {start[:16]!r}, as no JPEG, PNG, WebP, GIF, TIFF or BMP file does")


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
            raise Damage("the file is cut short")
        if size == 0 and self._reads_ahead:  # Since 13.1, Pillow asks for no more than is left.
            if not self._file.read(1):
                raise Damage("the file is cut short")
            self._file.seek(-1, os.SEEK_CUR)
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
