import io

import numpy as np
import pytest
import soundfile


@pytest.fixture
def tone():
    def make(seconds=1, rate=48000, hertz=440, level=0.5):
        return level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)

    return make


@pytest.fixture
def noise():
    return lambda *shape: np.random.default_rng(0).uniform(-0.5, 0.5, shape)


@pytest.fixture
def encoded():
    def make(samples, rate=48000, format="WAV", subtype=None, **options):
        contents = io.BytesIO()
        soundfile.write(contents, samples, rate, subtype, format=format, **options)
        return contents.getvalue()

    return make
