import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from flowline_ops import UnsupportedFileError, image
from tests.image.helpers import encoded, noise, oriented, photo, tiff


def png(width, depth, colour_type, samples, transparent=None):
    """A PNG of one row, with what Pillow cannot write."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, 1, depth, colour_type, 0, 0, 0))]
    chunks += [(b"tRNS", transparent)] if transparent else []
    chunks += [(b"IDAT", zlib.compress(b"\0" + samples)), (b"IEND", b"")]
    parts = (len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) for kind, body in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
@pytest.mark.parametrize("stored", ["RGB", "L"])
def test_an_opaque_image_gives_pillows_pixels_in_every_mode(format, mode, stored):
    data = encoded(photo(41, 30).convert(stored), format)
    pixels = image.decode(mode)(data)
    assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == ((30, 41, len(mode)), np.uint8, True)
    assert np.array_equal(pixels, np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode)))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_every_orientation_is_turned_upright(format, mode):
    for orientation in range(1, 9):
        data = encoded(photo(41, 30), format, exif=oriented(orientation))
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode)
        assert expected.size == ((30, 41) if orientation > 4 else (41, 30))
        assert np.array_equal(image.decode(mode)(data), np.atleast_3d(expected)), orientation


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_large_image_is_turned_without_seams(orientation):
    data = encoded(noise(420, 530, 3), exif=oriented(orientation))
    assert np.array_equal(image.decode()(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_unreadable_exif_leaves_the_picture_as_stored():
    for junk in b"Exif\0\0nonsense", b"Exif\0\0MM\0*\0\0\0\x08\xff\xff":
        assert image.decode()(encoded(photo(41, 30), exif=junk)).shape == (30, 41, 3)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_gives_natural_colours(format):
    inks = Image.new("CMYK", (16, 16), (0, 255, 255, 0))
    assert np.abs(image.decode()(encoded(inks, format)).astype(int) - (255, 0, 0)).max() <= 2


def grey_press_profile():
    """The smallest ICC profile of a CMYK press: anything short of all four inks prints mid-grey."""
    ramp = bytes(range(256))
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    table = (
        b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + ramp * 4 + bytes([128] * 45 + [0, 128, 128]) + ramp * 3
    )
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(table), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_cmyk_profile_is_applied_and_a_broken_one_ignored(format):
    red = Image.new("CMYK", (16, 16), (0, 255, 255, 0))
    assert np.abs(image.decode()(encoded(red, format, icc_profile=grey_press_profile())).astype(int) - 119).max() <= 2
    assert image.decode()(encoded(red, format, icc_profile=b"junk"))[0, 0, 0] > 250


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_alpha_is_laid_over_the_background_unless_the_mode_keeps_it(format):
    rgba = np.array([[[200, 0, 0, 255], [200, 0, 0, 128], [200, 0, 0, 0]]], np.uint8)
    data = encoded(rgba, format, lossless=True, exact=True)
    assert image.decode()(data).tolist() == [[[200, 0, 0], [227, 127, 127], [255, 255, 255]]]
    assert image.load(background=(0, 0, 9))(data).tolist() == [[[200, 0, 0], [100, 0, 4], [0, 0, 9]]]
    assert image.decode(background=None)(data).tolist() == [[[200, 0, 0]] * 3]
    assert image.decode("L")(data)[0, 2].tolist() == [255]
    assert np.array_equal(image.decode("RGBA")(data), rgba)


@pytest.mark.parametrize(
    ("data", "opaque"),
    [
        (png(2, 2, 0, bytes([0b01_10_0000]), b"\0\x01"), [170] * 3),
        (png(2, 4, 0, bytes([0x35]), b"\0\x03"), [85] * 3),
        (png(2, 8, 0, bytes([3, 5]), b"\0\x03"), [5] * 3),
        (png(2, 16, 0, bytes([3, 1, 3, 2]), b"\x03\x01"), [3] * 3),
        (png(2, 8, 2, bytes([1, 2, 3, 4, 5, 6]), bytes([0, 1, 0, 2, 0, 3])), [4, 5, 6]),
        (png(2, 16, 2, bytes([1, 7, 2, 7, 3, 7, 7, 0, 7, 0, 7, 0]), bytes([1, 7, 2, 7, 3, 7])), [7, 7, 7]),
    ],
    ids=["grey 2", "grey 4", "grey 8", "grey 16", "rgb 8", "rgb 16"],
)
def test_a_transparent_colour_works_at_every_bit_depth(data, opaque):
    assert image.decode()(data).tolist() == [[[255, 255, 255], opaque]]
    assert image.decode("RGBA")(data)[0, :, 3].tolist() == [0, 255]


def test_a_transparent_palette_entry_shows_the_background():
    indexed = Image.frombytes("P", (2, 1), bytes([0, 1]))
    indexed.putpalette([9, 9, 9, 0, 50, 0])
    for format in "GIF", "PNG":
        assert image.decode()(encoded(indexed, format, transparency=0)).tolist() == [[[255, 255, 255], [0, 50, 0]]]


DEEP = np.array([[0, 0x4000, 0xFFFF]], np.uint16)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(DEEP, "PNG"), [0, 64, 255]),
        (b"P5 3 1 65535 " + DEEP.astype(">u2").tobytes(), [0, 64, 255]),
        (tiff(DEEP), [0, 64, 255]),
        (tiff(DEEP, byteorder=">"), [0, 64, 255]),
        (tiff(DEEP, photometric="miniswhite"), [255, 191, 0]),
        (tiff(np.dstack([DEEP] * 3), photometric="rgb", compression="zlib"), [0, 64, 255]),
        (tiff(np.array([[0, 0.25, 0.5]], np.float32)), [0, 64, 128]),
        (tiff(np.array([[False, True]]), photometric="miniswhite"), [255, 0]),
    ],
    ids=["png", "pgm", "tiff", "big-endian", "inverted", "colour", "float", "one bit"],
)
def test_deep_samples_are_scaled_and_not_clipped(data, expected):
    assert image.decode()(data).tolist() == [[[level] * 3 for level in expected]]


def test_raw_gives_the_stored_samples():
    mask = Image.frombytes("P", (3, 1), bytes([0, 7, 255]))
    mask.putpalette(noise(768).tobytes())
    assert image.decode("raw")(encoded(mask, "PNG")).tolist() == [[[0], [7], [255]]]
    assert image.decode("raw")(encoded(np.array([[False, True]]), "PNG")).tolist() == [[[0], [1]]]
    depth = image.decode("raw")(tiff(DEEP, byteorder=">"))
    assert depth.dtype == np.dtype(np.uint16) and np.array_equal(depth[..., 0], DEEP)
    assert image.decode("raw")(encoded(Image.new("CMYK", (8, 8), (0, 255, 0, 0))))[0, 0].tolist() == [0, 255, 0, 0]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint16", "uint32", "float32"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_reads_alike_in_any_type_byte_order_and_compression(dtype, byteorder, compression):
    least, most = (0, 1) if dtype == "float32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    samples = np.linspace(least, most, 6).astype(dtype)[None]
    data = tiff(samples, byteorder=byteorder, compression=compression)
    assert image.decode("raw")(data)[..., 0].tolist() == samples.tolist()
    assert image.decode("L", value_range=(least, most))(data).ravel().tolist() == [0, 51, 102, 153, 204, 255]


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"tile": (16, 16)}, {"compression": "zlib"}])
def test_a_tiff_stored_plane_by_plane_gives_its_colours(bits, options):
    pages = noise(2, 20, 30, 3)
    planes = pages.transpose(0, 3, 1, 2).astype(f"uint{bits}") << (bits - 8)
    data = tiff(planes, photometric="rgb", planarconfig="separate", **options)
    assert np.array_equal(list(image.frames()(data)), pages)


def test_raw_samples_stay_on_the_files_own_scale():
    raw = image.decode("raw")
    assert raw(png(4, 2, 0, bytes([0b00011011]))).ravel().tolist() == [0, 1, 2, 3]
    assert raw(png(2, 4, 0, b"\x1f")).ravel().tolist() == [1, 15]
    assert raw(b"P2 2 1 20 3 20 ").ravel().tolist() == [3, 20]
    assert raw(b"P5 1001 1 1000 " + np.arange(1001, dtype=">u2").tobytes()).ravel().tolist() == list(range(1001))
    assert raw(tiff(np.uint8([[0, 9]]), photometric="miniswhite")).ravel().tolist() == [0, 9]


def test_raw_never_drops_the_low_bits_of_deep_colour():
    deep = np.uint16([[[1, 2, 3]]])
    assert np.array_equal(image.decode("raw")(tiff(deep, photometric="rgb")), deep)
    for data in png(1, 16, 2, deep.tobytes()), png(1, 16, 4, bytes(4)), b"P6 1 1 65535 " + deep.tobytes():
        with pytest.raises(UnsupportedFileError, match="every bit"):
            image.decode("raw")(data)


@pytest.mark.parametrize("dtype", ["float32", "int16", "int32"])
def test_samples_without_a_known_white_are_never_stretched_each_to_their_own_range(dtype):
    near, far = (tiff(np.array([levels], dtype)) for levels in ([10, 20], [1000, 3000]))
    for read in image.decode("L"), image.load(), lambda data: next(image.frames()(data)):
        with pytest.raises(UnsupportedFileError, match=r"from 10 to 20.*value_range"):
            read(near)
    scaled = image.decode("L", value_range=(0, 2550))
    assert (scaled(near).ravel().tolist(), scaled(far).ravel().tolist()) == ([1, 2], [100, 255])


def test_a_gap_in_a_float_image_is_black():
    assert image.decode("L")(tiff(np.float32([[np.nan, 0.5, np.inf]]))).ravel().tolist() == [0, 128, 255]


def test_the_format_comes_from_the_contents_and_not_the_name(tmp_path):
    (path := tmp_path / "really a PNG.JPG").write_bytes(encoded(noise(3, 4, 3), "PNG"))
    assert np.array_equal(image.decode()(path), noise(3, 4, 3))


def test_a_pipe_and_a_file_that_was_just_written_are_read():
    data = encoded(noise(3, 4, 3), "PNG")
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(data)
    with open(reader, "rb") as file:
        assert np.array_equal(image.decode()(file), noise(3, 4, 3))
    written = io.BytesIO()
    written.write(data)
    assert np.array_equal(image.decode()(written), noise(3, 4, 3))


COLOURS = [[255, 0, 0], [0, 255, 0], [0, 0, 255]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_frames_gives_each_frame_and_decode_the_first(format):
    first, *rest = (Image.new("RGB", (6, 4), tuple(colour)) for colour in COLOURS)
    data = encoded(first, format, save_all=True, append_images=rest, duration=[40, 100, 60], lossless=True)
    frames, times = zip(*image.frames(times=True)(data), strict=True)
    assert [frame.tolist() for frame in frames] == [[[colour] * 6] * 4 for colour in COLOURS]
    assert times == ((0, 0, 0) if format == "TIFF" else (0, 40, 140))
    assert np.array_equal(image.decode()(data), frames[0])


def test_a_frame_that_stores_only_a_change_is_given_whole():
    scenes = [np.zeros((8, 8, 3), np.uint8) for _ in range(3)]
    for step, scene in enumerate(scenes):
        scene[0, : step + 1] = 255, 0, 0
    first, *rest = map(Image.fromarray, scenes)
    assert np.array_equal(list(image.frames()(encoded(first, "GIF", save_all=True, append_images=rest))), scenes)


def test_pages_may_differ_in_size_and_kind_and_a_still_has_one_frame():
    pages = encoded(Image.new("1", (5, 3), 1), "TIFF", save_all=True, append_images=[Image.new("CMYK", (2, 7))])
    assert [(page.shape, page.min()) for page in image.frames()(pages)] == [((3, 5, 3), 255), ((7, 2, 3), 255)]
    assert [frame.shape for frame in image.frames("L")(encoded(noise(4, 6, 3)))] == [(4, 6, 1)]


def test_importing_images_loads_no_other_modules_libraries():
    code = "import sys, flowline_ops.image; sys.exit(bool({'soundfile', 'soxr', 'av', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
