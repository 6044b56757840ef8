import runpy
from pathlib import Path

import numpy as np
import pytest

from flowline import EMPTY
from flowline_ops import video


@pytest.fixture(scope="module")
def by_second():
    return runpy.run_path(Path(__file__).parents[2] / "examples" / "picture_and_sound.py")["by_second"]


def test_the_bright_seconds_of_each_film_are_its_loud_ones(by_second):
    rows = by_second.stream([video.sample_film(4), video.sample_film(2)])
    assert [(ms, light > 0.5, level > -20) for ms, light, level in rows] == [
        (1000 * second, second % 2, second % 2) for second in (0, 1, 2, 3, 0, 1)
    ]


def test_seconds_stay_aligned_across_lost_frames_and_a_short_sound_track(by_second, film):
    source = film(count=3, stamps=[0, 2100, 3500], sound=[(0, np.zeros((1, 3 * 48000)))])
    present = [(ms, light is not EMPTY, level is not EMPTY) for ms, light, level in by_second(source)]
    assert present == [(0, True, True), (1000, False, True), (2000, True, True), (3000, True, False)]


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "seconds"), [("friday.mp4", 6), ("flower.webm", 5)])
def test_every_whole_second_of_the_sample_videos_has_picture_and_sound(by_second, samples, name, seconds):
    rows = list(by_second(samples / "video" / name))
    assert [ms for ms, _, _ in rows] == [1000 * second for second in range(seconds + 1)]
    assert all(0.1 < light < 0.9 and -100 <= level < 0 for _, light, level in rows[:seconds])
