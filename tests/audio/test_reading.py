import io
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from flowline_ops import audio
from flowline_ops._files import FileTooLargeError

FORMATS = ["WAV", "FLAC", "OGG", "MP3"]
SAMPLE_FORMATS = [
    *(("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM")),
    *(("FLAC", subtype) for subtype in ("PCM_S8", "PCM_16", "PCM_24")),
    *((format, "PCM_16") for format in ("AIFF", "AU", "CAF", "NIST", "RF64", "W64", "WAVEX")),
    ("WAV", "GSM610"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]


@pytest.mark.parametrize(("format", "subtype"), SAMPLE_FORMATS)
def test_every_sample_format_gives_floats_at_full_scale(tmp_path, tone, format, subtype):
    soundfile.write(path := tmp_path / "sound", tone(rate=16000, level=0.9), 16000, subtype, format=format)
    samples, rate = audio.decode()(path)
    assert (samples.dtype, rate) == (np.float32, 16000)
    assert samples.std() == pytest.approx(0.9 / 2**0.5, rel=0.06)
    np.testing.assert_allclose(samples, soundfile.read(path)[0], atol=1e-6)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_full_scale_24_bit_sine_peaks_at_one(encoded, tone, format):
    samples, _ = audio.decode()(encoded(tone(hertz=1000, level=1), format=format, subtype="PCM_24"))
    assert (samples.min(), samples.max()) == pytest.approx((-1, 1), abs=1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_a_second_of_48_khz_stereo_read_at_16_khz_has_16000_frames(encoded, noise, format):
    source = encoded(noise(48000, 2), format=format)
    assert audio.decode(16000)(source)[0].shape == (16000,)
    assert audio.decode(16000, mono=False)(source)[0].shape == (16000, 2)


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_32", "FLOAT"])
def test_mono_is_the_mean_of_the_channels(encoded, noise, channels, subtype):
    source = encoded(sound := noise(1000, channels) * 1.99, subtype=subtype)
    np.testing.assert_allclose(audio.decode()(source)[0], sound.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(audio.decode(mono=False)(source)[0], sound, atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["sound", "ton à 音.raw", "misnamed.mp3"])
def test_a_path_bytes_and_a_file_read_alike(tmp_path, encoded, tone, format, name):
    (path := tmp_path / name).write_bytes(contents := encoded(tone(0.2), format=format))
    expected, _ = audio.decode()(contents)
    with open(path, "rb") as file:
        for source in (path, str(path), bytearray(contents), io.BytesIO(contents), file, file):
            np.testing.assert_array_equal(audio.decode()(source)[0], expected)


def test_a_file_object_may_lack_readinto_and_give_fewer_bytes_than_it_is_asked_for(encoded, noise):
    class Trickle:
        def __init__(self, contents):
            file = io.BytesIO(contents)
            self.seek, self.tell, self.read = file.seek, file.tell, lambda size: file.read(min(size, 1001))

    contents = encoded(noise(5000, 2))
    np.testing.assert_array_equal(audio.decode()(Trickle(contents))[0], audio.decode()(contents)[0])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read(tmp_path, encoded, tone):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[encoded(tone(), format="FLAC")], daemon=True).start()
    assert len(audio.decode()(path)[0]) == 48000


def test_a_file_with_no_samples_gives_none(encoded):
    source = encoded(np.zeros((0, 2)))
    assert audio.decode(16000)(source)[0].shape == (0,)
    assert list(audio.chunks(1)(source)) == []


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("sample_rate", "mono"), [(None, False), (16000, True)])
def test_chunks_joined_equal_decode(tmp_path, tone, format, sample_rate, mono):
    path = audio.save()(np.stack([tone(6.3), tone(6.3, hertz=700)], axis=1), 48000, tmp_path / f"a.{format}")
    rows = list(audio.chunks(0.7, sample_rate=sample_rate, mono=mono)(path))
    whole, rate = audio.decode(sample_rate, mono)(path)
    np.testing.assert_array_equal(np.concatenate([samples for samples, _, _ in rows]), whole)
    assert [row[1:] for row in rows] == [(rate, 700 * k) for k in range(9)]
    if not sample_rate:
        np.testing.assert_allclose(whole, soundfile.read(path)[0], atol=1e-6)


@pytest.mark.parametrize("rate", [16000, 96000])
def test_sound_resampled_in_chunks_has_no_clicks_at_the_joins(encoded, tone, rate):
    sound = tone(25, 44100).astype(np.float32)
    rows = audio.chunks(0.1, sample_rate=rate)(encoded(sound, 44100, subtype="FLOAT"))
    joined = np.concatenate([samples for samples, _, _ in rows])
    np.testing.assert_allclose(joined, soxr.resample(sound, 44100, rate), atol=1e-6)
    np.testing.assert_allclose(joined[999:-999], tone(25, rate)[999:-999], atol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(frames=st.integers(1, 60), size=st.integers(1, 20), data=st.data())
def test_overlapping_chunks_cover_the_sound_and_each_brings_something_new(frames, size, data):
    overlap = data.draw(st.integers(0, size - 1))
    soundfile.write(source := io.BytesIO(), sound := np.arange(frames) / 64, 1000, format="WAV")
    ends = []
    for k, (samples, _, ms) in enumerate(audio.chunks(size / 1000, overlap / 1000)(source)):
        assert ms == k * (size - overlap)
        np.testing.assert_array_equal(samples, sound[ms : ms + size])
        samples[:] = 9  # A reader may write to its chunk.
        ends.append(ms + len(samples))
    assert ends == sorted(set(ends))
    assert ends[-1] == frames


def test_chunks_read_an_hour_in_a_few_megabytes(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "hour.flac", "w", 8000, 1) as file:
        for _ in range(60):
            file.write(np.zeros(60 * 8000, np.int16))
    tracemalloc.start()
    try:
        starts = [ms for _, _, ms in audio.chunks(10, overlap=1)(path)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert starts == list(range(0, 3_599_000, 9000))
    assert peak < 12e6


def test_threads_and_interleaved_readers_do_not_disturb_each_other(encoded, noise):
    sources = [encoded(noise(300_000, 2) * level) for level in (0.2, 0.9)]
    decode, chunks = audio.decode(), audio.chunks(1)
    expected = [decode(source)[0] for source in sources]
    pairs = list(zip(*map(chunks, sources), strict=True))
    with ThreadPoolExecutor(4) as threads:
        for k, (samples, _) in enumerate(threads.map(decode, sources * 8)):
            np.testing.assert_array_equal(samples, expected[k % 2])
    for k in range(2):
        np.testing.assert_array_equal(np.concatenate([pair[k][0] for pair in pairs]), expected[k])


def test_a_file_past_the_limit_is_refused_by_name_and_the_limit_can_be_raised(tmp_path, noise):
    path = audio.save()(noise(1000, 2), 8000, tmp_path / "long.flac")
    for decode in (audio.decode(max_samples=999), audio.decode(16000, mono=False, max_samples=3999)):
        with pytest.raises(FileTooLargeError, match=r"long\.flac.*max_samples="):
            decode(path)
    assert len(audio.decode(max_samples=1000)(path)[0]) == 1000


def test_small_files_that_would_fill_memory_are_refused_from_their_headers(encoded):
    flac = bytearray(encoded(np.zeros(100), format="FLAC"))
    flac[21] |= 0x0F  # the top bits of the length
    for source in (flac, encoded(np.zeros(100_000), rate=1)):
        with pytest.raises(FileTooLargeError):
            audio.decode(48000)(source)
