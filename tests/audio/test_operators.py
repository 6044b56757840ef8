import os
import pickle

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import soundfile

from flowline_ops import audio

ON_ARRAYS = [
    audio.resample(8000),
    audio.spectrogram(),
    audio.log_mel(),
    audio.mfcc(),
    audio.rms(),
    audio.whisper_features(),
    audio.pad_or_trim(2),
    audio.random_crop(0.1),
    audio.add_noise(),
    audio.change_speed(),
]


def padded_windows(signal, size, hop):
    return np.lib.stride_tricks.sliding_window_view(np.pad(signal, size // 2), size)[::hop]


@pytest.mark.parametrize("operator", ON_ARRAYS, ids=repr)
def test_an_operator_survives_pickling_and_leaves_its_input_alone(noise, operator):
    sound = noise(8000).astype(np.float32)
    sound.flags.writeable = False
    results = []
    for copy in (operator, pickle.loads(pickle.dumps(operator))):
        randomness = {"rng": np.random.default_rng(1)} if getattr(copy, "random", False) else {}
        results.append(copy(sound, 16000, **randomness))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("operator", ON_ARRAYS, ids=repr)
def test_integers_and_sound_laid_out_channels_first_are_refused(operator):
    with pytest.raises(TypeError, match="int16"):
        operator(np.zeros(1000, np.int16), 16000)
    with pytest.raises(ValueError, match=r"samples\.T"):
        operator(np.zeros((2, 1000)), 16000)


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda: audio.decode(sample_rate=0), "sample_rate"),
        (lambda: audio.chunks(0), "seconds"),
        (lambda: audio.chunks(1, overlap=1), "overlap"),
        (lambda: audio.log_mel(hop_length=1.5), "hop_length"),
        (lambda: audio.mfcc(n_mfcc=81), "n_mfcc"),
        (lambda: audio.add_noise((20, 10)), "snr_db"),
        (lambda: audio.random_crop(float("nan")), "seconds"),
        (lambda: audio.save("PCM_15"), "subtype"),
    ],
)
def test_a_bad_argument_is_named_at_once(make, argument):
    with pytest.raises(ValueError, match=argument):
        make()


