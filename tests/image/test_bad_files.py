import io
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from flowline_ops import DamagedFileError, FileTooLargeError, UnsupportedFileError, image
from tests.image.helpers import encoded, noise, photo

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

KINDS = {
    "jpeg": ("JPEG", "RGB", {}),
    "progressive": ("JPEG", "RGB", {"progressive": True}),
    "cmyk": ("JPEG", "CMYK", {}),
    "png": ("PNG", "RGB", {}),
    "webp": ("WEBP", "RGB", {}),
    "gif": ("GIF", "P", {}),
    "bmp": ("BMP", "RGB", {}),
    "tiff": ("TIFF", "RGB", {}),
    "lzw": ("TIFF", "RGB", {"compression": "tiff_lzw"}),
}


@pytest.fixture(params=[False, True], ids=["", "though Pillow is told to load truncated images"])
def _any_pillow_setting(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


@pytest.mark.usefixtures("_any_pillow_setting")
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_raises_and_is_named(kind, tmp_path):
    format, mode, options = KINDS[kind]
    data, path = encoded(photo(160, 120).convert(mode), format, **options), tmp_path / "cut.img"
    for length in [0, 1, 5, 20, *range(50, len(data) - 30, len(data) // 25), len(data) - 30]:
        path.write_bytes(data[:length])
        for read in image.decode(), image.load(24, 20):
            with pytest.raises(DamagedFileError, match=r"cut\.img"):
                read(path)


@pytest.mark.usefixtures("_any_pillow_setting")
@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_cut_anywhere_raises_before_its_first_frame(format):
    first, *rest = (Image.fromarray(noise(12, 12, 3, seed=seed)) for seed in range(3))
    data = encoded(first, format, save_all=True, append_images=rest)
    for length in range(1, len(data) - 20, 13):
        with pytest.raises(DamagedFileError):
            next(image.frames()(data[:length]))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2] + b"\xff\xd9",
        lambda data: data[:9000] + data[13_000:],
        lambda data: data[:9000] + bytes(4096) + data[13_096:],
        lambda data: data[:9000] + data[5000:],
    ],
    ids=["cut and closed", "a block lost", "a block zeroed", "a block repeated"],
)
def test_damage_inside_a_jpeg_is_not_painted_over(spoil):
    for read in image.decode(), image.load(64, 56):
        with pytest.raises(DamagedFileError):
            read(spoil(encoded(photo(500, 375), quality=90)))


def test_a_flipped_bit_in_a_png_raises():
    data = bytearray(encoded(noise(20, 20, 3), "PNG", compress_level=0))
    data[300] ^= 1
    with pytest.raises(DamagedFileError, match="checksum"):
        image.decode()(data)


@pytest.mark.parametrize(
    "quirk",
    [
        lambda data: data + b"a video, as phones append" * 99,
        lambda data: data[:-2] + bytes(500) + data[-2:],
        lambda data: data[:-2] + b"stray bytes here" + data[-2:],
        lambda data: data[:20] + b"\0\0\0" + data[20:],
        lambda data: data[:20] + b"\xff\xff" + data[20:],
        lambda data: data[:11] + b"\x02" + data[12:],
    ],
    ids=["trailer", "padding", "stray bytes", "gap in the header", "fill bytes", "unknown JFIF version"],
)
def test_a_jpeg_with_a_harmless_quirk_is_read(quirk):
    data = encoded(photo(160, 120))
    assert np.array_equal(image.decode()(quirk(data)), image.decode()(data))
    assert np.abs(image.load(64, 56)(quirk(data)).astype(int) - image.load(64, 56)(data)).max() <= 1


