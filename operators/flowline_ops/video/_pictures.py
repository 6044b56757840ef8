"""Decodes the frames of a video that are wanted, each with its time."""

from __future__ import annotations

import errno
import heapq
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, dropwhile, islice
from typing import IO, Any, NamedTuple

from more_itertools import unique_justseen

from flowline import usable_cores
from flowline_ops._damage import Damage
from flowline_ops.video._container import Track, open_container, pixel_guard, pyav
from flowline_ops.video._shortcuts import LOOKAHEAD, Unpredictable, plan

# Packets go to threads in turn, and a skipped one leaves its thread idle, so even two cores gain from this many.
# More would cost memory and time when every core has a video of its own.
_THREADS = 6
_SHORTEST_LEAP = 4  # seconds; reading this much costs about as much as a seek
_INTRA = 1  # FFmpeg's type of a picture that is predicted from no other
# In other containers, a last frame that cannot be decoded may be the only sign of a cut.
_CUTS_SHOW_UNDECODED = ("matroska,webm", "flv", "asf", "ogg", "gif", "apng", "nut", "mxf", "mpegts")


class TooManyPixels(Exception):
    """A frame is past the limit."""


class Picture(NamedTuple):
    frame: Any
    ms: int
    #: The width of a stored pixel, as a share of its height.
    pixel_aspect: float


def pictures(file: IO[bytes], fps: float | None, max_pixels: int) -> Generator[Picture, None, None]:
    """Yield every frame, or the first in each 1/`fps` seconds."""
    given = 0
    if fps:
        # Whatever the shortcuts cannot handle, damage included, is settled by decoding everything.
        with suppress(Unpredictable, Damage, pyav().FFmpegError), _picture_track(file, max_pixels) as track:
            for picture in _first_of_each(track.sample(fps), fps):
                given += 1
                yield picture
            if given:
                return
    with _picture_track(file, max_pixels) as track:
        every = track.all()
        yield from islice(_first_of_each(every, fps) if fps else every, given, None)


def _first_of_each(pictures: Iterator[Picture], fps: float) -> Iterator[Picture]:
    return unique_justseen(pictures, lambda picture: _interval(picture.ms, fps))


