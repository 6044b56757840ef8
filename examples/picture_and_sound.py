"""Join a video's picture and sound, second by second: `python examples/picture_and_sound.py [film.mp4 ...]`

Needs the extra `video`. With no file named, it uses a made-up film.
"""

import argparse

import numpy as np

from flowline import EMPTY, pipe
from flowline_ops import video


def brightness(frames):
    return float(np.mean(frames)) / 255


def loudness(chunks):
    """In decibels below full scale."""
    return float(10 * np.log10(np.mean(np.concatenate(chunks) ** 2, dtype=float) + 1e-10))


film = pipe.input("film")
picture = film.flat_map("film", ("frame", "frame_ms"), video.frames(fps=5, resize=64)).time_window(
    "frame", "brightness", "frame_ms", 1, 1, brightness, start="ms"
)
sound = film.flat_map("film", ("samples", "rate", "sound_ms"), video.audio_chunks(0.25)).time_window(
    "samples", "loudness", "sound_ms", 1, 1, loudness, start="ms"
)
# Time windows pair by their place on the clock. A second that only one track has is EMPTY in the other.
by_second = picture.concat(sound).output("ms", "brightness", "loudness")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="video files")
    for source in parser.parse_args().paths or [video.sample_film()]:
        print(source if isinstance(source, str) else "a made-up film")
        for ms, light, level in by_second.stream([source]):
            seen = "no picture" if light is EMPTY else f"{light:4.0%} bright"
            heard = "no sound" if level is EMPTY else f"{level:4.0f} dB"
            print(f"{ms // 1000:5} s  {seen}  {heard}")
