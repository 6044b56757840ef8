"""Sound files to log-mel beside librosa and torchaudio in parallel runners, and each operator beside librosa's."""

from __future__ import annotations

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import librosa
import numpy as np
import soundfile
from more_itertools import consume
from threadpoolctl import threadpool_limits

from benchmarks.harness import race, target
from benchmarks.photo_contenders.process import Library
from benchmarks.sounds import RATE, music
from flowline import pipe
from flowline_ops import audio

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
MEL = {"n_fft": 400, "hop_length": 160, "n_mels": 80}


def librosa_log_mel(samples, rate=16000):
    return librosa.power_to_db(librosa.feature.melspectrogram(y=samples, sr=rate, **MEL), top_db=None)


def librosa_file(path):
    return librosa_log_mel(*librosa.load(path, sr=16000))


class Clips:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return librosa_file(self.paths[index])


def one_native_thread(_worker=None):
    threadpool_limits(1)


def to_log_mel():
    return (
        pipe.input("path")
        .map("path", ("samples", "rate"), audio.decode(sample_rate=16000))
        .map(("samples", "rate"), "mel", audio.log_mel())
        .output("mel")
    )


def files_to_log_mel(folder, suffix, goal):
    import torch

    paths = [str(folder / f"{seed}.{suffix}") for seed in range(8)]
    for seed, path in enumerate(paths):
        soundfile.write(path, music(10, seed), RATE, "PCM_16")
    expected = np.stack([librosa_file(path) for path in paths] * 12)
    paths *= 12
    p = to_log_mel()
    loader = torch.utils.data.DataLoader(
        Clips(paths), batch_size=8, num_workers=CORES, persistent_workers=True, worker_init_fn=one_native_thread
    )

    def on_threads():
        with threadpool_limits(1), ThreadPoolExecutor(CORES) as threads:
            return list(threads.map(librosa_file, paths))

    def operators_on_threads():
        decode, log_mel = audio.decode(sample_rate=16000), audio.log_mel()
        with ThreadPoolExecutor(CORES) as threads:
            return list(threads.map(lambda path: log_mel(*decode(path)), paths))

    def check(name, features):
        if name.startswith("torchaudio"):  # It runs in another process, which sends features only when asked.
            batches, numbers = torchaudio.call("epoch", name, len(paths))
            assert numbers.tolist() == list(range(len(paths))), name
            assert np.median(np.abs(np.concatenate(batches) - expected)) < 0.1, name
        else:
            assert np.abs(np.stack(features) - expected).max() < 0.01, name

    consume(loader)  # If its workers were forked later, they would keep the pipe to torchaudio's process open.
    with (
        closing(Library("torchaudio", ".venv-torchvision", "benchmarks")) as torchaudio,
        ProcessPoolExecutor(CORES, get_context("spawn"), one_native_thread) as processes,
    ):
        runners = {
            **{name: partial(torchaudio.call, "epoch", name) for name in torchaudio.call("prepare", (paths, CORES))},
            "librosa in DataLoader": lambda: [mel for batch in loader for mel in batch.numpy()],
            "librosa on threads": on_threads,
            "librosa in processes": lambda: list(processes.map(librosa_file, paths, chunksize=4)),
            "flowline's operators on a thread pool": operators_on_threads,
            "flowline": lambda: list(p.stream(paths)),
        }
        title = f"10 s of 44.1 kHz stereo {suffix.upper()} to 16 kHz log-mel"
        rates = race(title, "clips", {name: (run, len(paths)) for name, run in runners.items()}, check)
    ours, borrowed = rates.pop("flowline"), rates.pop("flowline's operators on a thread pool")
    print(f"  The gain is the operators': the pipeline runs at {ours / borrowed:.2f} × a thread pool that calls them.")
    target(f"{suffix.upper()} to log-mel, × the best peer", ours / max(rates.values()), at_least=goal)


