import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from flowline_ops import FileTooLargeError, image
from tests.image.helpers import decibels, encoded, noise, oriented, photo, pillow_recipe


@pytest.mark.parametrize("size", [(500, 375), (375, 500), (640, 513), (1920, 1080), (1201, 2203), (100, 81)])
def test_a_photo_is_within_45_db_of_pillow_and_exact_is_identical(size):
    data = encoded(photo(*size), quality=90)
    expected = pillow_recipe(data, 256, 224)
    pixels = image.load(resize=256, crop=224)(data)
    assert (pixels.shape, pixels.dtype) == ((224, 224, 3), np.uint8)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert decibels(pixels, expected) >= 45
    assert np.array_equal(image.load(resize=256, crop=224, exact=True)(data), expected)


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True, "quality": 50}])
def test_45_db_holds_on_both_sides_of_every_change_of_decoding_scale(options):
    data = encoded(photo(1100, 900), **options)
    for reduction in 2, 4.1, 4.25, 5.3, 8.3, 8.45, 10.6, 16.9, 21.1:
        short = int(900 / reduction)
        assert decibels(image.load(short)(data), pillow_recipe(data, short)) >= 45, reduction


def printed_page(size, ink, paper, gap):
    page, font = Image.new("RGB", (900, 720), paper), ImageFont.load_default(size)
    for top in range(0, 720, size + gap):
        ImageDraw.Draw(page).text((3, top), f"Line {top} of a page of dense print. " * 6, ink, font)
    return page


@pytest.mark.parametrize(
    "make",
    [
        lambda: printed_page(12, "black", "white", 3),
        lambda: printed_page(24, "red", "white", 3),
        lambda: printed_page(16, "lime", "black", 30),
        lambda: noise(720, 900, 3),
    ],
    ids=["black print", "red print", "sparse green print", "noise"],
)
def test_45_db_holds_for_print_and_noise_which_a_small_decode_gets_wrong(make):
    data = encoded(make(), quality=80)
    for short in 170, 120, 85, 60:
        assert decibels(image.load(short)(data), pillow_recipe(data, short)) >= 45, short


def woven(strength, period, down, background):
    """Stripes that are a little over `period` pixels apart, as in cloth."""
    places = np.indices((720, 900))[0 if down else 1, ..., None]
    return (background + strength * np.sin(2 * np.pi * 0.83 / period * places)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("period", "short"), [(2, 170), (4, 85), (8, 42)])
@pytest.mark.parametrize("strength", [14, 25, 100])
def test_45_db_holds_for_a_pattern_finer_than_the_small_decode(strength, period, short):
    for down, background in (False, np.full(3, 128)), (True, np.array(photo(900, 720)) * 0.6 + 50):
        data = encoded(woven(strength, period, down, background), quality=90)
        assert decibels(image.load(short)(data), pillow_recipe(data, short)) >= 45, down


@pytest.mark.parametrize(
    "options", [{"progressive": True}, {"optimize": True}, {"restart_marker_blocks": 5}, {"subsampling": 0}], ids=str
)
def test_a_fine_pattern_is_found_in_any_kind_of_jpeg_and_in_a_part_of_it(options):
    pixels = woven(60, 2, False, np.full(3, 128))
    pixels[:400], pixels[:, :300] = 128, 128
    data = encoded(pixels, quality=85, **options)
    for file in data, data + noise(300_000).tobytes():
        assert decibels(image.load(170)(file), pillow_recipe(data, 170)) >= 45


def test_a_fine_pattern_of_colour_alone_is_found():
    data = encoded(woven(np.array([60, -30, 0]), 2, False, 128), quality=90, subsampling=0)
    assert decibels(image.load(170)(data), pillow_recipe(data, 170)) >= 45


def stripes(shape, frequency, angle, kind, colour=(1, 1, 1)):
    """Stripes from black to white, or between two pure colours. `frequency` is in cycles a pixel."""
    down, across = np.indices(shape)
    wave = np.sin(2 * np.pi * frequency * (across * np.cos(angle) + down * np.sin(angle)) + 0.7)
    wave = {"sine": wave, "square": np.sign(wave), "lines": (wave > 0.7) * 2.0 - 1}[kind]
    return (127.5 + 127 * wave[..., None] * colour).astype(np.uint8)


