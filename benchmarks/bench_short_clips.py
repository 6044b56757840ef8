"""Default threads are never slower than `workers=1`, even on calls so short that handing over the GIL rivals them."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import race, target
from benchmarks.sounds import RATE, music
from flowline import pipe
from flowline_ops import audio

CLIPS = 1500


def to_log_mel(augmented: bool, **options):
    chain = pipe.input("path").map("path", ("samples", "rate"), audio.decode(sample_rate=16000), **options)
    if augmented:
        chain = chain.map("samples", "samples", audio.add_noise(), **options)
    chain = chain.map(("samples", "rate"), "mel", audio.log_mel(), **options)
    if augmented:
        chain = chain.map("mel", "mel", audio.spec_augment())
    return chain.output("mel")


def compare(title: str, path: str, augmented: bool = False) -> None:
    pipelines = {"default threads": to_log_mel(augmented), "workers=1": to_log_mel(augmented, workers=1)}
    expected = list(pipelines["workers=1"].stream([path] * 3, seed=0))

    def run(p):
        features = p.stream([path] * CLIPS, seed=0)
        return [mel if index < len(expected) else None for index, mel in enumerate(features)]

    def check(name, features):
        assert len(features) == CLIPS and np.array_equal(features[: len(expected)], expected), name

    runs = {name: (lambda p=p: run(p), CLIPS) for name, p in pipelines.items()}
    rates = race(title, "clips", runs, check, rounds=7)
    target(f"{title}, default threads × workers=1", rates["default threads"] / rates["workers=1"], at_least=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        save, stereo = audio.save(), music(1)
        speech = save(audio.resample(16000)(stereo[:, 0], RATE)[0], 16000, Path(folder, "speech.wav"))
        compare("1 s of 16 kHz mono WAV to log-mel", speech)
        compare("1 s of 16 kHz mono WAV to log-mel, with noise and masks", speech, augmented=True)
        for suffix in "wav", "flac":
            path = save(stereo, RATE, Path(folder, f"music.{suffix}"))
            compare(f"1 s of 44.1 kHz stereo {suffix.upper()} to log-mel", path)
