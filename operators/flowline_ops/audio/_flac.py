"""Decodes FLAC with miniaudio, which takes about half the time of libsndfile and checks the same checksums."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from flowline_ops._damage import Damage


@contextmanager
def flac_reader(source: str | bytes) -> Iterator[Callable[[NDArray[Any]], int]]:
    """Yield a function that fills an int16 or float32 block from a path or from a file's contents.

    It returns the number of frames. Damaged frames are left out, so the caller must check the total.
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

    def read_into(block: NDArray[Any]) -> int:
        if block.shape[1] != decoder.channels:
            raise Damage("its FLAC headers disagree on the number of channels")
        if block.dtype.kind == "i":
            return int(lib.ma_dr_flac_read_pcm_frames_s16(decoder, len(block), ffi.from_buffer("short[]", block)))
        return int(lib.ma_dr_flac_read_pcm_frames_f32(decoder, len(block), ffi.from_buffer("float[]", block)))

    try:
        yield read_into
    finally:
        lib.ma_dr_flac_close(decoder)