@pytest.mark.parametrize("frames", [1, 159, 160, 401, 120_000])
@pytest.mark.parametrize(("size", "hop"), [(400, 160), (255, 64), (64, 500)])
def test_spectrogram_and_rms_follow_their_definitions(noise, frames, size, hop):
    rows = padded_windows(sound := noise(frames), size, hop)
    magnitudes = np.abs(np.fft.rfft(rows * scipy.signal.get_window("hann", size))).T
    for power in (1, 2):
        np.testing.assert_allclose(audio.spectrogram(size, hop, power)(sound), magnitudes**power, rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(audio.rms(size, hop)(sound), np.sqrt(np.mean(rows**2, axis=1)), rtol=1e-5)


def test_a_tone_lands_in_its_mel_band_and_half_the_level_is_6_db_less(tone):
    loud, quiet = (audio.log_mel()(tone(1, 16000, 1000, level), 16000)[:, 50] for level in (0.5, 0.25))
    assert loud.argmax() == 26  # 1 kHz is 15 of the 45.2 mels that 81 steps span
    assert loud[26] - quiet[26] == pytest.approx(6.0206, abs=1e-3)


def test_white_noise_has_one_level_in_every_mel_band(noise):
    power = 10 ** (audio.log_mel(n_fft=2048)(noise(320_000), 16000) / 10)
    # Variance × the energy of the window ÷ the hertz in a bin.
    np.testing.assert_allclose(power.mean(axis=1), 1 / 12 * 768 / (16000 / 2048), rtol=0.15)


def test_mfcc_is_the_cosine_transform_of_the_top_80_db(tone):
    decibels = audio.log_mel()(sound := tone(2, 16000), 16000)
    expected = scipy.fft.dct(np.maximum(decibels, decibels.max() - 80), axis=0, norm="ortho")[:20]
    np.testing.assert_allclose(audio.mfcc()(sound, 16000), expected, atol=1e-3)


@pytest.mark.parametrize("feature", [audio.spectrogram(), audio.log_mel(), audio.mfcc(), audio.rms()], ids=repr)
def test_features_of_stereo_come_channel_first_and_nan_is_refused(noise, feature):
    sound = noise(4000, 2)
    np.testing.assert_allclose(feature(sound, 8000), [feature(channel, 8000) for channel in sound.T], atol=1e-4)
    assert feature(sound[:0, 0], 8000).shape[-1] == 1
    sound[7, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        feature(sound, 8000)


def test_whisper_features_are_those_of_the_sound_filled_up_to_30_seconds(noise):
    features, sound = audio.whisper_features(), noise(20_001)
    np.testing.assert_allclose(features(sound, 16000), features(audio.pad_or_trim(30)(sound, 16000), 16000), atol=1e-5)


def test_whisper_features_never_drop_sound():
    with pytest.raises(ValueError, match=r"30 seconds.*chunks\(30\)"):
        audio.whisper_features()(np.zeros(240_001), 8000)


def test_resample_keeps_pitch_and_agrees_with_decode(encoded, tone):
    source = encoded(sound := tone(0.50003, 44100), 44100, subtype="FLOAT")
    samples, rate = audio.resample(16000)(sound, 44100)
    assert (len(samples), rate) == (8001, 16000)
    np.testing.assert_allclose(samples[500:7500], tone(1, 16000)[500:7500], atol=1e-4)
    np.testing.assert_allclose(samples, audio.decode(16000)(source)[0], atol=1e-6)


def test_pad_or_trim_gives_the_length_asked_for():
    sound = np.arange(6.0).reshape(3, 2)
    assert audio.pad_or_trim(1)(sound, 2).tolist() == [[0, 1], [2, 3]]
    assert audio.pad_or_trim(2)(sound, 2).tolist() == [[0, 1], [2, 3], [4, 5], [0, 0]]


@pytest.mark.parametrize("seconds", [1, 2, 3])
def test_a_stretch_of_sound_does_not_keep_its_recording_alive(seconds):
    sound = np.ones(200, np.float32)
    for operator in audio.pad_or_trim(seconds), audio.random_crop(seconds):
        assert not np.shares_memory(operator(sound, 100), sound)


def test_none_is_refused_where_a_number_is_needed():
    with pytest.raises(ValueError, match="sample_rate must"):
        audio.resample(None)
    with pytest.raises(ValueError, match="seconds must"):
        audio.chunks(None)
    with pytest.raises(ValueError, match="max_samples must"):
        audio.decode(max_samples=None)
    with pytest.raises(ValueError, match="rate must"):
        audio.log_mel()(np.zeros(400), None)


def test_random_crop_reaches_every_place_and_pads_a_short_sound():
    crop, rng = audio.random_crop(3), np.random.default_rng(0)
    assert {tuple(crop(np.arange(5.0), 1, rng=rng)) for _ in range(50)} == {(0, 1, 2), (1, 2, 3), (2, 3, 4)}
    assert crop(np.ones(2), 1).tolist() == [1, 1, 0]


def test_add_noise_meets_its_ratio_and_leaves_silence_silent(tone):
    sound, rng = tone(0.1), np.random.default_rng(0)

    def ratio(operator):
        return 10 * np.log10(np.mean(sound**2) / np.mean((operator(sound, rng=rng) - sound) ** 2))

    assert ratio(audio.add_noise(-3)) == pytest.approx(-3, abs=0.01)
    ratios = [ratio(audio.add_noise((5, 15))) for _ in range(50)]
    assert 5 <= min(ratios) < 6 and 14 < max(ratios) <= 15
    assert not audio.add_noise()(np.zeros((9, 2))).any()
    assert audio.add_noise()(np.zeros(0)).shape == (0,)


@pytest.mark.parametrize("operator", [audio.random_crop(0.001), audio.add_noise()], ids=repr)
def test_without_a_generator_calls_differ(noise, operator):
    sound = noise(100_000)
    assert len({operator(sound, 8000).tobytes() for _ in range(4)}) > 1


@pytest.mark.parametrize(
    ("name", "subtype", "error"),
    [
        ("a.wav", None, 2**-16),
        ("a.WAV", "float", 1e-7),
        ("a.flac", None, 2**-16),
        ("a.flac", "PCM_24", 1e-6),
        ("a.ogg", None, 0.1),
        ("a.ogg", "OPUS", 0.1),
        ("a.mp3", None, 0.1),
    ],
)
def test_what_is_saved_reads_back(tmp_path, tone, name, subtype, error):
    sound = np.array([tone(0.3), tone(0.3, hertz=700)]).T
    path = audio.save(subtype)(sound, 48000, tmp_path / "new" / name)
    samples, rate = soundfile.read(path)
    assert rate == 48000
    np.testing.assert_allclose(samples[500:-500], sound[500:-500], atol=error * 1.01)


def test_16_bit_sound_survives_saving_exactly_and_an_overshoot_is_clipped(tmp_path):
    sound = np.arange(-32768, 32768) / 32768
    path = audio.save()(np.append(sound, [1.1, -1.1]), 8000, tmp_path / "a.wav")
    np.testing.assert_array_equal(audio.decode()(path)[0], np.append(sound, [sound[-1], -1]))


def test_minutes_of_sound_can_be_saved_as_ogg(tmp_path):
    path = audio.save()(np.zeros(3_000_000), 44100, tmp_path / "a.ogg")
    assert soundfile.info(path).frames == 3_000_000


@pytest.mark.parametrize(
    ("name", "samples", "rate", "reason"),
    [
        ("a.wav", [0.1, np.nan], 8000, "nan"),
        ("a.wav", [0.1, 3000.0], 8000, "full scale"),
        ("a.mp3", [0.1], 12345, "sample rate"),
        ("a.m4a", [0.1], 8000, "must end in"),
        ("a.flac", [], 8000, "no samples"),
    ],
)
def test_a_save_that_fails_says_why_and_leaves_the_old_file(tmp_path, name, samples, rate, reason):
    (path := tmp_path / name).write_bytes(b"old")
    with pytest.raises(ValueError, match=f"{name}.*{reason}"):
        audio.save()(np.array(samples), rate, path)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([name], b"old")


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 32000, 44100, 48000, 96000, 192000])
@pytest.mark.parametrize("n_mels", [80, 128, 256])
def test_no_mel_band_is_empty_by_default(noise, rate, n_mels):
    assert audio.log_mel(n_mels=n_mels)(noise(rate // 4), rate).max(axis=1).min() > -60


@pytest.mark.parametrize(("rate", "n_fft"), [(16000, 400), (32000, 400), (44100, 800), (48000, 800)])
def test_the_default_window_grows_only_where_it_must(noise, rate, n_fft):
    for feature in audio.log_mel, audio.mfcc:
        np.testing.assert_array_equal(feature()(noise(4000), rate), feature(n_fft=n_fft)(noise(4000), rate))


def test_a_window_that_was_asked_for_is_kept_and_its_empty_bands_are_reported(noise):
    with pytest.warns(UserWarning, match="mel bands are empty"):
        assert audio.log_mel(n_fft=398)(noise(4000), 48000)[0].max() == pytest.approx(-100)
