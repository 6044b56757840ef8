"""Decode, resize and crop as one step, which skips the work on pixels that would be thrown away."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from PIL import Image

from flowline import Array
from flowline_ops._arguments import check_choice, check_count, height_and_width
from flowline_ops._chance import happens
from flowline_ops._files import Source
from flowline_ops.image._arguments import Size
from flowline_ops.image._arrays import ImageOperator
from flowline_ops.image._colour import WHITE, Colour, Rendering, ValueRange
from flowline_ops.image._convolution import filter_both_ways
from flowline_ops.image._fine_detail import lasting_energy
from flowline_ops.image._geometry import Box, Shape, centre_box, clipped, cut, moved, resized_shape, shape_of, view
from flowline_ops.image._jpeg_crop import crop_scan, fill_table
from flowline_ops.image._memory import Pixels
from flowline_ops.image._opening import MAX_PIXELS, blaming, check_size
from flowline_ops.image._orientation import turn_rgb
from flowline_ops.image._picture import JpegPicture, Picture, first_picture, upright
from flowline_ops.image._resample import (
    INTERPOLATIONS,
    Interpolation,
    needs_pillow,
    radius_of,
    resample,
    resample_box,
)
from flowline_ops.image._shortcut import decode_for_resizing, measure_roughness
from flowline_ops.image.random_crops import random_crop, random_resized_crop


@dataclass(eq=False)
class load(ImageOperator):
    """Read a path, URL, bytes or file as an upright RGB uint8 array (height, width, 3), resized and then cropped.

    >>> Image.new("RGB", (640, 480), "teal").save("photo.jpg")
    >>> load(resize=256, crop=224)("photo.jpg").shape
    (224, 224, 3)
    >>> load(crop=random_resized_crop(160))("photo.jpg").shape
    (160, 160, 3)

    `resize` is the short side, or (height, width). `crop` is the side or (height, width) of a centre crop,
    or a `random_crop` or `random_resized_crop`, which is then done on the same fast path.

    The result is 45 dB from `decode` followed by Pillow's resize and crop on photos, and 28 dB on the worst patterns.
    `exact=True` makes it identical, and slower. `draft=True` goes the other way: a JPEG is decoded roughly and only
    just large enough, which is faster and has no bound. The other arguments are as for `decode`.
    """

    resize: Size | None = None
    crop: Size | random_crop | random_resized_crop | None = None
    _: KW_ONLY
    interpolation: Interpolation = "bilinear"
    exact: bool = False
    draft: bool = False
    background: Colour | None = WHITE
    value_range: ValueRange | None = None
    max_pixels: int = MAX_PIXELS

    _kernels = (filter_both_ways, lasting_energy, measure_roughness, turn_rgb, fill_table, crop_scan)

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        self._rendering = Rendering("RGB", self.background, self.value_range).checked()
        check_count("max_pixels", self.max_pixels)
        if self.exact and self.draft:
            raise ValueError("exact=True and draft=True are opposites. Choose one, or neither.")
        if self.resize is not None:
            height_and_width("resize", self.resize)
        if isinstance(self.crop, random_resized_crop):
            if self.resize is not None:
                raise ValueError("random_resized_crop does its own resizing, so leave out resize=.")
            if self.interpolation not in ("bilinear", self.crop.interpolation):
                raise ValueError("random_resized_crop does its own resizing, so give interpolation= to it.")
            self.interpolation = self.crop.interpolation
        self._cropped: Shape | None = None
        if isinstance(self.crop, random_crop | random_resized_crop):
            self.random, self._cropped = True, self.crop.shape if self.crop.p == 1 else None
        elif self.crop is not None:
            self._cropped = Shape(*height_and_width("crop", self.crop))
        self.output_types = (Array("uint8", (*(self._cropped or (None, None)), 3)),)

    def __call__(self, source: Source | Image.Image, *, rng: np.random.Generator | None = None) -> Pixels:
        picture = first_picture(source, self._rendering, self.max_pixels)
        region, resized, window = self._plan(shape := picture.orientation.turned(picture.stored_shape), rng)
        fill = self.crop.fill if isinstance(self.crop, random_crop) else 0
        visible = clipped(window, resized)
        # Which pixel is nearest hangs on rounding, so only the plain order of steps picks the same ones.
        plain = self.exact or self.interpolation == "nearest" or resized == shape_of(region)
        plain = plain or min(shape_of(visible)) <= 0 or needs_pillow(self.interpolation, shape_of(region), resized)
        height, width = resized if plain else shape_of(visible)
        if height * width > self.max_pixels:  # A thin strip grows when its short side is enlarged.
            with blaming(source):
                check_size(width, height, self.max_pixels)
        is_only_cut = region == resized.box == shape.box and min(shape_of(visible)) > 0
        if is_only_cut and isinstance(picture, JpegPicture) and not self.exact:
            return cut(self._decode_part(picture, visible), moved(window, visible[0], visible[1]), fill)
        if plain:
            pixels = upright(picture, self._rendering)
            if region != resized.box or resized != pixels.shape[:2]:
                pixels = resample(pixels, region, resized, self.interpolation, exact=True)
            return cut(pixels, window, fill)
        pixels = self._resample_part(picture, region, resized, visible)
        return pixels if visible == window else cut(pixels, moved(window, visible[0], visible[1]), fill)

    def _plan(self, shape: Shape, rng: np.random.Generator | None) -> tuple[Box, Shape, Box]:
        """Return the region of the upright picture to use, the shape to resize it to, and the box to keep of that."""
        resized = shape if self.resize is None else resized_shape(shape, self.resize)
        if isinstance(self.crop, random_crop | random_resized_crop):
            if not happens(self.crop.p, rng := np.random.default_rng(rng)):
                return shape.box, resized, resized.box
            if isinstance(self.crop, random_crop):
                return shape.box, resized, self.crop.draw_box(resized, rng)
            return self.crop.draw_box(shape, rng), self.crop.shape, self.crop.shape.box
        return shape.box, resized, centre_box(resized, self._cropped) if self._cropped else resized.box

    def _decode_part(self, picture: JpegPicture, part: Box) -> Pixels:
        box = picture.orientation.stored_box(part, picture.stored_shape)
        picture, place = picture.around(box)
        return picture.orientation.upright(view(picture.stored(self._rendering), moved(box, *place[:2])))

    def _resample_part(self, picture: Picture, region: Box, resized: Shape, part: Box) -> Pixels:
        """Compute only `part` of the resized region, from the stored pixels, and turn just that upright."""
        orientation, stored, source = picture.orientation, picture.stored_shape, shape_of(region)
        part_box = (
            region[0] + part[0] * source.width / resized.width,
            region[1] + part[1] * source.height / resized.height,
            region[0] + part[2] * source.width / resized.width,
            region[1] + part[3] * source.height / resized.height,
        )
        part_box = orientation.stored_box(part_box, stored)
        reduction = min(source.width / resized.width, source.height / resized.height)
        region = orientation.stored_box(region, stored)
        pixels, shrink = None, 1
        if isinstance(picture, JpegPicture):
            longest_step = max(source.width / resized.width, source.height / resized.height, 1)
            picture, place = picture.around(part_box, longest_step * (radius_of(self.interpolation) + 1))
            region, part_box = clipped(moved(region, *place[:2]), picture.stored_shape), moved(part_box, *place[:2])
            pixels, shrink = decode_for_resizing(picture, part_box, reduction, self.interpolation, self.draft)
        if pixels is None:
            pixels, shrink = picture.stored(self._rendering), 1

        # Pixels outside the region must not bleed in, so the filter may not read them.
        left, top, right, bottom = (edge / shrink for edge in region)
        readable = int(left), int(top), math.ceil(right), math.ceil(bottom)
        left, top, right, bottom = (edge / shrink for edge in part_box)
        box, shape = (left, top, right, bottom), orientation.turned(shape_of(part))
        return orientation.upright(
            resample_box(pixels, readable, box, shape, self.interpolation, sideways=orientation.transposed)
        )
