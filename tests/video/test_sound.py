import numpy as np
import pytest

from flowline_ops import audio, video
from flowline_ops._files import DamagedFileError


def tone(seconds, rate=48000):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)[None]


def joined(source, **options):
    return np.concatenate([samples for samples, _, _ in video.audio_chunks(1, **options)(source)])


def loud_spans(samples, rate=48000):
    """The times, in tenths of a second, at which the tone starts and stops."""
    loud = audio.rms(rate // 100, rate // 100)(samples) > 0.2
    return np.round(np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 10).tolist()


@pytest.mark.parametrize(
    ("format", "codec", "sound_codec"),
    [
        ("mp4", "libx264", "aac"),
        ("matroska", "libx264", "flac"),
        ("webm", "libvpx-vp9", "libopus"),
        ("mpegts", "libx264", "aac"),
        ("mpeg", "mpeg2video", "mp2"),
        ("mov", "libx264", "pcm_s24le"),
    ],
)
@pytest.mark.parametrize(("picture_start", "sound_start"), [(0, 0), (0, 0.7), (0.7, 0)])
def test_a_flash_and_a_beep_at_one_instant_get_one_time(film, format, codec, sound_codec, picture_start, sound_start):
    indices = range(round(30 * picture_start), 60)
    pictures = [np.full((32, 32, 3), 255 * (index >= 45), np.uint8) for index in indices]
    beep = np.hstack([0 * tone(1.5 - sound_start), tone(0.5)])
    source = film(
        format, codec, pictures=pictures, first=indices[0], sound=[(sound_start, beep)], sound_codec=sound_codec
    )
    flash = next(ms for frame, ms in video.frames()(source) if frame.mean() > 128)
    heard = np.argmax(np.abs(joined(source, sample_rate=16000)) > 0.2) / 16
    assert heard == pytest.approx(flash, abs=12)
    assert flash == pytest.approx(1500, abs=25)


def test_a_gap_in_the_sound_is_silent_and_an_overlap_is_not_played_twice(film):
    source = film("matroska", sound=[(0, tone(1)), (2, tone(1))], sound_codec="pcm_s16le")
    assert loud_spans(joined(source)) == [0, 10, 20, 30]
    # A sound card that runs 5% fast.
    hurried = [(k * 1024 / 50400, np.full((1, 1024), 0.5)) for k in range(200)]
    samples = joined(film("matroska", sound=hurried, sound_codec="pcm_f32le"))
    assert len(samples) / 48000 == pytest.approx(200 * 1024 / 50400, abs=0.05)
    assert samples.min() == 0.5


def test_lossless_sound_is_what_the_audio_module_reads(tmp_path, film):
    sound = np.random.default_rng(0).integers(-9999, 9999, (2, 100_000)) / 32768
    source = film("matroska", sound=[(0, sound)], sound_codec="flac", sound_rate=44100)
    wav = audio.save()(sound.T, 44100, tmp_path / "same.wav")
    for arguments in [(1,), (0.5, 0.2, 16000, False)]:
        rows = zip(video.audio_chunks(*arguments)(source), audio.chunks(*arguments)(wav), strict=True)
        for ours, expected in rows:
            assert ours[1:] == expected[1:]
            np.testing.assert_allclose(ours[0], expected[0], atol=1e-6)


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_m4a_is_read_without_the_encoders_padding(film, channels):
    source = film(pictures=[], sound=[(0, tone(1.01).repeat(channels, axis=0))])
    assert joined(source, mono=False).shape == (48480, channels)


def test_a_broadcast_may_change_its_channels_and_rate(film):
    first = film("mpegts", pictures=[], sound=[(1, tone(1).repeat(2, axis=0))])
    second = film("mpegts", pictures=[], sound=[(2.5, tone(1, 32000))], sound_rate=32000)
    samples = joined(first + second, mono=False)
    assert samples.shape[1] == 2
    assert loud_spans(samples[:, 0]) == [0, 10, 15, 25]


def test_a_clock_that_starts_again_is_refused(film):
    with pytest.raises(DamagedFileError, match="clock"):
        joined(film("mpegts", sound=[(0, tone(3))]) * 2)


def test_damaged_sound_is_refused(film):
    contents = bytearray(film(pictures=[], sound=[(0, tone(2))]))
    contents[5000:6000] = bytes(1000)
    with pytest.raises(DamagedFileError):
        joined(contents)


def test_a_video_without_sound_gives_no_chunks(film):
    assert list(video.audio_chunks(1)(film(count=2))) == []


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "count", "shape", "seconds"),
    [("friday.mp4", 185, (480, 640), 6.15), ("flower.webm", 150, (540, 960), 5.05)],
)
def test_the_sample_videos_are_read_whole(samples, name, count, shape, seconds):
    path = samples / "video" / name
    assert [frame.shape for frame, _ in video.frames()(path)] == [(*shape, 3)] * count
    every = {ms: frame for frame, ms in video.frames(resize=224)(path)}
    sampled = list(video.frames(1, 224)(path))
    assert [ms for _, ms in sampled] == [
        min(ms for ms in every if ms >= 1000 * k) for k in range(max(every) // 1000 + 1)
    ]
    assert all(np.array_equal(frame, every[ms]) for frame, ms in sampled)
    assert len(joined(path, sample_rate=16000)) / 16000 == pytest.approx(seconds, abs=0.03)