def duel(title, ours, theirs, repeats, tolerance=1e-5):
    """Race two calls that give the same array."""
    expected = theirs()

    def repeated(call):
        return lambda: [consume(call() for _ in range(repeats - 1)), call()][-1]

    def check(name, result):
        np.testing.assert_allclose(result, expected, atol=tolerance, rtol=1e-4, err_msg=f"{title}: {name}")

    rates = race(title, "calls", {"librosa": (repeated(theirs), repeats), "flowline": (repeated(ours), repeats)}, check)
    target(f"{title}, × librosa", rates["flowline"] / rates["librosa"], at_least=1)


def reading(folder, seconds, repeats):
    for suffix in ("wav", "flac", "ogg", "mp3"):
        path = audio.save()(music(seconds), RATE, folder / f"read.{suffix}")
        load, decode = partial(librosa.load, path, sr=None), partial(audio.decode(), path)
        duel(f"decode {seconds} s of {suffix}", lambda f=decode: f()[0], lambda f=load: f()[0], repeats)
    path, chunks, size = folder / "read.wav", audio.chunks(0.25), RATE // 4
    duel(
        f"chunks of {seconds} s",
        lambda: [chunk for chunk, _, _ in chunks(path)],
        lambda: list(librosa.stream(path, block_length=1, frame_length=size, hop_length=size)),
        repeats,
    )


def writing(folder, seconds, repeats):
    stereo, save = music(seconds), audio.save()
    for suffix in ("wav", "flac"):
        ours, theirs = folder / f"ours.{suffix}", folder / f"theirs.{suffix}"
        runs = {
            "soundfile": lambda path=theirs: [soundfile.write(path, stereo, RATE) or path for _ in range(repeats)],
            "flowline": lambda path=ours: [save(stereo, RATE, path) for _ in range(repeats)],
        }

        def check(name, paths):
            assert np.abs(soundfile.read(paths[0])[0] - stereo).max() < 1e-4, name

        title = f"save {seconds} s as {suffix}"
        rates = race(title, "calls", {name: (run, repeats) for name, run in runs.items()}, check)
        target(f"{title}, × soundfile", rates["flowline"] / rates["soundfile"], at_least=1)


def computing(seconds, repeats):
    native, resample = music(seconds)[:, 0].copy(), audio.resample(16000)
    x = resample(native, RATE)[0]
    longer = 2 * seconds
    duel(
        f"resample {seconds} s",
        lambda: resample(native, RATE)[0],
        partial(librosa.resample, native, orig_sr=RATE, target_sr=16000),
        repeats,
    )
    for operator, theirs, tolerance in [
        (audio.spectrogram(), lambda: np.abs(librosa.stft(x, n_fft=400, hop_length=160)) ** 2, 1e-5),
        (audio.log_mel(), lambda: librosa_log_mel(x), 0.01),
        (audio.mfcc(), lambda: librosa.feature.mfcc(y=x, sr=16000, **MEL), 0.01),
        (audio.rms(), lambda: librosa.feature.rms(y=x, frame_length=400, hop_length=160)[0], 1e-5),
        (audio.pad_or_trim(longer), lambda: librosa.util.fix_length(x, size=longer * 16000), 0),
    ]:
        duel(f"{type(operator).__name__} of {seconds} s", partial(operator, x, 16000), theirs, repeats, tolerance)
    # librosa trims to a view. flowline copies, so that a short stretch does not keep its recording alive.
    duel(
        f"pad_or_trim of {seconds} s to half, as a copy",
        partial(audio.pad_or_trim(seconds / 2), x, 16000),
        lambda: librosa.util.fix_length(x, size=seconds * 8000).copy(),
        repeats,
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files_to_log_mel(folder, "wav", goal=3)
        files_to_log_mel(folder, "flac", goal=2)
        for seconds, repeats in ((1, 40), (120, 1)):
            reading(folder, seconds, repeats)
            writing(folder, seconds, repeats)
            computing(seconds, repeats)
