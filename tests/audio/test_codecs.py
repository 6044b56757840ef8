"""A whole file decodes whichever codec its container holds, and a cut one is refused."""

import gzip
import io
import re
import zipfile

import numpy as np
import pytest

from flowline_ops import DamagedFileError, UnsupportedFileError, audio, video

BARE = {"write_xing": "0", "id3v2_version": "0"}
MPEG = [("mp3", "libmp3lame", BARE), ("mp2", "mp2", {})]
READERS = [audio.chunks(1), video.audio_chunks(1)]


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (22050, 2), (44100, 1), (48000, 2)])
@pytest.mark.parametrize(("format", "codec"), [("wav", "libmp3lame"), ("wav", "mp2"), ("mp2", "mp2"), ("ogg", "flac")])
def test_it_gives_the_samples_that_ffmpeg_does(tmp_path, by_ffmpeg, noise, format, codec, rate, channels):
    contents, expected = by_ffmpeg(noise(30000, channels) / 2, rate, format, codec)
    (path := tmp_path / "sound").write_bytes(contents)
    for source in contents, path:
        samples, found = audio.decode(mono=False)(source)
        assert found == rate
        np.testing.assert_allclose(samples, expected, atol=1e-3)


def test_an_mp2_whose_bit_rate_falls_is_read_whole(by_ffmpeg, tone):
    (first, high), (second, low) = (by_ffmpeg(tone(), 48000, "mp2", "mp2", kilobits) for kilobits in (192, 48))
    samples, _ = audio.decode(mono=False)(first + second)
    assert len(samples) == len(high) + len(low)
    np.testing.assert_allclose(samples[: len(high)], high, atol=1e-3)
    np.testing.assert_allclose(samples[len(high) + 1152 :], low[1152:], atol=1e-3)


def test_layer_1_is_read_whole():
    padded, plain = b"\xff\xff\x42\xc0".ljust(140, b"\0"), b"\xff\xff\x40\xc0".ljust(136, b"\0")
    samples, rate = audio.decode()((padded + plain) * 50)
    assert (samples.shape, rate) == ((100 * 384,), 44100)


def test_joined_ogg_flac_files_are_all_read_and_a_cut_one_is_refused(by_ffmpeg, noise):
    (first, one), (second, two) = (by_ffmpeg(noise(frames), 8000, "ogg", "flac") for frames in (9000, 500))
    np.testing.assert_allclose(audio.decode(mono=False)(first + second)[0], np.concatenate([one, two]), atol=1e-6)
    with pytest.raises(DamagedFileError, match="cut short"):
        audio.decode()(first[:-9])


@pytest.mark.parametrize("read", READERS, ids=["audio", "video"])
@pytest.mark.parametrize(("format", "codec", "muxing"), MPEG)
@pytest.mark.parametrize("tag", [b"", b"TAG".ljust(128)], ids=["bare", "tagged"])
def test_mpeg_audio_without_a_length_is_refused_if_cut_inside_a_frame(
    by_ffmpeg, noise, read, format, codec, muxing, tag
):
    contents, _ = by_ffmpeg(noise(20000), 48000, format, codec, **muxing)
    size = 192  # Each frame's, at 64 kbit/s and 48 kHz.
    assert sum(len(row[0]) for row in read(contents[: 9 * size] + tag)) == 9 * 1152
    for frames in 1, 2, 3, 9:
        for rest in 1, 2, 3, 4, 30, 64, 100, size - 1:
            with pytest.raises(DamagedFileError, match="cut short"):
                list(read(contents[: frames * size + rest] + tag))


@pytest.mark.parametrize("read", READERS, ids=["audio", "video"])
@pytest.mark.parametrize("codec", ["libmp3lame", "mp2"])
def test_mpeg_audio_in_a_wav_is_refused_if_cut_or_holed(by_ffmpeg, noise, read, codec):
    contents, _ = by_ffmpeg(noise(40000), 48000, "wav", codec)
    for damaged in contents[:-192], contents[:-50], contents[:3000] + bytes(500) + contents[3500:]:
        with pytest.raises(DamagedFileError):
            list(read(damaged))


@pytest.mark.parametrize(
    ("format", "codec"),
    [("aiff", "pcm_s16be"), ("au", "pcm_s16be"), ("wv", "wavpack"), ("ac3", "ac3"), ("eac3", "eac3"), ("wav", "g722")],
)
def test_the_video_reader_refuses_a_sound_file_that_is_cut_short(by_ffmpeg, noise, format, codec):
    contents, expected = by_ffmpeg(noise(70000), 16000 if codec == "g722" else 44100, format, codec)
    assert sum(len(row[0]) for row in video.audio_chunks(1)(contents)) == len(expected)
    with pytest.raises(DamagedFileError):
        list(video.audio_chunks(1)(contents[:-100]))


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        *[("wav", "aac"), ("wav", "ac3"), ("wav", "g722"), ("caf", "alac"), ("ipod", "aac"), ("webm", "libopus")],
        *[("adts", "aac"), ("ac3", "ac3"), ("wv", "wavpack"), ("tta", "tta"), ("flv", "aac"), ("mpegts", "mp2")],
        ("avi", "pcm_s16le"),
    ],
)
def test_another_codec_is_not_called_damaged_and_the_operator_that_the_error_names_reads_it(
    by_ffmpeg, tone, format, codec
):
    if (format, codec) == ("wav", "aac"):
        pytest.importorskip("av", "19", reason="Earlier versions write AAC in WAV that they cannot read.")
    contents, _ = by_ffmpeg(tone(), 48000, format, codec)
    with pytest.raises(UnsupportedFileError, match=r"use video\.audio_chunks") as raised:
        audio.decode()(contents)
    assert not re.search("damaged|corrupt|malformed", str(raised.value), re.IGNORECASE)
    samples, _, _ = next(video.audio_chunks(0.5)(contents))
    assert samples[4000:].std() == pytest.approx(tone().std(), rel=0.1)


@pytest.mark.parametrize("read", [*READERS, video.frames()], ids=["audio", "soundtrack", "frames"])
def test_what_stands_in_a_files_place_is_named(by_ffmpeg, tone, read):
    contents, _ = by_ffmpeg(tone(), 48000, "mp3", "libmp3lame")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("a.mp3", contents)
    for source, cause in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + 64 * b"0" + b"\nsize 9\n", "Git LFS pointer"),
        (gzip.compress(contents), r"compressed\. End its name in \.gz\.$"),
        (zipped, "zip archive"),
    ]:
        with pytest.raises(DamagedFileError, match=cause):
            list(read(source))


def test_a_codec_that_ffmpeg_lacks_is_not_called_damage(encoded, tone):
    contents = encoded(tone(0.1))
    for read in READERS:
        with pytest.raises(UnsupportedFileError, match=r"codec|no decoder"):
            list(read(contents[:20] + b"\x77\x77" + contents[22:]))
