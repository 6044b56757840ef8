"""The three decoders of sound, behind one interface. libsndfile reads everything; the others are quicker."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile  # type: ignore[import-untyped]
from numpy.typing import NDArray

from flowline_ops._damage import Damage, UnsupportedFileError
from flowline_ops._ogg import ogg_track
from flowline_ops.audio._parts import Layout, Part, PartFile

# libsndfile's own conversion to floats is several times slower than NumPy's.
_INTEGERS = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), "int16") | {"PCM_32": "int32"}
# libsndfile reads more formats, but a file of those that is cut short would pass for a whole one.
_FORMATS = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3")
_OGG_FLAC, _OGG_FLAC_PREFIX_BYTES = b"\x7fFLAC", 9
_MOST_UNPACKED_IN_MEMORY = 1 << 23
_UNKNOWN_LENGTH = 2**63 - 1
# How libsndfile's log reports a header that declares more bytes than an AU, W64 or CAF file has.
_WRONG_SIZE = re.compile(r"(?:Data Size|riff|data) +: (\d+) \(should be (\d+)\)")


class Stream(NamedTuple):
    layout: Layout
    #: The length that the header declares, if it does.
    frames: int | None
    #: Fills a block of the layout's type, shaped (frames, channels), and returns the number of frames.
    read_into: Callable[[NDArray[Any]], int]


class ForwardFile(soundfile.SoundFile):  # type: ignore[misc]
    """Stops soundfile from seeking after every block, which is slow and makes an MP3 click."""

    def seekable(self) -> bool:
        return False


def plain_stream(file: IO[bytes], part: Part, layout: Layout) -> Stream:
    """Read samples that are stored as NumPy holds them. libsndfile takes longer to open a clip than this to read it."""
    frame_bytes = layout.channels * np.dtype(layout.dtype).itemsize
    position = part.start

    def read_into(block: NDArray[Any]) -> int:
        nonlocal position
        file.seek(position)
        space = block.data.cast("B")[: part.end - position]
        if readinto := getattr(file, "readinto", None):
            count = int(readinto(space))
        else:
            count = len(data := file.read(len(space)))
            space[:count] = data
        position += count - count % frame_bytes
        return count // frame_bytes

    return Stream(layout, (part.end - part.start) // frame_bytes, read_into)


def flac_stream(source: str | bytes, opened: ExitStack) -> Stream | None:
    """Open a path or a file's contents with miniaudio, which takes half the time of libsndfile, if it is fit to.

    It checks the same checksums, but leaves damaged frames out. So the total must be declared, and be checked.
    """
    # miniaudio's Python functions copy each block twice, and have no stream over bytes.
    from miniaudio import ffi, lib  # type: ignore[import-untyped]

    if isinstance(source, bytes):
        decoder = lib.ma_dr_flac_open_memory(source, len(source), ffi.NULL)
    elif sys.platform == "win32":
        decoder = lib.ma_dr_flac_open_file_w(source, ffi.NULL)
    else:
        decoder = lib.ma_dr_flac_open_file(os.fsencode(source), ffi.NULL)
    if not decoder:
        raise Damage("its FLAC header is corrupt")
    # The decoder points into `source`, which this callback keeps alive.
    opened.callback(lambda _source: lib.ma_dr_flac_close(decoder), source)
    if not (decoder.totalPCMFrameCount and decoder.sampleRate and decoder.bitsPerSample <= 24):
        return None

    def read_into(block: NDArray[Any]) -> int:
        if block.dtype.kind == "i":
            return int(lib.ma_dr_flac_read_pcm_frames_s16(decoder, len(block), ffi.from_buffer("short[]", block)))
        return int(lib.ma_dr_flac_read_pcm_frames_f32(decoder, len(block), ffi.from_buffer("float[]", block)))

    layout = Layout(decoder.sampleRate, decoder.channels, "int16" if decoder.bitsPerSample <= 16 else "float32")
    return Stream(layout, decoder.totalPCMFrameCount, read_into)


def ogg_flac_stream(file: IO[bytes], part: Part, opened: ExitStack) -> Stream | None:
    """Open the FLAC track of an Ogg stream, if it has one. Out of its pages, it is a FLAC file behind a prefix."""
    pages = ogg_track(file, part.start, part.end, _OGG_FLAC)
    if (first := next(pages, None)) is None:
        return None
    flac = opened.enter_context(tempfile.SpooledTemporaryFile(_MOST_UNPACKED_IN_MEMORY))  # noqa: SIM115
    flac.write(first[_OGG_FLAC_PREFIX_BYTES:])
    for page in pages:
        flac.write(page)
    return libsndfile_stream(PartFile(flac, Part(0, flac.tell())), opened)


def libsndfile_stream(source: str | PartFile, opened: ExitStack) -> Stream:
    """Open a path or a part of a file."""

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        finally:
            if isinstance(source, PartFile):
                source.raise_if_failed()

    name = os.fsencode(source) if isinstance(source, str) and sys.platform != "win32" else source
    sound = call(lambda: opened.enter_context(ForwardFile(name)))
    if sound.format not in _FORMATS:
        raise UnsupportedFileError(f"its format is {sound.format}. Convert it to WAV or FLAC")
    if sound.format in ("AU", "W64", "CAF"):
        for wanted, held in _WRONG_SIZE.findall(sound.extra_info):
            if int(wanted) > int(held):
                raise Damage("it is cut short")
    dtype = _INTEGERS.get(sound.subtype, "float32")
    return Stream(
        Layout(sound.samplerate, sound.channels, dtype),
        None if sound.frames == _UNKNOWN_LENGTH else sound.frames,
        lambda block: call(sound.buffer_read_into, block, dtype),
    )