@pytest.mark.parametrize("kind", ["sine", "square", "lines"])
@pytest.mark.parametrize(
    ("name", "reduction"), [("bilinear", 4.25), ("bilinear", 8.45), ("bicubic", 12.1), ("lanczos", 6.85)]
)
def test_28_db_holds_for_the_worst_patterns_even_if_the_sample_misses_them(kind, name, reduction, monkeypatch):
    monkeypatch.setattr("flowline_ops.image._shortcut.fine_detail", lambda *_: 0)
    short, rng = int(256 / reduction), np.random.default_rng(0)
    for frequency in np.arange(0.05, 0.5, 0.0125):
        for angle, colour in (0, (1, 1, 1)), (rng.uniform(0, np.pi), rng.choice([-1, 0, 1], 3)):
            options = {"quality": int(rng.choice([50, 90])), "subsampling": int(rng.integers(3))}
            data = encoded(stripes((256, 256), frequency, angle, kind, colour), **options)
            expected = pillow_recipe(data, short, resample=Image.Resampling[name.upper()])
            assert decibels(image.load(short, interpolation=name)(data), expected) >= 28, (frequency, angle, options)


@pytest.mark.parametrize(("frequency", "kind"), [(0.41, "sine"), (0.36, "square"), (1 / 3, "lines")])
def test_40_db_holds_for_a_photo_with_a_band_of_stripes_wherever_it_lies(frequency, kind):
    for top, height in (100, 24), (230, 40), (395, 64), (530, 90), (600, 16):
        pixels = np.array(photo(900, 720))
        pixels[top : top + height] = stripes((height, 900), frequency, 0, kind)
        data = encoded(pixels, quality=90)
        assert decibels(image.load(170, 150)(data), pillow_recipe(data, 170, 150)) >= 40, top


@pytest.mark.parametrize("steps", [3, 300], ids=["8-bit steps", "16-bit steps"])
def test_colour_stays_sharp_where_it_shares_a_quantisation_table_with_brightness(steps):
    data = encoded(photo(1100, 900), qtables=[[3] * 63 + [steps]], subsampling=2)
    assert decibels(image.load(200)(data), pillow_recipe(data, 200)) >= 45


def test_an_ordinary_photo_is_decoded_small(monkeypatch):
    widths, decode = [], simplejpeg.decode_jpeg

    def watched(*arguments, **options):
        widths.append(options.get("min_width"))
        return decode(*arguments, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", watched)
    image.load(256)(encoded(photo(1920, 1080), quality=90))
    image.load(256, 224)(encoded(photo(1920, 1080), quality=90))
    assert list(filter(None, widths)) == [960, 496]


def test_draft_trades_a_few_decibels():
    data = encoded(photo(1920, 1080), quality=90)
    assert 35 < decibels(image.load(256, 224, draft=True)(data), pillow_recipe(data, 256, 224)) < 45


@pytest.mark.parametrize("name", ["bicubic", "lanczos", "nearest"])
def test_other_filters_follow_pillow_too(name):
    data = encoded(photo(1100, 900))
    expected = pillow_recipe(data, 120, 100, Image.Resampling[name.upper()])
    assert decibels(image.load(120, 100, interpolation=name)(data), expected) >= 45
    assert np.array_equal(image.load(120, 100, interpolation=name, exact=True)(data), expected)


@pytest.mark.parametrize("name", ["bicubic", "lanczos"])
@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGB"), ("JPEG", "RGB"), ("PNG", "L"), ("PNG", "RGBA")])
def test_45_db_holds_where_a_filter_overshoots_black_and_white(name, format, mode):
    picture = Image.fromarray(noise(90, 120) > 127).convert(mode)
    for short, orientation in (130, 1), (75, 1), (40, 3), (75, 6):
        data = encoded(picture, format, exif=oriented(orientation))
        expected = pillow_recipe(data, short, 36, Image.Resampling[name.upper()])
        assert decibels(image.load(short, 36, interpolation=name)(data), expected) >= 45, (short, orientation)
        fast, exact = (image.resize(short, interpolation=name, exact=exact)(picture) for exact in (False, True))
        assert decibels(fast, exact) >= 45, short


@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_upright_and_then_cropped(orientation, tmp_path):
    data = encoded(photo(803, 541), exif=oriented(orientation))
    (path := tmp_path / "turned.jpg").write_bytes(data)
    expected = pillow_recipe(data, 101, 64)
    with path.open("rb") as file:
        for source in path, str(path), data, bytearray(data), memoryview(data), file, Image.open(io.BytesIO(data)):
            assert decibels(image.load(101, 64)(source), expected) >= 45
        assert not file.closed
    assert np.array_equal(image.load(101, 64, exact=True)(data), expected)


def test_an_orientation_in_xmp_alone_is_followed():
    data = encoded(photo(160, 120), xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>')
    assert np.array_equal(image.load(60, exact=True)(data), pillow_recipe(data, 60))
    assert image.load(60)(data).shape == (80, 60, 3)


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "P"), ("PNG", "1"), ("GIF", "P"), ("WEBP", "RGB"), ("TIFF", "CMYK")],
)
def test_every_ordinary_image_gives_three_channels(format, mode):
    data = encoded(photo(500, 375).convert(mode), format)
    assert decibels(image.load(80, 64)(data), pillow_recipe(data, 80, 64)) >= 45


