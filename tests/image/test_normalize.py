import tracemalloc

import numpy as np
import pytest
from PIL import Image

from flowline_ops import image
from tests.image.helpers import noise

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.mark.parametrize("shape", [(5, 7, 3), (900, 500, 3), (19, 150, 170, 3), (0, 4, 4, 3)])
def test_an_image_or_a_batch_becomes_channel_first_float32(shape):
    pixels = noise(*shape)
    x = image.normalize()(pixels)
    assert x.dtype == np.float32 and x.flags.c_contiguous
    np.testing.assert_allclose(x, np.moveaxis((pixels / 255 - MEAN) / STD, -1, -3), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", [(37, 41, 3), (2, 9, 70, 3), (2, 5, 6, 1), (5, 6, 5), (0, 4, 4, 3)])
def test_either_type_and_either_layout_hold_the_same_numbers(dtype, channels_last, shape):
    mean, std = np.linspace(0.3, 0.6, shape[-1]), np.linspace(0.2, 0.3, shape[-1])
    expected = (noise(*shape) / 255 - mean) / std
    expected = expected if channels_last else np.moveaxis(expected, -1, -3)
    for pixels in noise(*shape), noise(*shape) / 255:
        x = image.normalize(mean, std, dtype=dtype, channels_last=channels_last)(pixels)
        assert (x.dtype, x.shape, x.flags.c_contiguous) == (dtype, expected.shape, True)
        np.testing.assert_allclose(x, expected, rtol=np.finfo(dtype).eps, atol=1e-6)


def test_every_kind_of_pixel_has_the_same_white():
    pixels, normalize = noise(4, 5, 3), image.normalize()
    for same in Image.fromarray(pixels), pixels.astype(np.uint16) * 257, pixels / 255:
        np.testing.assert_allclose(normalize(same), normalize(pixels), atol=1e-6)


def test_a_list_gives_what_its_batch_gives_and_must_have_one_shape():
    batch, normalize = noise(3, 4, 5, 3), image.normalize()
    assert np.array_equal(normalize([batch[0], Image.fromarray(batch[1]), batch[2]]), normalize(batch))
    assert np.array_equal(normalize([batch, batch]), [normalize(batch)] * 2)
    with pytest.raises(ValueError, match=r"one shape, not \[\(4, 5, 3\), \(5, 5, 3\)\]"):
        normalize([noise(4, 5, 3), noise(5, 5, 3)])


def test_one_mean_serves_any_number_of_channels():
    assert image.normalize(0.5, 0.5)(np.array([[0, 255]], np.uint8)).tolist() == [[[-1, 1]]]


def test_what_would_give_wrong_numbers_is_refused():
    with pytest.raises(ValueError, match=r"for 3 channels.*has 1"):
        image.normalize()(noise(4, 4, 1))
    with pytest.raises(ValueError, match=r"\(height, width, channels\)"):
        image.normalize()(image.normalize()(noise(8, 8, 3)))
    with pytest.raises(TypeError, match="int64"):
        image.normalize()(noise(4, 4, 3).astype(np.int64))
    with pytest.raises(ValueError, match="from 0 to 1"):
        image.normalize()(noise(4, 4, 3).astype(np.float32))
    with pytest.raises(ValueError, match="divide"):
        image.normalize(mean=(123.7, 116.3, 103.5), std=(58.4, 57.1, 57.4))
    with pytest.raises(ValueError, match="above 0"):
        image.normalize(std=0)
    with pytest.raises(ValueError, match="would not fit float16"):
        image.normalize(std=1e-6, dtype="float16")
    with pytest.raises(ValueError, match="'float32' or 'float16'"):
        image.normalize(dtype="int8")
    with pytest.raises(ValueError, match="2 values and std 3"):
        image.normalize(mean=(0, 0))


LARGE_BATCH = np.zeros((8, 224, 224, 3), np.uint8)


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[3, 0].T, memoryview, lambda x: x.view(np.int32)[1:]])
def test_a_batchs_memory_is_used_again_only_once_nothing_refers_to_it(keep):
    normalize = image.normalize(0, 1)
    kept = keep(normalize(LARGE_BATCH))
    places = {normalize(LARGE_BATCH + 255).ctypes.data for _ in range(5)}
    assert len(places) == 1 and not np.any(kept)


def test_no_memory_is_kept_after_the_last_batch():
    normalize = image.normalize()
    normalize.setup()
    tracemalloc.start()
    try:
        batches = [normalize(LARGE_BATCH[1:]) for _ in range(8)]
        size = batches[0].nbytes
        del batches[1:]
        assert 2 * size < tracemalloc.get_traced_memory()[0] < 5 * size
        del batches
        assert tracemalloc.get_traced_memory()[0] < size
    finally:
        tracemalloc.stop()
