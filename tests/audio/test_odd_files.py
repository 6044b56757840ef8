"""Files whose headers mislead are read whole, and damaged ones are refused."""

import io
import re

import numpy as np
import pytest
import soundfile

from flowline_ops import UnsupportedFileError, audio
from flowline_ops._files import DamagedFileError, FileTooLargeError

MP3_FRAME = 1152


def id3_tag(body):
    return b"ID3\x03\0\0" + bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0)) + body


def frame_starts(mp3):
    """Only for a constant rate of 48 kHz, where all frames are of one size."""
    return range(0, len(mp3), mp3.index(mp3[:3], 4))


def assert_refused(path, reason=""):
    for read in (audio.decode(), lambda path: list(audio.chunks(1)(path))):
        with pytest.raises(DamagedFileError, match=f"{re.escape(path.name)}.*{reason}"):
            read(path)


@pytest.fixture
def constant_mp3(encoded, noise):
    return encoded(noise(96000), format="MP3", bitrate_mode="CONSTANT", compression_level=0.5)


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("kept", [0.3, 0.99])
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, encoded, noise, format, kept):
    contents = encoded(noise(48000, 2), format=format)
    assert len(audio.decode()(contents)[0]) == 48000
    (path := tmp_path / "cut").write_bytes(contents[: int(len(contents) * kept)])
    assert_refused(path)


