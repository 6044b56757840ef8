"""What a newcomer is likely to try."""

import numpy as np
import pytest

from flowline import pipe
from flowline_ops import UnsupportedFileError, image


def test_normalize_takes_the_list_that_batch_size_gives():
    photos = [np.full((4, 5, 3), value, np.uint8) for value in (0, 51, 255)]
    p = pipe.input("img").map("img", "x", image.normalize(0, 1), batch_size=2).output("x")
    assert [(x.shape, round(float(x.max()), 3)) for x in p.stream(photos)] == [((3, 4, 5), v) for v in (0, 0.2, 1)]


def test_a_phones_heif_photo_is_refused_with_the_way_to_read_it():
    with pytest.raises(UnsupportedFileError, match="register_heif_opener"):
        image.decode()(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64))
