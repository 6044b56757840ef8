"""Reads a sound file block by block, and makes sure that the blocks are all of it."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import soundfile  # type: ignore[import-untyped]

from flowline import storage
from flowline_ops._damage import Damage, UnsupportedFileError, read_at
from flowline_ops._files import DamagedFileError, Source, contents_if_small, local_path, source_name
from flowline_ops._media import check_is_media, open_media
from flowline_ops._mpeg import after_id3
from flowline_ops._ogg import ogg_streams
from flowline_ops._scratch import scratch
from flowline_ops._sound import BLOCK_SAMPLES, Samples, to_samples
from flowline_ops._wav import MPEG_TAGS, check_nist, wav_data
from flowline_ops.audio._mp3 import mpeg_parts
from flowline_ops.audio._parts import Layout, Part, PartFile
from flowline_ops.audio._streams import Stream, flac_stream, libsndfile_stream, ogg_flac_stream, plain_stream

_MOST_READ_AT_ONCE = 1 << 19
# How files start that only the video operators read. They are not damaged, and the error should not say so.
_OTHER_FORMATS = {
    "M4A and MP4": rb"....ftyp",
    "WebM and Matroska": rb"\x1a\x45\xdf\xa3",
    "WMA": rb"\x30\x26\xb2\x75",
    "WavPack": rb"wvpk",
    "True Audio": rb"TTA1",
    "Monkey's Audio": rb"MAC ",
    "AMR": rb"#!AMR",
    "FLV": rb"FLV\x01",
    "an MPEG transport stream": rb"G.{187}G.{187}G",
}
_OTHER_BARE_CODECS = {"AAC": rb"\xff[\xf0\xf1\xf8\xf9]", "AC-3": rb"\x0b\x77", "DTS": rb"\x7f\xfe\x80\x01"}
# The samples that NumPy reads as they are stored, by a WAV file's format tag and bits.
_PLAIN_TYPES = {(1, 16): "<i2", (1, 32): "<i4", (3, 32): "<f4"}
# libsndfile calls a WAV file's description malformed whenever it does not know the codec.
_UNKNOWN_CODEC = re.compile("unsupported encoding|unimplemented format|Malformed 'fmt '")


class Recording(NamedTuple):
    rate: int
    channels: int
    #: The length that the file declares, or an estimate, or 0 where it is unknown.
    frames: int
    blocks: Iterator[Samples]


@contextmanager
def open_recording(source: Source, mono: bool) -> Iterator[Recording]:
    """Open a source. Damage that shows now, or while the blocks are read, raises an error that names it."""
    try:
        with storage.OpenFiles() as opened:
            contents = contents_if_small(source, _MOST_READ_AT_ONCE)
            file = opened.enter_context(open_media(source)) if contents is None else io.BytesIO(contents)
            # Libraries read a path without calling back into Python. A pipe has a path too, but is drained by now.
            reader = _Reader(file, local_path(source) if isinstance(file, io.BufferedReader | io.BytesIO) else None)
            first = reader.open(reader.parts[0], opened)
            blocks = reader.blocks(first, mono)
            opened.callback(blocks.close)
            frames = sum(part.frames.stop for part in reader.parts if part.frames) or first.frames or 0
            yield Recording(first.layout.rate, first.layout.channels, frames, blocks)
    except (Damage, UnsupportedFileError, soundfile.LibsndfileError) as error:
        reason = _in_plain_words(error) if isinstance(error, soundfile.LibsndfileError) else error
        kind = DamagedFileError if isinstance(reason, Damage) else UnsupportedFileError
        raise kind(f"Cannot read {source_name(source)} as audio: {reason}.") from None


def _in_plain_words(error: Any) -> Exception:
    # Code 7 speaks of a missing file, and is what libsndfile says of anything that it took for an MP3 in vain.
    if error.code in (1, 7):
        return Damage("it is not WAV, FLAC, OGG or MP3, or has lost its start. For other kinds, use video.audio_chunks")
    if _UNKNOWN_CODEC.search(error.error_string):
        return UnsupportedFileError("it has another codec. For AAC, AC-3, ALAC, G.722 and more, use video.audio_chunks")
    return Damage(str(error.error_string).rstrip("."))


def _refuse_other(start: bytes, signatures: dict[str, bytes]) -> None:
    for name, signature in signatures.items():
        if re.match(signature, start, re.DOTALL):
            raise UnsupportedFileError(f"for {name}, use video.audio_chunks")


class _Reader:
    def __init__(self, file: IO[bytes], path: str | None) -> None:
        self._file, self._path = file, path
        self._is_flac = self._is_ogg = False
        file.seek(0, os.SEEK_END)
        self._whole = Part(0, file.tell())
        self.parts = self._find_parts(self._whole.end)
        if not self.parts:
            # Given a name, libsndfile would go by its ending, and take anything for bare samples.
            self.parts, self._path = [self._whole], None

    def _find_parts(self, size: int) -> list[Part]:
        if not size:
            raise Damage("it is empty")
        mark = read_at(self._file, 0, 4)
        if mark == b"RIFF" and read_at(self._file, 8, 4) == b"AVI ":
            raise UnsupportedFileError("for AVI, use video.audio_chunks")
        if mark in (b"RIFF", b"RIFX", b"RF64", b"FORM"):
            return self._wav_parts(size)
        if mark == b"OggS":
            self._is_ogg = True
            return [Part(start, end) for start, end in ogg_streams(self._file, size)]
        if mark == b"NIST":
            check_nist(self._file, size)
            return [self._whole]
        mark = read_at(self._file, after_id3(self._file, 0), 4)
        if mark in (b"fLaC", b".snd", b"caff", b"riff"):
            self._is_flac = mark == b"fLaC"
            return [self._whole]
        _refuse_other(start := read_at(self._file, after_id3(self._file, 0), 400), _OTHER_FORMATS)
        check_is_media(self._file)
        # MPEG audio has no mark, and one recorded from a stream begins anywhere, even with another codec's short mark.
        if not (parts := mpeg_parts(self._file, 0, size)):
            _refuse_other(start, _OTHER_BARE_CODECS)
        return parts

    def _wav_parts(self, size: int) -> list[Part]:
        if (data := wav_data(self._file, size)) is None:
            return [self._whole]
        start, end, (tag, channels, rate, frame_bytes, bits), mended_header = data
        dtype = _PLAIN_TYPES.get((tag, bits))
        if dtype and 0 < rate < 2**31 and 0 < channels <= 1024 and 8 * frame_bytes == channels * bits:
            return [Part(start, end, plain=Layout(rate, channels, dtype))]
        if tag in MPEG_TAGS and (parts := mpeg_parts(self._file, start, end)):
            return parts
        return [Part(start, end, mended_header) if mended_header else self._whole]

    def open(self, part: Part, opened: ExitStack) -> Stream:
        if part.plain:
            return plain_stream(self._file, part, part.plain)
        if self._is_ogg and (stream := ogg_flac_stream(self._file, part, opened)):
            return stream
        if self._is_flac:
            source = self._file.getvalue() if isinstance(self._file, io.BytesIO) else self._path
            if source and (stream := flac_stream(source, opened)):
                return stream
        # soundfile would take the name *.raw for a file without a header.
        if part[:3] != self._whole[:3] or self._path is None or self._path.lower().endswith(".raw"):
            return libsndfile_stream(PartFile(self._file, part), opened)
        return libsndfile_stream(self._path, opened)

    def blocks(self, first: Stream, mono: bool) -> Generator[Samples, None, None]:
        yield from self._blocks_of(self.parts[0], first, mono)
        for part in self.parts[1:]:
            with storage.OpenFiles() as opened:
                stream = self.open(part, opened)
                if stream.layout[:2] != first.layout[:2]:
                    raise Damage(f"its rate or its number of channels changes at byte {part.start:,}")
                yield from self._blocks_of(part, stream, mono)

    def _blocks_of(self, part: Part, stream: Stream, mono: bool) -> Iterator[Samples]:
        _, channels, dtype = stream.layout
        declared = sys.maxsize if stream.frames is None else stream.frames
        done = 0
        if part.lead_in:
            stream.read_into(scratch("decoded", (part.lead_in, channels), dtype))
        while done < declared:
            block = scratch("decoded", (min(BLOCK_SAMPLES // channels, declared - done), channels), dtype)
            if not (count := stream.read_into(block)):
                break
            done += count
            yield to_samples(block[:count], mono)
        if self._is_flac and stream.read_into(scratch("decoded", (1, channels), dtype)):
            raise Damage(f"it holds more than the {declared:,} frames that it declares, as joined FLAC files do")
        if done < (part.frames.start if part.frames else stream.frames or 0):
            raise Damage(f"it is corrupt or cut short, and only {done:,} of {declared:,} frames can be decoded")