@pytest.mark.parametrize("format", ["VOC", "IRCAM", "PAF", "MAT5"])
def test_a_format_in_which_a_cut_would_go_unseen_is_refused(encoded, noise, format):
    with pytest.raises(UnsupportedFileError, match=f"its format is {format}"):
        audio.decode()(encoded(noise(500), format=format))


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
def test_a_cut_anywhere_in_a_header_is_refused(encoded, noise, format):
    contents = encoded(noise(500), format=format)
    for end in range(100):
        with pytest.raises(DamagedFileError):
            audio.decode()(contents[:end])


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("length", [900, 9000])
def test_a_hole_in_a_compressed_file_is_refused(tmp_path, encoded, noise, format, length):
    contents = bytearray(encoded(noise(96000, 2), format=format))
    contents[len(contents) // 2 : len(contents) // 2 + length] = bytes(length)
    (path := tmp_path / "holed").write_bytes(contents)
    assert_refused(path)


@pytest.mark.parametrize("format", ["FLAC", "OGG"])
def test_one_wrong_bit_is_refused_where_there_is_a_checksum(encoded, noise, format):
    contents = encoded(noise(48000), format=format)
    for position in range(len(contents) - 1, len(contents) // 3, -len(contents) // 30):
        damaged = bytearray(contents)
        damaged[position] ^= 4
        with pytest.raises(DamagedFileError):
            audio.decode()(damaged)


@pytest.mark.parametrize(("contents", "reason"), [(b"", "empty"), (b"<html>Not found</html>" * 9, "not WAV")])
@pytest.mark.parametrize("name", ["page.wav", "page.mp3", "page.au", "page.vox"])
def test_what_is_not_sound_is_refused(tmp_path, contents, reason, name):
    (path := tmp_path / name).write_bytes(contents)
    assert_refused(path, reason)


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.wav"):
        audio.decode()(tmp_path / "gone.wav")


@pytest.mark.parametrize("placeholder", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_is_read_whole(encoded, noise, placeholder):
    contents = encoded(noise(1000))
    length = placeholder.to_bytes(4, "little")
    piped = contents[:4] + length + contents[8:40] + length + contents[44:]
    np.testing.assert_array_equal(audio.decode()(piped)[0], audio.decode()(contents)[0])


def test_a_flac_written_to_a_pipe_is_read_whole_and_within_the_limit(encoded, noise):
    contents = encoded(noise(600_000), format="FLAC")
    piped = contents[:22] + bytes(4) + contents[26:]
    np.testing.assert_array_equal(audio.decode()(piped)[0], audio.decode()(contents)[0])
    with pytest.raises(FileTooLargeError):
        audio.decode(max_samples=599_999)(piped)
    with pytest.raises(DamagedFileError):
        audio.decode()(piped[:-1000])


def test_lengths_and_stamps_follow_the_samples_of_an_mp3_whose_header_overstates(constant_mp3):
    shortened = constant_mp3[: frame_starts(constant_mp3)[51]]
    assert soundfile.info(io.BytesIO(shortened)).frames == 96000
    samples, _ = audio.decode()(shortened)
    assert 49 * MP3_FRAME <= len(samples) <= 50 * MP3_FRAME
    np.testing.assert_array_equal(samples, audio.decode()(constant_mp3)[0][: len(samples)])
    assert [(len(chunk), ms) for chunk, _, ms in audio.chunks(1)(shortened)] == [
        (48000, 0),
        (len(samples) - 48000, 1000),
    ]


@pytest.mark.parametrize("declared", [20, 2**31 - 1])
def test_an_mp3_is_read_whole_whatever_length_it_declares(constant_mp3, declared):
    at = constant_mp3.index(b"Info") + 8
    samples, _ = audio.decode()(constant_mp3[:at] + declared.to_bytes(4) + constant_mp3[at + 4 :])
    assert 96000 <= len(samples) < 96000 + 2 * MP3_FRAME


@pytest.mark.parametrize(("rate", "channels"), [(44100, 2), (22050, 1), (8000, 2)])
@pytest.mark.parametrize("loud", [slice(0, 5000), slice(-5000, None)])
def test_an_mp3_with_a_variable_rate_and_no_header_is_read_whole(encoded, noise, rate, channels, loud):
    sound = np.zeros((60000, channels))
    sound[loud] = noise(5000, channels)
    contents = encoded(sound, rate, "MP3", bitrate_mode="VARIABLE", compression_level=0.1)
    samples, _ = audio.decode()(contents[contents.index(contents[:2], 4) :])
    assert 60000 <= len(samples) < 60000 + 2 * MP3_FRAME
    assert np.square(samples).sum() == pytest.approx(np.square(audio.decode()(contents)[0]).sum(), rel=0.02)


@pytest.mark.parametrize("lead", [0, 100])
def test_an_mp3_recorded_from_a_stream_may_begin_anywhere(constant_mp3, lead):
    starts = frame_starts(constant_mp3)
    assert len(audio.decode()(constant_mp3[starts[5] - lead : starts[45]])[0]) == 40 * MP3_FRAME


def test_an_mp3_may_be_very_short_or_have_padding_after_its_tag(encoded, noise):
    contents = encoded(noise(100), format="MP3")
    assert len(audio.decode()(contents)[0]) == 100
    assert len(audio.decode()(id3_tag(b"x") + bytes(5000) + encoded(noise(9000), format="MP3"))[0]) == 9000


@pytest.mark.parametrize("format", ["MP3", "FLAC"])
def test_tags_change_nothing_even_if_they_hold_sound(tmp_path, encoded, noise, constant_mp3, format):
    contents = encoded(noise(30000), format=format)
    (path := tmp_path / "tagged").write_bytes(id3_tag(constant_mp3) + contents + b"TAG".ljust(128))
    for source in (path, path.read_bytes()):
        np.testing.assert_array_equal(audio.decode()(source)[0], audio.decode()(contents)[0])


@pytest.mark.parametrize(
    ("format", "between"), [("OGG", b""), ("MP3", b""), ("MP3", b"TAG".ljust(128) + id3_tag(b"x"))]
)
def test_files_joined_end_to_end_are_all_read(encoded, tone, format, between):
    first, second = encoded(tone(0.5), format=format), encoded(tone(0.8, hertz=900), format=format)
    expected = np.concatenate([audio.decode()(first)[0], audio.decode()(second)[0]])
    np.testing.assert_array_equal(audio.decode()(first + between + second)[0], expected)


@pytest.mark.parametrize("format", ["OGG", "MP3"])
def test_joined_files_of_different_rates_are_refused(tmp_path, encoded, tone, format):
    (path := tmp_path / "joined").write_bytes(encoded(tone(), 48000, format) + encoded(tone(), 44100, format))
    assert_refused(path, "rate")


def test_joined_flac_files_do_not_pass_for_the_first(tmp_path, encoded, noise):
    (path := tmp_path / "joined").write_bytes(2 * encoded(noise(9000), format="FLAC"))
    assert_refused(path, "holds more")


@pytest.mark.parametrize(("format", "subtype"), [("WAV", "PCM_16"), ("WAV", "PCM_24"), ("AIFF", "PCM_16")])
def test_joined_wav_files_do_not_pass_for_the_first(tmp_path, encoded, noise, format, subtype):
    (path := tmp_path / "joined").write_bytes(2 * encoded(noise(9001), format=format, subtype=subtype))
    assert_refused(path, "more than it declares")


def test_a_wav_whose_header_was_last_brought_up_to_date_long_ago_does_not_pass_for_its_start(tmp_path, encoded, noise):
    (path := tmp_path / "unfinished").write_bytes(encoded(noise(1000))[:44] + encoded(noise(9000))[44:])
    assert_refused(path, "16,000 bytes more than it declares")


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize(
    "tail", [bytes(5000), b"junk", id3_tag(b"x" * 5000), b"LIST\x88\x13\0\0" + b"x" * 5000], ids=lambda tail: tail[:3]
)
def test_notes_and_padding_after_a_wav_change_nothing(encoded, noise, subtype, tail):
    contents = encoded(noise(1001), subtype=subtype)
    np.testing.assert_array_equal(audio.decode()(contents + tail)[0], audio.decode()(contents)[0])


def test_a_wav_with_any_one_byte_of_its_header_changed_is_refused_or_read_as_libsndfile_does(encoded, noise):
    contents = encoded(noise(100, 2))
    for position in range(40):
        for value in 0, 3, 255:
            changed = contents[:position] + bytes([value]) + contents[position + 1 :]
            try:
                samples, rate = audio.decode(mono=False)(changed)
            except (DamagedFileError, UnsupportedFileError):
                continue
            expected, expected_rate = soundfile.read(io.BytesIO(changed), always_2d=True)
            assert rate == expected_rate
            np.testing.assert_allclose(samples, expected, atol=1e-6)