@pytest.mark.parametrize("gap", [b"\0\0\0", b""], ids=["gap in the header", "unknown JFIF version"])
def test_a_harmless_quirk_does_not_hide_damage_after_it(gap):
    data = encoded(photo(500, 375), quality=90)
    data = data[:20] + gap + data[20:] if gap else data[:11] + b"\x02" + data[12:]
    for spoiled in data[:9000] + data[13_000:], data[:9000] + b"\xff\xd9":
        for read in image.decode(), image.load(64, 56):
            with pytest.raises(DamagedFileError):
                read(spoiled)


def test_what_is_no_image_says_so(tmp_path):
    with pytest.raises(DamagedFileError, match=r"<15 bytes>.*<!DOCTYPE"):
        image.decode()(b"<!DOCTYPE html>")
    with pytest.raises(DamagedFileError, match="empty"):
        image.decode()(b"")
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        image.decode()(tmp_path / "gone.jpg")
    with pytest.raises(TypeError, match="open as text"):
        image.decode()(io.StringIO("photo"))
    with pytest.raises(TypeError, match="not int"):
        image.load()(3)


def claiming(format, width, height, **options):
    """A small file whose header claims a great size."""
    data = bytearray(encoded(noise(8, 8, 3), format, **options))
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc2" if options else b"\xff\xc0") + 5, height, width)
    elif format == "PNG":
        struct.pack_into(">II", data, 16, width, height)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        layout, offset = {"GIF": ("<HH", 6), "BMP": ("<ii", 18), "TIFF": ("<I8xI", 18)}[format]
        for place, side in zip((offset, offset + struct.calcsize(layout[:-1])), (width, height), strict=True):
            struct.pack_into("<H", data, place, side)
    return bytes(data)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF"])
