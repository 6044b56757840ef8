"""Transcribe English speech of any length, in overlapping windows: `python examples/transcribe.py speech.mp3 ...`

Needs torch and transformers. The model, facebook/wav2vec2-base-960h, is downloaded on first use. It gives each word
a time, which is what joins the windows. The sound passes through in bounded memory, and only the words are kept.
"""

import argparse
from functools import partial
from typing import NamedTuple

from flowline import Operator, pipe
from flowline_ops import audio

MODEL = "facebook/wav2vec2-base-960h"
RATE = 16000


class Word(NamedTuple):
    text: str
    start: float  # in ms from the start of the file
    end: float


class Wav2Vec2(Operator):
    """A window of sound and its start in ms → its words."""

    def setup(self):
        from transformers import AutoModelForCTC, AutoProcessor

        self.processor = AutoProcessor.from_pretrained(MODEL)
        self.model = AutoModelForCTC.from_pretrained(MODEL).requires_grad_(False)

    def __call__(self, samples, ms):
        if len(samples) < 400:  # less than the model's first frame
            return []
        letters = self.model(**self.processor(samples, sampling_rate=RATE, return_tensors="pt")).logits[0].argmax(-1)
        frame = 1000 * self.model.config.inputs_to_logits_ratio / RATE
        return [
            Word(word["word"], ms + frame * word["start_offset"], ms + frame * word["end_offset"])
            for word in self.processor.decode(letters, output_word_offsets=True).word_offsets
        ]


def quietest(times, words):
    """The one of `times` that is farthest from any word."""
    return max(times, key=lambda time: min((max(word.start - time, time - word.end) for word in words), default=0))


def join(starts, windows, overlap):
    """The words of overlapping windows as one text.

    Two windows time a word a little differently, so a cut at a fixed time could lose it or double it. The cut is
    made in a pause instead, and in the middle half of the overlap, since a window mishears the words at its edges.
    """
    middle = range(round(overlap * 250), round(overlap * 750) + 1, 10)
    said, pending = [], []
    for start, heard in zip(starts, windows, strict=True):
        cut = quietest([start + ms for ms in middle], pending + heard) if start else 0
        said += [word for word in pending if word.start < cut]
        pending = [word for word in heard if word.start >= cut]
    return " ".join(word.text for word in said + pending)


def transcriber(seconds=20, overlap=4):
    if not 2 <= overlap <= seconds / 2:
        raise ValueError(f"The overlap must be from 2 seconds to half of the window, not {overlap} of {seconds}.")
    return (
        pipe.input("path")
        .flat_map("path", ("samples", "rate", "ms"), audio.chunks(seconds, overlap=overlap, sample_rate=RATE))
        .map(("samples", "ms"), "words", Wav2Vec2(), cache=True)
        .reduce(("ms", "words"), "text", partial(join, overlap=overlap))
        .output("path", "text")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="WAV, FLAC, OGG or MP3 files")
    parser.add_argument("--seconds", type=float, default=20, help="the length of a window")
    parser.add_argument("--overlap", type=float, default=4, help="the seconds that it shares with the next")
    args = parser.parse_args()
    for path, text in transcriber(args.seconds, args.overlap).stream(args.paths, progress=True):
        print(f"{path}: {text}")
