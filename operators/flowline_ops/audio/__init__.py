"""Sound: reading, features and writing. Samples are float32 at full scale ±1, and travel beside their rate."""

from flowline_ops.audio._decode import chunks, decode
from flowline_ops.audio._edit import add_noise, change_speed, mix_noise, pad_or_trim, random_crop, resample
from flowline_ops.audio._features import log_mel, mfcc, rms, spectrogram, whisper_features
from flowline_ops.audio._masking import spec_augment
from flowline_ops.audio._save import save

__all__ = [
    "add_noise",
    "change_speed",
    "chunks",
    "decode",
    "log_mel",
    "mfcc",
    "mix_noise",
    "pad_or_trim",
    "random_crop",
    "resample",
    "rms",
    "save",
    "spec_augment",
    "spectrogram",
    "whisper_features",
]
