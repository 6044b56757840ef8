"""Operators that read a video's picture."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from itertools import compress, count, repeat

import numpy as np
from more_itertools import windowed

from flowline import Operator
from flowline_ops._arguments import check_count, check_positive, height_and_width
from flowline_ops._files import FileTooLargeError, Source, source_name
from flowline_ops.video._container import MAX_PIXELS, open_video, pyav
from flowline_ops.video._display import Display, Pixels, Size
from flowline_ops.video._pictures import TooManyPixels, pictures


@dataclass(eq=False)
class frames(Operator):
    """Read a video's frames as a player shows them, for `flat_map`: source → frame, time.

    A frame is RGB uint8, shaped (height, width, 3), and its time is in whole milliseconds. `fps` keeps the first
    frame in each 1/`fps` seconds, and never repeats one. `resize` is the short side, or (height, width).
    A video whose frames have more than `max_pixels` is refused.

    >>> from flowline_ops import video
    >>> [(frame.shape, ms) for frame, ms in video.frames(fps=1, resize=24)(video.sample_film())]
    [((24, 32, 3), 0), ((24, 32, 3), 1000), ((24, 32, 3), 2000)]
    """

    fps: float | None = None
    resize: Size | None = None
    _: KW_ONLY
    max_pixels: int = MAX_PIXELS

    thread_safe = True

    def __post_init__(self) -> None:
        pyav()  # A missing extra shows when the pipeline is built, and not as a failure of every row.
        if self.fps is not None:
            check_positive("fps", self.fps)
        check_count("max_pixels", self.max_pixels)
        if self.resize is not None:
            height_and_width("resize", self.resize)

    def __call__(self, source: Source) -> Iterator[tuple[Pixels, int]]:
        return self._read(source, repeat(True))

    def _read(self, source: Source, kept: Iterable[bool]) -> Iterator[tuple[Pixels, int]]:
        display = None
        try:
            with open_video(source) as file, closing(pictures(file, self.fps, self.max_pixels)) as decoded:
                for picture in compress(decoded, kept):
                    display = display or Display(picture, self.resize)
                    if display.pixels > self.max_pixels:
                        raise TooManyPixels
                    yield display.show(picture), picture.ms
        except TooManyPixels:
            raise FileTooLargeError(
                f"The frames of {source_name(source)} have more than {self.max_pixels:,} pixels. "
                "To read it, raise max_pixels=."
            ) from None


@dataclass(eq=False)
class clips(Operator):
    """Read a video as clips of `size` frames, one every `step` frames, for `flat_map`: source → clip, start.

    A clip is shaped (size, height, width, 3), and `start` is the time of its first frame. `step` is `size` unless
    given. The last clip may be short; `partial=False` drops it then. The other arguments are those of `frames`.

    >>> from flowline_ops import video
    >>> [(clip.shape, ms) for clip, ms in video.clips(4, fps=2, resize=24)(video.sample_film())]
    [((4, 24, 32, 3), 0), ((2, 24, 32, 3), 2000)]
    """

    size: int = 16
    step: int | None = None
    fps: float | None = None
    resize: Size | None = None
    _: KW_ONLY
    partial: bool = True
    max_pixels: int = MAX_PIXELS

    thread_safe = True

    def __post_init__(self) -> None:
        check_count("size", self.size)
        if self.step is not None:
            check_count("step", self.step)
        self._frames = frames(self.fps, self.resize, max_pixels=self.max_pixels)

    def __call__(self, source: Source) -> Iterator[tuple[Pixels, int]]:
        step = self.step or self.size
        # The frames between two clips are not converted.
        kept = self._frames._read(source, (index % step < self.size for index in count()))
        for window in windowed(kept, self.size, step=min(step, self.size)):
            rows = [row for row in window if row is not None]
            if len(rows) == self.size or (rows and self.partial):
                yield np.stack([frame for frame, _ in rows]), rows[0][1]