def test_350_megapixels_are_refused_from_the_header_alone(format, tmp_path):
    with (path := tmp_path / "huge.img").open("wb") as file:
        file.write(claiming(format, 20_000, 17_500))
        file.truncate(100_000_000)
    tracemalloc.start()
    try:
        for read in image.decode(), image.load(256, 224), lambda path: next(image.frames()(path)):
            with pytest.raises(FileTooLargeError, match=r"huge\.img.*20,000 × 17,500.*max_pixels=350_000_000"):
                read(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_the_limit_is_the_callers_and_pillows_own_is_neither_used_nor_changed(format, monkeypatch):
    data = encoded(noise(30, 40, 3), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(FileTooLargeError):
        image.decode(max_pixels=1199)(data)
    assert image.decode(max_pixels=1200)(data).shape == (30, 40, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_the_limit_holds_for_a_later_page():
    data = encoded(Image.new("L", (2, 2)), "TIFF", save_all=True, append_images=[Image.new("L", (20, 20))])
    with pytest.raises(FileTooLargeError):
        list(image.frames(max_pixels=100)(data))


@pytest.mark.heavy
def test_a_real_350_megapixel_jpeg_is_read_once_the_limit_is_raised():
    data = encoded(Image.new("L", (20_000, 17_500), 90))
    with pytest.raises(FileTooLargeError):
        image.load(256, 224)(data)
    assert np.unique(image.load(256, 224, max_pixels=350_000_000)(data)).tolist() == [90]


def with_pixel_data(png, change, which=0):
    """The PNG with the inflated contents of one of its data chunks changed, and every checksum right."""
    out, at, seen = [png[:8]], 8, 0
    while at < len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        contents, at = png[at + 8 : at + 8 + length], at + 12 + length
        if kind in (b"IDAT", b"fdAT"):
            start, seen = 4 * (kind == b"fdAT"), seen + 1
            if seen == which + 1:
                contents = contents[:start] + zlib.compress(change(zlib.decompress(contents[start:])))
        out.append(struct.pack(">I", len(contents)) + kind + contents + struct.pack(">I", zlib.crc32(kind + contents)))
    return b"".join(out)


@pytest.mark.usefixtures("_any_pillow_setting")
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "L", "P", "1", "I;16"])
@pytest.mark.parametrize("kept_rows", [19, 19.5, 10, 1])
def test_a_png_with_right_checksums_and_too_few_rows_raises(mode, kept_rows):
    png = encoded(Image.fromarray(noise(20, 21)).convert(mode), "PNG")
    short = with_pixel_data(png, lambda rows: rows[: int(len(rows) * kept_rows / 20)])
    for read in image.decode(), image.load(8), lambda data: next(image.frames()(data)):
        with pytest.raises(DamagedFileError):
            read(short)


@pytest.mark.parametrize("frame", range(3))
def test_an_animated_png_with_too_few_rows_in_any_frame_raises(frame):
    first, *rest = (Image.fromarray(noise(12, 12, 3, seed=seed)) for seed in range(3))
    png = encoded(first, "PNG", save_all=True, append_images=rest)
    assert len(list(image.frames()(with_pixel_data(png, bytes, frame)))) == 3
    with pytest.raises(DamagedFileError, match="fewer rows"):
        next(image.frames()(with_pixel_data(png, lambda rows: rows[: len(rows) // 2], frame)))


def test_an_interlaced_png_is_read_with_all_its_passes_and_refused_without_the_last():
    png = bytearray(encoded(np.zeros((2, 2), np.uint8), "PNG"))
    png[28] = 1
    passes = bytes([0, 10, 0, 20, 0, 30, 40])
    assert image.decode("L")(with_pixel_data(bytes(png), lambda _: passes))[..., 0].tolist() == [[10, 20], [30, 40]]
    with pytest.raises(DamagedFileError, match="fewer rows"):
        image.decode()(with_pixel_data(bytes(png), lambda _: passes[:4]))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "L", "P", "1", "I;16"])
def test_a_whole_png_is_read_whatever_the_colour_of_its_last_row(mode):
    for level in range(256):
        png = encoded(Image.new(mode, (5, 4), level), "PNG", bits=8)
        expected = np.atleast_3d(Image.open(io.BytesIO(png)))
        assert np.array_equal(image.decode("raw")(png), expected.view(np.uint8) > 0 if mode == "1" else expected)


@pytest.mark.parametrize("format", ["JPEG2000", "ICO", "DDS", "EPS", "TGA", "PCX", "SGI"])
def test_a_whole_file_of_another_format_is_not_called_damaged(format):
    with pytest.raises(UnsupportedFileError, match="Convert it"):
        image.decode()(encoded(noise(16, 16, 3), format))


def test_a_video_is_not_called_a_damaged_image():
    with pytest.raises(UnsupportedFileError, match=r"video\.frames"):
        image.decode()(b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(64))


REFUSE_EACH = """
import re, sys
from flowline_ops import DamagedFileError, image

def peak_megabytes():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

start = peak_megabytes()
for path in sys.argv[1:]:
    for read in image.decode(), image.decode("L"), lambda path: list(image.frames()(path)):
        try:
            read(path)
        except DamagedFileError:
            print(path, peak_megabytes() - start)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_a_few_bytes_that_claim_many_pixels_are_refused_in_little_memory(tmp_path):
    files = {format: claiming(format, 13_000, 13_000) for format in ("PNG", "JPEG", "BMP", "TIFF")}
    files["progressive"] = claiming("JPEG", 13_000, 13_000, progressive=True)
    files["LZW"] = claiming("TIFF", 13_000, 13_000, compression="tiff_lzw")
    gif = bytearray(encoded(noise(5, 7), "GIF", interlace=False))
    files["GIF"] = gif.replace(b"\7\0\5\0", (13_000).to_bytes(2, "little") * 2)
    files["PPM"] = b"P6 13000 13000 255 " + bytes(30)
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    lines = subprocess.check_output([sys.executable, "-c", REFUSE_EACH, *files], cwd=tmp_path, text=True).splitlines()
    assert [line.split()[0] for line in lines] == [name for name in files for _ in range(3)]
    assert [line for line in lines if int(line.split()[1]) > 50] == []
