"""Sound files to log-mel with torchaudio's transforms. soundfile decodes, since torchaudio no longer does so itself."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import soundfile
import torch
from torch.utils.data import DataLoader
from torchaudio import transforms


class Clips:
    """Its resampler is torchaudio's default, whose short filter lets more through than librosa's and flowline's."""

    def __init__(self, paths):
        self._paths = paths
        mel = {"n_fft": 400, "hop_length": 160, "n_mels": 80, "norm": "slaney", "mel_scale": "slaney"}
        self._steps = torch.nn.Sequential(
            transforms.Resample(soundfile.info(paths[0]).samplerate, 16000),
            transforms.MelSpectrogram(16000, pad_mode="constant", **mel),
            transforms.AmplitudeToDB(),
        )

    def __len__(self):
        return len(self._paths)

    @torch.inference_mode()
    def __getitem__(self, index):
        left, right = torch.from_numpy(soundfile.read(self._paths[index], dtype="int16")[0]).T
        return self._steps(left.float().add_(right).mul_(0.5 / 32768)), index


def contenders(work):
    """Each gives batches of features, with the numbers of their clips."""
    paths, cores = work
    torch.set_num_threads(1)
    clips = Clips(paths)
    loader = DataLoader(clips, batch_size=8, num_workers=cores, persistent_workers=True)

    def on_threads():
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as threads:
            yield from ((mel[None], [index]) for mel, index in threads.map(clips.__getitem__, range(len(clips))))

    return {"torchaudio on threads": on_threads, "torchaudio in DataLoader": lambda: loader}
