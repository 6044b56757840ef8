"""Sound for the benchmarks."""

import numpy as np

RATE = 44100


def music(seconds, seed=0):
    """Stereo notes over faint noise, which FLAC shrinks about as much as it does a real recording."""
    rng = np.random.default_rng(seed)
    time = np.arange(RATE // 4) / RATE
    notes = []
    for pitch in 110 * 2 ** (rng.integers(36, size=int(4 * seconds)) / 12):
        tone = sum(np.sin(2 * np.pi * pitch * k * time) / k for k in range(1, 9)) * np.exp(-6 * time)
        notes.append(np.outer(tone, rng.uniform(0.1, 0.4, 2)) + rng.normal(0, 0.002, (len(time), 2)))
    return np.concatenate(notes).astype(np.float32)
