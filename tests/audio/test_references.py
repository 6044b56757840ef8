"""Agreement with librosa and with Whisper's own preprocessing, on made-up and on real sound."""

import numpy as np
import pytest
import scipy.io.wavfile
import soundfile

from flowline_ops import audio

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def librosa():
    import librosa

    return librosa


@pytest.fixture
def sound_files(samples):
    paths = sorted(path for path in samples.glob("audio-*/*") if path.suffix != ".txt")
    assert {path.suffix for path in paths} == {".wav", ".flac", ".ogg", ".mp3"}
    return paths


def assert_features_match(librosa, sound, rate, n_fft=400, hop_length=160, n_mels=80):
    options = {"n_fft": n_fft, "hop_length": hop_length, "n_mels": n_mels}
    mel = librosa.feature.melspectrogram(y=sound.T, sr=rate, **options)
    np.testing.assert_allclose(audio.log_mel(**options)(sound, rate), librosa.power_to_db(mel, top_db=None), atol=0.01)
    cepstra = librosa.feature.mfcc(y=sound.T, sr=rate, **options)
    np.testing.assert_allclose(audio.mfcc(**options)(sound, rate), cepstra, atol=0.01)
    levels = librosa.feature.rms(y=sound.T, frame_length=n_fft, hop_length=hop_length)[..., 0, :]
    np.testing.assert_allclose(audio.rms(n_fft, hop_length)(sound), levels, atol=1e-6)


@pytest.mark.parametrize("options", [(400, 160, 80), (2048, 512, 128), (511, 100, 33), (64, 16, 128)])
@pytest.mark.parametrize("rate", [1500, 16000, 44100])
def test_features_match_librosa_even_beside_a_full_scale_tone(librosa, tone, noise, rate, options):
    for sound in (tone(2, rate, level=1), noise(9000, 2), noise(9000) * 1e-5, np.ones(5000), noise(30)):
        assert_features_match(librosa, sound.astype(np.float32), rate, *options)


def test_every_sample_file_decodes_and_gives_features_as_in_librosa(librosa, sound_files):
    for path in sound_files:
        expected, rate = soundfile.read(path, dtype="float32", always_2d=True)
        for source in (path, path.read_bytes()):
            sound, its_rate = audio.decode(mono=False)(source)
            assert its_rate == rate, path
            np.testing.assert_allclose(sound, expected, atol=1e-6, err_msg=path.name)
        mono, _ = audio.decode(16000)(path)
        np.testing.assert_allclose(mono, librosa.load(path, sr=16000)[0], atol=1e-5, err_msg=path.name)
        chunks = [chunk for chunk, _, _ in audio.chunks(0.5, sample_rate=16000)(path)]
        np.testing.assert_array_equal(np.concatenate(chunks), mono, err_msg=path.name)
        assert_features_match(librosa, mono, 16000)
        assert_features_match(librosa, sound[:, 0].copy(), rate)


def test_sample_wav_files_hold_what_an_independent_reader_finds(sound_files):
    for path in (path for path in sound_files if path.suffix == ".wav" and "ulaw" not in path.name):
        _, raw = scipy.io.wavfile.read(path)
        half = 1 if raw.dtype.kind == "f" else 2 ** (8 * raw.itemsize - 1)
        expected = raw / half - (raw.dtype.kind == "u")
        sound, _ = audio.decode(mono=False)(path)
        np.testing.assert_allclose(sound, expected.reshape(len(raw), -1), atol=1e-6, err_msg=path.name)


@pytest.mark.parametrize("n_mels", [80, 128])
@pytest.mark.parametrize("frames", [1, 250, 16000, 479_700, 480_000])
def test_whisper_features_match_the_models_own(noise, frames, n_mels):
    from transformers import WhisperFeatureExtractor

    sound = (noise(frames) * np.linspace(1, 0.1, frames)).astype(np.float32)
    expected = WhisperFeatureExtractor(feature_size=n_mels)(sound, sampling_rate=16000).input_features[0]
    np.testing.assert_allclose(audio.whisper_features(n_mels)(sound, 16000), expected, atol=1e-4)
