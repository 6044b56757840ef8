"""Files to pixels, at their full size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from PIL import Image

from flowline import Array
from flowline_ops._arguments import check_count
from flowline_ops._files import Source
from flowline_ops.image._arrays import ImageOperator
from flowline_ops.image._colour import WHITE, Colour, Mode, Rendering, ValueRange
from flowline_ops.image._memory import Pixels
from flowline_ops.image._opening import MAX_PIXELS
from flowline_ops.image._picture import every_picture, first_picture, upright


@dataclass(eq=False)
class _Decoder(ImageOperator):
    mode: Mode = "RGB"
    _: KW_ONLY
    background: Colour | None = WHITE
    value_range: ValueRange | None = None
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        self._rendering = Rendering(self.mode, self.background, self.value_range).checked()
        check_count("max_pixels", self.max_pixels)
        self.output_types = (Array() if self.mode == "raw" else Array("uint8", (None, None, len(self.mode))),)


class decode(_Decoder):
    """Read a path, URL, bytes or file as an upright uint8 array (height, width, channels), as a viewer shows it.

    >>> Image.new("RGBA", (3, 2), (255, 0, 0, 0)).save("clear.png")
    >>> decode()("clear.png").shape
    (2, 3, 3)
    >>> decode()("clear.png")[0, 0].tolist(), decode("RGBA")("clear.png")[0, 0].tolist()
    ([255, 255, 255], [255, 0, 0, 0])

    `mode` is "RGB", "RGBA", "L" (grey) or "LA", or "raw" for the stored samples in their own type, such as
    a mask's palette indices, a 16-bit depth map or every band of a satellite's scene. Where the mode has no alpha,
    the image is laid over `background`; `None` drops alpha instead. An animation gives its first frame.
    `value_range=(black, white)` scales samples of over 8 bits; signed ones, and floats outside 0 to 1, need it.

    Raises `DamagedFileError`, `UnsupportedFileError`, or `FileTooLargeError` for more than `max_pixels`.
    """

    def __call__(self, source: Source | Image.Image) -> Pixels:
        return upright(first_picture(source, self._rendering, self.max_pixels), self._rendering)


@dataclass(eq=False, kw_only=True)
class frames(_Decoder):
    """For `flat_map`: yield each frame of an animation or slice of a TIFF file, as `decode` gives the first.

    >>> red, blue = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (4, 4), "blue")
    >>> red.save("blink.gif", save_all=True, append_images=[blue], duration=70)
    >>> [(frame[0, 0].tolist(), ms) for frame, ms in frames(times=True)("blink.gif")]
    [([255, 0, 0], 0), ([0, 0, 255], 70)]

    `times=True` adds a second column: when the frame appears, in whole ms (0 for pages).
    `max_pixels` applies to each frame, and one frame is in memory at a time.
    """

    times: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.times and self.output_types:
            self.output_types += (int,)

    def __call__(self, source: Source) -> Iterator[Any]:
        clock = 0.0
        for picture, duration in every_picture(source, self._rendering, self.max_pixels):
            pixels = upright(picture, self._rendering)
            yield (pixels, round(clock)) if self.times else pixels
            clock += duration