sides = st.integers(1, 70)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    sides, sides, st.none() | sides | st.tuples(sides, sides), st.none() | st.tuples(sides, sides), st.integers(1, 8)
)
def test_load_equals_its_three_steps_for_any_geometry(height, width, resize, crop, orientation):
    data = encoded(noise(height, width, 3), exif=oriented(orientation))
    expected = image.decode()(data)
    expected = image.resize(resize, exact=True)(expected) if resize else expected
    expected = image.center_crop(crop)(expected) if crop else expected
    assert np.array_equal(image.load(resize, crop, exact=True)(data), expected)
    pixels = image.load(resize, crop)(data)
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).max() <= 2


@settings(derandomize=True, deadline=None, max_examples=100)
@given(sides, sides, st.tuples(sides, sides), st.tuples(sides, sides), st.integers(1, 8))
def test_overshoot_is_clipped_as_in_pillow_for_any_geometry(height, width, resize, crop, orientation):
    data = encoded(Image.fromarray(noise(height, width) > 127), "PNG", exif=oriented(orientation))
    fast, exact = (image.load(resize, crop, interpolation="lanczos", exact=exact)(data) for exact in (False, True))
    assert np.abs(fast.astype(int) - exact).max() <= 2


def test_results_share_no_memory_on_one_thread_or_many():
    load, files = image.load(64, 56), [encoded(noise(90 + seed, 120, 3, seed=seed)) for seed in range(40)]
    expected = [load(data).copy() for data in files]
    assert np.array_equal([load(data) for data in files], expected)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(load, files)), expected)


def test_a_thin_strip_is_cropped_but_never_enlarged_past_the_limit():
    strip = encoded(noise(1, 60_000, 3), "PNG")
    assert image.load(256, 224)(strip).shape == (224, 224, 3)
    with pytest.raises(FileTooLargeError, match="max_pixels"):
        image.load(256)(strip)


def test_a_pickled_operator_gives_the_same_pixels():
    load, data = image.load(32, (20, 24)), encoded(photo(100, 81))
    assert np.array_equal(pickle.loads(pickle.dumps(load))(data), load(data))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resize": 0}, "resize must be a positive"),
        ({"resize": "photo.jpg"}, "resize must be a positive"),
        ({"crop": 22.4}, "crop must be a positive"),
        ({"interpolation": "cubic"}, "'bicubic'"),
        ({"background": "white"}, "background must be"),
        ({"exact": True, "draft": True}, "opposites"),
        ({"resize": 256, "crop": image.random_resized_crop(224)}, "leave out resize"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(options, cause):
    with pytest.raises(ValueError, match=cause):
        image.load(**options)
