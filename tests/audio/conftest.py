import io

import av
import numpy as np
import pytest
import soundfile


@pytest.fixture
def tone():
    def make(seconds=1, rate=48000, hertz=440, level=0.5):
        return level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)

    return make


@pytest.fixture
def by_ffmpeg():
    """Encode with FFmpeg what soundfile cannot, and return the file with what FFmpeg decodes from it."""

    def make(samples, rate, format, codec, kilobits=64, **muxing):
        planes = np.atleast_2d(samples.T).astype(np.float32, "C")
        layout = {1: "mono", 2: "stereo"}[len(planes)]
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        with av.open(contents := io.BytesIO(), "w", format, muxing) as container:
            stream = container.add_stream(codec, rate, layout=layout, bit_rate=1000 * kilobits)
            container.mux(stream.encode(frame) + stream.encode())
        with av.open(io.BytesIO(contents.getvalue())) as container:
            floats = av.AudioResampler("fltp")
            pieces = [each.to_ndarray() for frame in container.decode(audio=0) for each in floats.resample(frame)]
        return contents.getvalue(), np.concatenate(pieces, axis=1).T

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
