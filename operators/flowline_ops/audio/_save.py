"""The operator that writes sound files."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass

import numpy as np
import soundfile  # type: ignore[import-untyped]

from flowline import Operator, storage
from flowline_ops._arguments import check_count
from flowline_ops._files import source_name
from flowline_ops._sound import BLOCK_SAMPLES
from flowline_ops.audio._samples import Sound, checked
from flowline_ops.audio._streams import ForwardFile

_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".ogg": "OGG", ".mp3": "MP3"}
_UNCLIPPED = ("FLOAT", "DOUBLE")
# Decoding and resampling overshoot full scale by up to about 2 dB. Clipping more than that would be heard.
_LOUDEST = 1.25


@dataclass(eq=False)
class save(Operator):
    """Write a .wav, .flac, .ogg or .mp3 file, all at once or not at all: samples, rate, path → path.

    The path may be a URL. `subtype` is soundfile's name for the sample format, such as "PCM_24", "FLOAT" or "OPUS".
    WAV and FLAC have 16 bits by default.

    >>> save()(np.zeros(8000), 8000, "clips/silence.flac")
    'clips/silence.flac'
    """

    subtype: str | None = None

    thread_safe = True

    def __post_init__(self) -> None:
        if self.subtype is not None and self.subtype.upper() not in soundfile.available_subtypes():
            raise ValueError(
                f"subtype must be one of {', '.join(soundfile.available_subtypes())}, not {self.subtype!r}."
            )

    def __call__(self, samples: Sound, rate: int, path: str | os.PathLike[str]) -> str:
        check_count("rate", rate)
        try:
            contents = self._encode(checked(samples), int(rate), storage.suffix(path))
        except (ValueError, soundfile.LibsndfileError) as error:
            raise ValueError(f"Cannot save {source_name(path)}: {getattr(error, 'error_string', error)}") from None
        # Encoding into memory leaves the writing to Python, which reports a full disk. libsndfile's encoders may not.
        with storage.writing(path) as file:
            file.write(contents.getbuffer())
        return os.fspath(path)

    def _encode(self, sound: Sound, rate: int, suffix: str) -> io.BytesIO:
        if suffix not in _FORMATS:
            raise ValueError(f"the name must end in one of {', '.join(_FORMATS)}.")
        kind = _FORMATS[suffix]
        subtype = (self.subtype or soundfile.default_subtype(kind)).upper()
        if not soundfile.check_format(kind, subtype):
            raise ValueError(f"{kind} takes the subtypes {', '.join(soundfile.available_subtypes(kind))}.")
        if kind != "WAV" and not len(sound):
            raise ValueError("there are no samples, and only a WAV file can be empty.")
        if subtype not in _UNCLIPPED:
            _check_level(sound)
        if kind == "WAV" and sound.size * {"PCM_16": 2, "PCM_24": 3, "DOUBLE": 8}.get(subtype, 4) > 0xFFFF0000:
            kind = "RF64"  # the form of WAV that can pass 4 GiB
        channels = sound.shape[1] if sound.ndim == 2 else 1
        contents = io.BytesIO()
        with ForwardFile(contents, "w", rate, channels, subtype, format=kind) as file:
            # In blocks, because the Vorbis encoder overflows the stack on a long one.
            for start in range(0, len(sound), step := BLOCK_SAMPLES // channels):
                block: Sound = sound[start : start + step].astype(
                    np.float64 if subtype == "DOUBLE" else np.float32, "C"
                )
                if subtype == "PCM_16":
                    block *= 32768
                    file.buffer_write(np.rint(block, out=block).clip(-32768, 32767, block).astype(np.int16), "int16")
                else:
                    file.write(block if subtype in _UNCLIPPED else block.clip(-1, 1, block))
        return contents


def _check_level(sound: Sound) -> None:
    peak = max(float(sound.max(initial=0)), -float(sound.min(initial=0)))
    if not peak <= _LOUDEST:
        raise ValueError(
            f"the samples reach {peak:g}, and full scale is ±1. Scale them, or save a .wav with subtype='FLOAT'."
        )
