"""The TIFF files of satellites and microscopes give all that they hold, or are refused with the cause."""

import io

import numpy as np
import pytest
import tifffile

from flowline_ops import DamagedFileError, FileTooLargeError, UnsupportedFileError, image
from tests.image.helpers import noise, tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float16", "float32", "float64"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize(
    ("bands", "photometric"), [(2, "minisblack"), (3, "rgb"), (4, "rgb"), (4, "minisblack"), (13, "minisblack")]
)
def test_raw_gives_every_band(dtype, layout, bands, photometric):
    scene = noise(20, 18, bands).astype(dtype)
    stored = np.moveaxis(scene, 2, 0) if layout == "separate" else scene
    extras = ["unspecified"] * (bands - (3 if photometric == "rgb" else 1))
    for options in {}, {"compression": "zlib", "tile": (16, 16), "byteorder": ">", "bigtiff": True}:
        data = tiff(stored, photometric=photometric, planarconfig=layout, extrasamples=extras, **options)
        for pixels in image.decode("raw")(data), *image.frames("raw")(data):
            assert pixels.dtype == dtype and np.array_equal(pixels, scene)


def test_bands_that_are_no_colours_are_not_shown_as_the_first_alone():
    data = tiff(noise(4, 6, 8), photometric="minisblack", planarconfig="separate")
    with pytest.raises(UnsupportedFileError, match=r"4 bands.*mode='raw'"):
        image.decode()(data)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_colours_in_floats_are_shown(dtype):
    assert np.array_equal(image.decode()(tiff((noise(6, 8, 3) / 255).astype(dtype), photometric="rgb")), noise(6, 8, 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"truncate": True},
        {"ome": True},
        {"volumetric": True, "tile": (2, 16, 16)},
    ],
    ids=str,
)
def test_frames_gives_every_slice_of_a_stack_and_refuses_a_cut_one_at_once(options):
    stack = noise(5, 16, 32).astype(np.uint16) * 9
    data = tiff(stack, photometric="minisblack", **options)
    assert np.array_equal(np.squeeze(list(image.frames("raw")(data))), stack)
    assert np.array_equal(image.decode("raw")(data)[..., 0], stack[0])
    for length in range(4, 5 * 16 * 32 * 2, 401):
        with pytest.raises(DamagedFileError):
            next(image.frames("raw")(data[:length]))


def test_pages_of_different_kinds_all_come():
    pages = [noise(6, 8, 1), noise(4, 5, 3).astype(np.float32), noise(3, 3, 1).astype(np.float64)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            writer.write(np.squeeze(page), photometric="rgb" if page.shape[2] == 3 else "minisblack")
    assert [frame.tolist() for frame in image.frames("raw")(file.getvalue())] == [page.tolist() for page in pages]


def test_many_bands_count_towards_the_size_limit():
    data = tiff(np.zeros((10, 10, 40), np.float32), photometric="minisblack", planarconfig="contig")
    with pytest.raises(FileTooLargeError, match="max_pixels=2_000"):
        image.decode("raw", max_pixels=1999)(data)
    assert image.decode("raw", max_pixels=2000)(data).shape == (10, 10, 40)


@pytest.mark.parametrize("dtype", ["uint8", "float32"], ids=["by Pillow", "by tifffile"])
@pytest.mark.parametrize(
    "options", [{"rowsperstrip": 8}, {"tile": (16, 16)}, {"rowsperstrip": 8, "compression": "zlib"}]
)
def test_a_page_that_lists_too_few_strips_is_not_filled_with_black(dtype, options):
    with tifffile.TiffFile(
        file := io.BytesIO(tiff(noise(40, 16, 3).astype(dtype), photometric="rgb", **options))
    ) as scene:
        scene.pages[0].tags["ImageLength"].overwrite(80)
    for read in image.decode("raw"), lambda data: next(image.frames("raw")(data)):
        with pytest.raises(DamagedFileError, match="fewer rows"):
            read(file.getvalue())


def test_many_bands_are_read_without_an_error_in_the_log(tmp_path, caplog):
    tifffile.imwrite(
        tmp_path / "a.tif", np.ones((6, 8, 13), np.uint16), photometric="minisblack", planarconfig="contig"
    )
    assert image.decode("raw")(tmp_path / "a.tif").shape == (6, 8, 13)
    assert caplog.messages == []


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
def test_a_mask_of_booleans_is_read_as_it_was_stored(tmp_path, photometric):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[True, False, False]]), photometric=photometric)
    assert image.decode("raw")(tmp_path / "a.tif").ravel().tolist() == [1, 0, 0]
