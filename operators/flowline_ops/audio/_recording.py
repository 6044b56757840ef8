"""Reads a sound file block by block, and makes sure that the blocks are all of it."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import IO, Any, NamedTuple

import soundfile  # type: ignore[import-untyped]
from numpy.typing import NDArray

from flowline_ops._damage import Damage, read_at
from flowline_ops._files import DamagedFileError, Source, open_source, source_name
from flowline_ops._ogg import ogg_streams
from flowline_ops._scratch import scratch
from flowline_ops._sound import BLOCK_SAMPLES, Samples, to_samples
from flowline_ops.audio._flac import flac_reader
from flowline_ops.audio._mp3 import after_id3, mp3_parts
from flowline_ops.audio._parts import Part, PartFile, nist_parts, wav_parts

# libsndfile's own conversion to floats is several times slower than NumPy's.
_INTEGERS = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), "int16") | {"PCM_32": "int32"}
# libsndfile reads more formats, but a file of those that is cut short would pass for a whole one.
_FORMATS = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3")
_UNKNOWN_LENGTH = 2**63 - 1
# How libsndfile's log reports a header that declares more bytes than an AU, W64 or CAF file has.
_WRONG_SIZE = re.compile(r"(?:Data Size|riff|data) +: (\d+) \(should be (\d+)\)")


class Recording(NamedTuple):
    rate: int
    channels: int
    #: The length that the file declares, or an estimate, or 0 where it is unknown.
    frames: int
    blocks: Iterator[Samples]


class ForwardFile(soundfile.SoundFile):  # type: ignore[misc]
    """Stops soundfile from seeking after every block, which is slow and makes an MP3 click."""

    def seekable(self) -> bool:
        return False


@contextmanager
def open_recording(source: Source, mono: bool) -> Iterator[Recording]:
    """Open a source. Damage that shows now, or while the blocks are read, raises an error that names it."""
    try:
        with open_source(source) as file:
            reader = _Reader(source, file)
            with reader.open(reader.parts[0]) as first, closing(reader.blocks(first, mono)) as blocks:
                frames = sum(part.frames.stop for part in reader.parts if part.frames) or first.frames
                yield Recording(first.samplerate, first.channels, frames % _UNKNOWN_LENGTH, blocks)
    except (Damage, soundfile.LibsndfileError) as error:
        reason = error if isinstance(error, Damage) else _in_plain_words(error)
        raise DamagedFileError(f"Cannot read {source_name(source)} as audio: {reason}.") from None


def _in_plain_words(error: Any) -> str:
    # Code 7 speaks of a missing file, and is what libsndfile says of anything that it took for an MP3 in vain.
    if error.code in (1, 7):
        return "it is damaged, or not WAV, FLAC, OGG or MP3. For M4A, AAC, WebM and MP4, use video.audio_chunks"
    return str(error.error_string).rstrip(".")


class _Reader:
    def __init__(self, source: Source, file: IO[bytes]) -> None:
        self._file = file
        # Libraries read a path without calling back into Python. A pipe has a path too, but is drained by now.
        named = isinstance(source, str | os.PathLike) and isinstance(file, io.BufferedReader)
        self._path = os.fsdecode(file.name) if named else None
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
        if mark in (b"RIFF", b"RIFX", b"RF64", b"FORM"):
            return wav_parts(self._file, size)
        if mark == b"OggS":
            return [Part(start, end) for start, end in ogg_streams(self._file, size)]
        if mark == b"NIST":
            return nist_parts(self._file, size)
        if read_at(self._file, after_id3(self._file, 0), 4) in (b"fLaC", b".snd", b"caff", b"riff"):
            return [self._whole]
        return mp3_parts(self._file, size)  # It has no mark, and one recorded from a stream begins anywhere.

    def open(self, part: Part) -> ForwardFile:
        # soundfile would take the name *.raw for a file without a header.
        if part[:3] != self._whole[:3] or self._path is None or self._path.lower().endswith(".raw"):
            return ForwardFile(PartFile(self._file, part))
        return ForwardFile(self._path if sys.platform == "win32" else os.fsencode(self._path))

    def blocks(self, first: ForwardFile, mono: bool) -> Generator[Samples, None, None]:
        yield from self._blocks_of(self.parts[0], first, mono)
        for part in self.parts[1:]:
            with self.open(part) as sound:
                if (sound.samplerate, sound.channels) != (first.samplerate, first.channels):
                    raise Damage(f"its rate or its number of channels changes at byte {part.start:,}")
                yield from self._blocks_of(part, sound, mono)

    def _blocks_of(self, part: Part, sound: ForwardFile, mono: bool) -> Iterator[Samples]:
        if sound.format not in _FORMATS:
            raise Damage(f"its format is {sound.format}. Convert it to WAV or FLAC")
        if sound.format in ("AU", "W64", "CAF"):
            for wanted, held in _WRONG_SIZE.findall(sound.extra_info):
                if int(wanted) > int(held):
                    raise Damage("it is cut short")
        declared = sound.frames
        length, dtype = BLOCK_SAMPLES // sound.channels, _INTEGERS.get(sound.subtype, "float32")
        done = 0
        with self._decoder(sound) as read_into:
            while done < declared:
                block = scratch("decoded", (min(length, declared - done), sound.channels), dtype)
                if not (count := read_into(block)):
                    break
                done += count
                yield to_samples(block[:count], mono)
            if sound.format == "FLAC" and read_into(scratch("decoded", (1, sound.channels), dtype)):
                raise Damage(f"it holds more than the {declared:,} frames that it declares, as joined FLAC files do")
        if done < (part.frames.start if part.frames else declared % _UNKNOWN_LENGTH):
            raise Damage(f"it is corrupt or cut short, and only {done:,} of {declared:,} frames can be decoded")

    def _decoder(self, sound: ForwardFile) -> AbstractContextManager[Callable[[NDArray[Any]], int]]:
        # Without a declared length, only libsndfile tells a damaged frame from the end.
        if sound.format == "FLAC" and sound.frames != _UNKNOWN_LENGTH:
            if self._path is not None:
                return flac_reader(self._path)
            if isinstance(self._file, io.BytesIO):
                return flac_reader(self._file.getvalue())
        return nullcontext(lambda block: sound.buffer_read_into(block, block.dtype.name))
