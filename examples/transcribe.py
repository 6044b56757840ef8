"""Transcribe sound files of any length with Whisper: `python examples/transcribe.py speech.ogg ...`

Needs torch and transformers. The model, openai/whisper-tiny, is downloaded on first use.
"""

import argparse

import numpy as np

from flowline import Operator, pipe
from flowline_ops import audio

MODEL = "openai/whisper-tiny"


class Whisper(Operator):
    """A batch of features → their texts."""

    def setup(self):
        from transformers import AutoTokenizer, WhisperForConditionalGeneration

        self.model = WhisperForConditionalGeneration.from_pretrained(MODEL)
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def __call__(self, features):
        import torch

        tokens = self.model.generate(torch.from_numpy(np.stack(features)), task="transcribe")
        return [text.strip() for text in self.tokenizer.batch_decode(tokens, skip_special_tokens=True)]


transcribe = (
    pipe.input("path")
    .flat_map("path", ("samples", "rate", "ms"), audio.chunks(30, sample_rate=16000))
    .map(("samples", "rate"), "features", audio.whisper_features())
    .map("features", "text", Whisper(), batch_size=8)
    .output("path", "ms", "text")
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="WAV, FLAC, OGG or MP3 files")
    for path, ms, text in transcribe.stream(parser.parse_args().paths):
        print(f"{path} at {ms // 1000} s: {text}")
