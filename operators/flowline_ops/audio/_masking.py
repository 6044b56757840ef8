"""The operator that hides parts of a spectrogram."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from flowline_ops._arguments import check_count
from flowline_ops._chance import RandomOperator, check_probability, happens
from flowline_ops._quick import QuickOperator
from flowline_ops.audio._stft import Features


@dataclass(eq=False)
class spec_augment(RandomOperator, QuickOperator):
    """Hide random stretches of time and random runs of bands, as torchaudio's `SpecAugment` does: features → features.

    Features are shaped (..., bands, time). Each mask's width is drawn from 0 up to its `..._mask_param`, and
    to at most `max_share` of its axis, which torchaudio calls `p`. Hidden values become the mean, or 0 with
    `zero_masking`. Each channel, or row of a batch, has masks of its own unless `iid_masks=False`.

    >>> hidden = spec_augment(zero_masking=True)(np.ones((80, 500)), rng=np.random.default_rng(0)) == 0
    >>> bool(hidden.all(axis=0).any() and hidden.all(axis=1).any())
    True
    """

    n_time_masks: int = 2
    time_mask_param: int = 100
    n_freq_masks: int = 2
    freq_mask_param: int = 27
    _: KW_ONLY
    iid_masks: bool = True
    max_share: float = 1
    zero_masking: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "n_time_masks", "time_mask_param", "n_freq_masks", "freq_mask_param":
            check_count(name, getattr(self, name), at_least=0)
        check_probability("max_share", self.max_share)

    def __call__(self, features: Features, *, rng: np.random.Generator | None = None) -> Features:
        masked, rng = np.array(features), np.random.default_rng(rng)
        if masked.dtype.kind != "f" or masked.ndim < 2:
            raise TypeError(
                "spec_augment takes floats shaped (..., bands, time), as audio.log_mel gives, "
                f"not {masked.dtype} of shape {masked.shape}."
            )
        if not (masked.size and happens(self.p, rng)):
            return masked
        bands, time = masked.shape[-2:]
        fill = 0 if self.zero_masking else masked.mean()
        for index in np.ndindex(masked.shape[:-2] if self.iid_masks else ()):
            for _ in range(self.n_time_masks):
                masked[index][..., self._draw_mask(self.time_mask_param, time, rng)] = fill
            for _ in range(self.n_freq_masks):
                masked[index][..., self._draw_mask(self.freq_mask_param, bands, rng), :] = fill
        return masked

    def _draw_mask(self, widest: int, length: int, rng: np.random.Generator) -> slice:
        if self.max_share < 1:
            widest = min(widest, int(length * self.max_share))
        width = rng.random() * widest
        start = int(rng.random() * max(length - width, 0))
        return slice(start, start + int(width))