def _interval(ms: int, fps: float) -> int:
    # The half makes up for rounding: at 30 fps, the frame that opens the second interval is stamped 33 ms.
    return int((ms + 0.5) * fps // 1000)


@contextmanager
def _picture_track(file: IO[bytes], max_pixels: int) -> Iterator[_PictureTrack]:
    av = pyav()
    with open_container(file, max_pixels) as container:
        stream = container.streams.best("video")
        if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
            raise Damage("it has no picture track")
        track = _PictureTrack(container, stream, max_pixels)
        sized = track.decoder.width > 0
        try:
            yield track
        except av.FFmpegError as error:
            # A decoder that refuses a size does not tell it.
            if not sized and error.errno == errno.EINVAL:
                raise TooManyPixels from None
            raise


class _PictureTrack(Track):
    def __init__(self, container: Any, stream: Any, max_pixels: int) -> None:
        super().__init__(container, stream)
        self._max_pixels = max_pixels
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._check_size(self.decoder)
        # AVI records when to decode a frame, and not when to show it.
        self._stamped = container.format.name != "avi"
        self._lag = 0
        # H.264 flags a damaged frame by itself. Told to be strict, it refuses the sloppy notes that cameras embed.
        strictness = {} if self.decoder.name == "h264" else {"err_detect": "explode"}
        self.decoder.options = pixel_guard(max_pixels) | strictness
        self.decoder.thread_type, self.decoder.thread_count = "AUTO", _THREADS if usable_cores() > 1 else 1

    def packets(self) -> Iterator[Any]:
        if self.is_mp4 and len(index := self.stream.index_entries) and index[0].is_keyframe:
            return super().packets()
        # A recording of a broadcast begins anywhere, and shows nothing until a key frame.
        return dropwhile(lambda packet: not packet.is_keyframe, super().packets())

    def all(self) -> Iterator[Picture]:
        stamp: int | None = None
        first = None
        owed = 0
        # These decoders drop a frame that they cannot make in silence, and these containers have one in each packet.
        countable = self.decoder.name in ("h264", "hevc") and (self.is_mp4 or "matroska" in self.container.format.name)
        for packet in chain(self.packets(), [None]):
            if countable and packet is not None and packet.pts is not None:
                first = packet.pts if first is None else first
                owed += packet.pts >= first and not packet.is_discard
            for frame in self.decoder.decode(packet):
                owed -= 2 if frame.interlaced_frame else 1  # Each field may have a packet.
                stamp = self._stamp(frame, stamp)
                if frame.is_corrupt:
                    raise Damage(f"the frame at {self.time(stamp):,} ms is corrupt")
                yield self._picture(frame, stamp)
        if stamp is None:
            raise Damage("no frame of it can be decoded")
        if owed > 0:
            raise Damage(f"{owed:,} of its frames cannot be decoded")

    def _stamp(self, frame: Any, previous: int | None) -> int:
        if self._stamped and frame.pts is not None:
            return int(frame.pts)
        if previous is None:
            # A decoder that reorders frames gives each out with the stamp of a later packet.
            start = int(self.stream.start_time or 0)
            self._lag = (frame.dts or 0) - start
            return start
        if not self._stamped and frame.dts is not None:
            return int(frame.dts - self._lag)
        return previous + max(1, round(1 / ((self.decoder.framerate or self.stream.guessed_rate or 25) * self.tick)))

    def sample(self, fps: float) -> Iterator[Picture]:
        """Yield at least the first frame of each interval, decoding as little as can be. Raises if that goes amiss."""
        if not self._stamped:
            raise Unpredictable
        awaited: list[tuple[int, bool, bool]] = []
        for frame in self._decode_planned(fps, awaited):
            if frame.is_corrupt or frame.pts is None or (awaited and frame.pts > awaited[0][0]):
                raise Unpredictable
            if awaited and frame.pts == awaited[0][0]:
                stamp, wanted, restart = heapq.heappop(awaited)
                # Some streams mark as key frames the places where the picture only begins to be rebuilt.
                if restart and not (frame.key_frame and frame.pict_type == _INTRA):
                    raise Unpredictable
                if wanted:
                    yield self._picture(frame, stamp)
        if awaited:
            raise Unpredictable

    def _decode_planned(self, fps: float, awaited: list[tuple[int, bool, bool]]) -> Iterator[Any]:
        """Yield the frames that the plan gives, and add to the heap `awaited` those that it must give."""
        decoder = self.decoder
        decoder.open()  # before `skip_frame` is set, because some decoders read that only once
        with_last = not self.is_mp4 and self.container.format.name not in _CUTS_SHOW_UNDECODED
        packets, served = self.packets(), None
        while True:
            leap: list[int] = []
            stretch = self._until_leap(packets, fps, leap) if self.is_mp4 and fps < 1 / _SHORTEST_LEAP else packets
            for packet, wanted, restart in plan(stretch, lambda pts: _interval(self.time(pts), fps), with_last, served):
                if restart:
                    yield from decoder.decode(None)
                    decoder.flush_buffers()
                if wanted or restart:
                    heapq.heappush(awaited, (packet.pts, wanted, restart))
                decoder.skip_frame = "DEFAULT" if wanted or restart else "NONREF"
                yield from decoder.decode(packet)
            yield from decoder.decode(None)
            if not leap:
                return
            served, target = leap
            self.container.seek(target, stream=self.stream)

    def _until_leap(self, packets: Iterator[Any], fps: float, leap: list[int]) -> Iterator[Any]:
        """Yield packets until the index shows a far key frame before the next interval.

        Then put the present interval, and the stamp to seek to, in `leap`. Only MP4 has an index of every key frame.
        """
        index, present, seen = self.stream.index_entries, None, 0
        for packet in packets:
            yield packet
            if packet.is_discard:
                continue
            interval = _interval(self.time(packet.pts), fps)
            if present is None or interval > present:
                present, seen = interval, 0
            seen += 1
            if seen == LOOKAHEAD:  # By now the interval's first frame has come.
                # The index tells when a frame is decoded. A second allows for its being shown later.
                target = packet.pts + int(((present + 1) / fps - self.time(packet.pts) / 1000 - 1) / self.tick)
                key = index.search_timestamp(target)
                if key >= 0 and (index[key].timestamp - packet.pts) * self.tick > _SHORTEST_LEAP:
                    leap += present, target
                    return

    def _picture(self, frame: Any, stamp: int) -> Picture:
        self._check_size(frame)
        return Picture(frame, self.time(stamp), self._pixel_aspect)

    def _check_size(self, picture: Any) -> None:
        if picture.width * picture.height * max(1, self._pixel_aspect) > self._max_pixels:
            raise TooManyPixels
