"""Opens a video file, and hands out one track's packets with the clock that all its tracks share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import pairwise
from typing import IO, Any

from more_itertools import peekable

from flowline import require
from flowline_ops._damage import Damage, UnsupportedFileError
from flowline_ops._files import DamagedFileError, Source, source_name
from flowline_ops._media import open_media
from flowline_ops.video._structure import check_structure

#: Somewhat more than a square frame as wide as 8K.
MAX_PIXELS = 70_000_000

# FFmpeg would draw a text file as a film of a terminal, and follow a playlist to the files that it names.
_NOT_VIDEO = ("tty", "bin", "xbin", "adf", "idf", "concat", "hls", "dash")
_FRAME_HEADER = 12


def pyav() -> Any:
    return require("av", extra="video")


@contextmanager
def open_video(source: Source) -> Iterator[IO[bytes]]:
    """Yield the source as a file. Damage that shows now, or inside the block, raises an error that names it."""
    av = pyav()
    try:
        with open_media(source) as file:
            check_structure(file)
            yield file
    except UnsupportedFileError as error:
        raise UnsupportedFileError(f"Cannot read {source_name(source)} as video: {error}.") from None
    except (Damage, av.FFmpegError) as error:
        reason = error if isinstance(error, Damage) else f"it is damaged, or not a video ({error.strerror})"
        raise DamagedFileError(f"Cannot read {source_name(source)} as video: {reason}.") from None


def pixel_guard(max_pixels: int) -> dict[str, str]:
    """The option that stops a decoder from allocating far too large a frame. Decoders count their padding too."""
    return {"max_pixels": str(min(2 * max_pixels + (1 << 16), 2**31 - 1))}


class _FailingOnce:
    """A file that seems to end once a read has failed.

    PyAV raises that failure only when FFmpeg returns. Until then FFmpeg would ask a failing server again and again,
    and PyAV would print each error.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._has_failed = file, False
        self.seek, self.tell, self.name = file.seek, file.tell, getattr(file, "name", "<none>")

    def read(self, size: int) -> bytes:
        try:
            return b"" if self._has_failed else self._file.read(size)
        except BaseException:
            self._has_failed = True
            raise


@contextmanager
def open_container(file: IO[bytes], max_pixels: int = MAX_PIXELS) -> Iterator[Any]:
    file.seek(0)
    # With no protocol allowed, nothing in the file can make FFmpeg open another file or a network address.
    options = {"protocol_whitelist": "none", **pixel_guard(max_pixels)}
    av = pyav()
    # Before version 19, which dropped the argument, PyAV refuses a file whose title is not UTF-8.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with av.open(_FailingOnce(file), "r", options=options, **lenient) as container:
        if container.format.name in _NOT_VIDEO:
            raise Damage("it is not a video")
        yield container


class Track:
    """One stream of an open container."""

    def __init__(self, container: Any, stream: Any) -> None:
        if stream.codec_context is None:
            raise UnsupportedFileError(f"PyAV has no decoder for its {stream.type} track")
        self.container, self.stream, self.decoder = container, stream, stream.codec_context
        self.tick: Fraction = stream.time_base
        self.is_mp4 = "mp4" in container.format.name
        #: The stamp at which the header says that the track ends.
        self.end: int = (stream.start_time or 0) + (stream.duration or 0)
        # The clock starts with the file's earliest track, as a player's does.
        self._zero: int = round(Fraction(container.start_time or 0, 1_000_000) / self.tick)
        self._tick_top, self._tick_bottom = int(self.tick.numerator), int(self.tick.denominator)

    def time(self, stamp: int, per_second: int = 1000) -> int:
        """Turn a stamp of this track into the nearest whole number of 1/`per_second` seconds."""
        return (2 * (stamp - self._zero) * per_second * self._tick_top + self._tick_bottom) // (2 * self._tick_bottom)

    def packets(self) -> Iterator[Any]:
        count = end = 0
        last = before = None
        packets = peekable(self.container.demux(self.stream))
        for packet in packets:
            if packet.is_corrupt and not self._is_at_a_join([last, packet, *packets[:2]]):
                raise Damage(f"it is corrupt after {count:,} packets of its {self.stream.type} track")
            if packet.size:
                count, before, last = count + 1, last, packet
                end = max(end, (packet.pts or 0) + (packet.duration or 0))
                yield packet
        if self._is_short(count, end, before, last):
            raise Damage(f"only {count:,} packets of its {self.stream.type} track are there")

    def _is_at_a_join(self, around: list[Any]) -> bool:
        """Between joined broadcasts, the packet counter jumps as after a loss. Only a join sets the clock back."""
        stamped = [packet for packet in around if packet is not None and packet.dts is not None]
        restarts = (later.is_keyframe and later.dts <= earlier.dts for earlier, later in pairwise(stamped))
        return self.container.format.name == "mpegts" and any(restarts)

    def _is_short(self, count: int, reached: int, before: Any, last: Any) -> bool:
        """Whether the packets fall short of what the container promises, given the stamp that they reach."""
        name = self.container.format.name
        # These hold nothing but frames, each behind a short header, and FFmpeg drops one that is incomplete.
        if name in ("ivf", "yuv4mpegpipe") and count and self.container.size - last.pos - last.size > _FRAME_HEADER:
            return True
        if name == "ac3":
            return bool(before and last.size < before.size - 2)  # Its frames differ by one word of padding at most.
        if name == "eac3" and count:
            return bool(last.size < 2 * ((int.from_bytes(bytes(last)[2:4]) & 0x7FF) + 1))  # It states its 16-bit words.
        if name in ("au", "wv"):
            return reached < self.end
        if self.is_mp4 or name == "ivf":
            # Editing can leave packets out, but then the duration says so.
            return bool((self.end - reached) * self.tick > 0.5 and count < self.stream.frames)
        return name == "avi" and self.stream.type == "video" and count < len(self.stream.index_entries)
