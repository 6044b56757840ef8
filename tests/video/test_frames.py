import io
import pickle
import re
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from more_itertools import unique_justseen

from flowline_ops import video
from flowline_ops._files import DamagedFileError, FileTooLargeError

FILMS = {
    "h264": ("mp4", "libx264"),
    "h264 in short groups": ("mp4", "libx264", {"g": "12"}),
    "h264 in open groups": ("mp4", "libx264", {"x264-params": "keyint=14:open-gop=1:b-adapt=0:scenecut=0"}),
    "h264 refreshed gradually": ("matroska", "libx264", {"x264-params": "keyint=14:intra-refresh=1"}),
    "h264 broadcast": ("mpegts", "libx264", {"g": "25"}),
    "h264 in AVI": ("avi", "libx264", {"g": "25"}),
    "h264 without a container": ("h264", "libx264"),
    "hevc": ("mp4", "libx265", {"g": "14"}),
    "hevc in layers": ("mp4", "libx265", {"x265-params": "log-level=none:temporal-layers=3"}),
    "vp8": ("webm", "libvpx", {"g": "20", "deadline": "realtime"}),
    "vp9": ("webm", "libvpx-vp9", {"g": "20"}),
    "av1": ("mp4", "libsvtav1", {"g": "20", "preset": "12"}),
    "mpeg4": ("avi", "mpeg4", {"bf": "2"}),
    "mpeg2": ("mpeg", "mpeg2video", {"bf": "2"}),
    "mpeg2 broadcast": ("mpegts", "mpeg2video", {"bf": "2"}),
}
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUARTERS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(32, axis=0).repeat(48, axis=1)


def plainly_decoded(contents):
    with av.open(io.BytesIO(contents)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def assert_same_rows(rows, expected):
    assert [ms for _, ms in rows] == [ms for _, ms in expected]
    np.testing.assert_array_equal([frame for frame, _ in rows], [frame for frame, _ in expected])


def assert_samples_agree(source, every, rates=(0.4, 1, 2.5, 12.5)):
    for fps in rates:
        expected = list(unique_justseen(every, lambda row, fps=fps: (row[1] + 0.5) * fps // 1000))
        assert_same_rows(list(video.frames(fps)(source)), expected)


@pytest.mark.parametrize("kind", FILMS)
def test_all_frames_come_in_time_and_a_sample_is_exactly_some_of_them(film, kind):
    source = film(*FILMS[kind])
    every = list(video.frames()(source))
    assert_same_rows(every, list(zip(plainly_decoded(source), (round(k * 100 / 3) for k in range(100)), strict=True)))
    assert_samples_agree(source, every)
    assert len(list(video.frames(30)(source))) == 100


@pytest.mark.parametrize(
    "kind", ["h264 in short groups", "h264 in open groups", "h264 refreshed gradually", "hevc", "vp9", "av1"]
)
@pytest.mark.parametrize("muxing", [{}, {"movflags": "frag_keyframe+empty_moov"}], ids=["indexed", "fragmented"])
def test_a_sparse_sample_of_a_long_mp4_is_exactly_some_of_its_frames(film, kind, muxing):
    stamps = [*range(-200, 25_000, 100), *range(48_000, 70_000, 100)]
    source = film("mp4", *FILMS[kind][1:], count=len(stamps), stamps=stamps, muxing=muxing)
    assert_samples_agree(source, list(video.frames()(source)), rates=(1 / 11, 1 / 14, 1 / 21.3, 1 / 50, 1e-6))


@pytest.mark.parametrize("options", [{"g": "12"}, FILMS["h264 in open groups"][2]], ids=["closed", "open"])
def test_a_sparse_sample_leaves_most_of_a_long_mp4_unread(film, options):
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(data := super().read(size))
            return data

    noise = list(np.random.default_rng(0).integers(255, size=(1500, 32, 48, 3), dtype=np.uint8))
    source = Counted(film(options=options | {"qp": "5"}, pictures=noise))
    assert [ms for _, ms in video.frames(1 / 26)(source)] == [0, 26_000]
    assert source.total < len(source.getvalue()) / 3


@pytest.mark.parametrize("format", ["mp4", "matroska"])
def test_a_variable_rate_or_lost_frames_give_only_real_frames_with_their_own_times(film, format):
    stamps = [0, 40, 50, 700, 1020, 1500, 4300, 4999, 5000]
    source = film(format, count=len(stamps), stamps=stamps)
    assert [ms for _, ms in video.frames()(source)] == stamps
    assert [ms for _, ms in video.frames(fps=1)(source)] == [0, 1020, 4300, 5000]
    assert [ms for _, ms in video.frames(fps=1000)(source)] == stamps


def test_frames_that_an_edit_hides_are_left_out(film):
    source = film(stamps=range(-480, 3520, 40))
    every = list(video.frames()(source))
    assert [ms for _, ms in every] == list(range(0, 3520, 40))
    assert_samples_agree(source, every)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_broadcast_recorded_from_anywhere_starts_at_a_key_frame(film, codec):
    source = film("mpegts", codec, {"g": "20", "bf": "2"})
    late = source[188 * (len(source) // 188 // 3) :]
    every = list(video.frames()(late))
    assert 40 <= len(every) < 70
    np.testing.assert_array_equal([frame for frame, _ in every], plainly_decoded(source)[-len(every) :])
    assert_samples_agree(late, every)


@pytest.mark.parametrize("first", range(67, 71))  # The packet counter goes on by chance, once in 16 times.
def test_joined_broadcasts_lose_no_frames_and_keep_the_first_size(film, first):
    source = film("mpegts", count=first) + film("mpegts", pictures=[QUARTERS[::2, ::2].copy()] * 70)
    every = list(video.frames()(source))
    assert [frame.shape for frame, _ in every] == [(64, 96, 3)] * (first + 70)
    assert_samples_agree(source, every)


def test_a_broadcast_that_has_lost_packets_is_no_join(film):
    source = film("mpegts", options={"g": "10"})
    middle = len(source) // 376 * 188
    with pytest.raises(DamagedFileError):
        list(video.frames()(source[:middle] + source[middle + 5 * 188 :]))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rotation_flag_gives_frames_as_a_player_shows_them(film, degrees, mirrored):
    source = film(pictures=[QUARTERS] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(QUARTERS, degrees // 90)[:, :: -1 if mirrored else 1]
    frame, _ = next(video.frames()(source))
    assert frame.flags.c_contiguous
    assert np.abs(frame - expected.astype(int)).mean() < 5
    assert next(video.frames(resize=32)(source))[0].shape == expected[::2, ::2].shape
    assert next(video.frames(resize=(20, 50))(source))[0].shape == (20, 50, 3)


def test_a_title_in_another_encoding_does_not_matter(film):
    contents = film("matroska", count=3, prepare=lambda stream: stream.metadata.update(title="cafe?"))
    assert len(list(video.frames()(contents.replace(b"cafe?", "café!".encode("cp1252"))))) == 3


def test_wide_pixels_are_made_square(film):
    source = film(count=1, prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(4, 3)))
    assert next(video.frames()(source))[0].shape == (64, 128, 3)
    assert next(video.frames(resize=32)(source))[0].shape == (32, 64, 3)


@pytest.mark.parametrize(("matrix", "full_range", "stored"), [(1, False, (63, 102, 240)), (6, True, (76, 85, 255))])
def test_colours_follow_the_matrix_and_range_that_the_file_declares(matrix, full_range, stored):
    with av.open(source := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"}, width=16, height=16, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(np.tile(np.uint8(stored)[:, None, None], (1, 16, 16)), "yuv444p")
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = matrix, 2 if full_range else 1
        container.mux(stream.encode(frame) + stream.encode())
    for resize in (None, 8):
        np.testing.assert_allclose(next(video.frames(resize=resize)(source))[0][4, 4], RED, atol=2)


@pytest.mark.parametrize(
    ("curve", "stored"),
    [
        # 10-bit Y, Cb and Cr of grey, skin and green, then paper white, as ITU-R BT.2408 places them in each curve.
        (16, [(429, 512, 512), (463, 483, 537), (446, 476, 483), (573, 512, 512)]),
        (18, [(456, 512, 512), (524, 443, 570), (492, 432, 442), (721, 512, 512)]),
    ],
    ids=["PQ", "HLG"],
)
def test_hdr_shows_ordinary_colours_as_they_were_and_keeps_highlights_apart(curve, stored):
    planes = np.array([*stored, (900, 512, 512)], "u2").T[:, None].repeat(16, axis=1).repeat(16, axis=2)
    with av.open(source := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"}, width=80, height=16, pix_fmt="yuv444p10le")
        frame = av.VideoFrame(80, 16, "yuv444p10le")
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(np.pad(values, [(0, 0), (0, plane.line_size // 2 - 80)]))
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_primaries, tagged.color_trc, tagged.color_range = 9, 9, curve, 1
        container.mux(stream.encode(frame) + stream.encode())
    *colours, white, highlight = next(video.frames()(source))[0][8, 8::16].tolist()
    np.testing.assert_allclose(colours, [(128, 128, 128), (200, 140, 110), (70, 160, 90)], atol=3)
    assert 225 < min(white) <= max(white) < min(highlight)


def test_shrinking_does_not_alias(film):
    stripes = np.zeros((256, 256, 3), np.uint8)
    stripes[:, ::2] = 255
    frame, _ = next(video.frames(resize=30)(film(options={"qp": "0"}, pictures=[stripes])))
    assert np.abs(frame[:, 2:-2] - 127.5).max() < 6


def test_writing_to_a_frame_changes_no_later_one(film):
    source = film(
        "mov",
        "qtrle",
        pictures=[QUARTERS] * 3,
        prepare=lambda stream: setattr(stream.codec_context, "pix_fmt", "rgb24"),
    )
    for frame, _ in video.frames()(source):
        np.testing.assert_array_equal(frame, QUARTERS)
        frame[:] = 0


def test_a_path_bytes_a_file_and_a_stream_read_alike(tmp_path):
    class Unseekable(io.RawIOBase):
        contents = video.sample_film()
        readinto = io.BytesIO(contents).readinto

    (path := tmp_path / "clip à %d.mp4").write_bytes(Unseekable.contents)
    frames = pickle.loads(pickle.dumps(video.frames(1, 16)))
    expected = list(frames(Unseekable.contents))
    with open(path, "rb") as file:
        for source in (path, str(path), file, file, Unseekable()):
            assert_same_rows(list(frames(source)), expected)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"size": 4}, [(0, 4), (4, 4), (8, 2)]),
        ({"size": 4, "partial": False}, [(0, 4), (4, 4)]),
        ({"size": 6, "step": 2}, [(0, 6), (2, 6), (4, 6)]),
        ({"size": 2, "step": 9}, [(0, 2), (9, 1)]),
        ({"size": 2, "step": 5}, [(0, 2), (5, 2)]),
        ({"size": 3, "step": 4}, [(0, 3), (4, 3), (8, 2)]),
        ({"size": 16}, [(0, 10)]),
    ],
)
def test_clips_are_runs_of_frames(film, arguments, expected):
    every = list(video.frames(resize=16)(source := film(count=10)))
    rows = list(video.clips(resize=16, **arguments)(source))
    for (clip, ms), (first, length) in zip(rows, expected, strict=True):
        assert ms == every[first][1]
        np.testing.assert_array_equal(clip, [frame for frame, _ in every[first : first + length]])


@pytest.mark.parametrize(
    ("format", "muxing"),
    [
        ("mp4", {}),
        ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("matroska", {}),
        ("matroska", {"live": "1"}),
        ("avi", {}),
    ],
)
@pytest.mark.parametrize("kept", [0, 0.2, 0.6])
def test_a_video_that_is_cut_short_is_refused_by_name_before_any_row(tmp_path, film, format, muxing, kept):
    contents = film(format, options={"g": "20"}, muxing=muxing, sound=[(0, np.zeros((1, 48000)))])
    assert len(list(video.frames()(contents))) == 100
    (path := tmp_path / "cut").write_bytes(contents[: int(len(contents) * kept)])
    for operator in (video.frames(), video.frames(1), video.clips(), video.audio_chunks(0.1)):
        with pytest.raises(DamagedFileError, match=re.escape(str(path))):
            next(operator(path))


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        ("flv", "libx264"),
        ("asf", "wmv2"),
        ("ogg", "libvpx"),
        ("gif", "gif"),
        ("apng", "apng"),
        ("mpegts", "libx264"),
        ("mpeg", "mpeg1video"),
        ("vob", "mpeg2video"),
        ("nut", "mpeg4"),
        ("mxf", "mpeg2video"),
    ],
)
def test_a_cut_inside_a_packet_is_refused_in_the_other_containers_too(film, format, codec):
    def prepare(stream):
        stream.codec_context.pix_fmt = {"gif": "rgb8", "apng": "rgb24"}.get(format, "yuv420p")

    contents = film(format, codec, count=40, prepare=prepare)
    assert len(list(video.frames()(contents))) == 40
    for length in 5, 9, 20, *(int(len(contents) * kept) | 1 for kept in (0.3, 0.5, 0.9)):
        for operator in video.frames(), video.frames(1), video.audio_chunks(0.1):
            with pytest.raises(DamagedFileError):
                next(operator(contents[:length]))


@pytest.mark.parametrize(
    ("format", "codec", "unit"),
    [
        ("mpeg", "mpeg1video", 2048),
        ("vob", "mpeg2video", 2048),
        ("mjpeg", "mjpeg", 1),
        ("yuv4mpegpipe", "rawvideo", 1),
        ("ivf", "libvpx-vp9", 1),
    ],
)
def test_a_cut_that_shows_only_in_the_last_frame_is_refused_even_if_fps_skips_that_frame(film, format, codec, unit):
    def prepare(stream):
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"

    noise = list(np.random.default_rng(0).integers(255, size=(12, 128, 192, 3), dtype=np.uint8))
    contents = film(format, codec, {"b": "20M"}, pictures=noise, prepare=prepare)
    assert [len(list(video.frames(fps)(contents))) for fps in (None, 1)] == [12, 1]
    for fps in None, 1:
        with pytest.raises(DamagedFileError):
            list(video.frames(fps)(contents[: len(contents) * 5 // 8 // unit * unit]))


@pytest.mark.parametrize("format", ["flv", "nut", "ivf"])
def test_a_cut_between_two_packets_is_refused_where_a_whole_file_says_that_it_is(film, format):
    contents = film(format, "libvpx" if format == "ivf" else "libx264")
    with av.open(io.BytesIO(contents)) as container:
        end = list(container.demux(video=0))[30].pos
    with pytest.raises(DamagedFileError):
        list(video.frames()(contents[:end]))


@pytest.mark.parametrize("format", ["mpeg", "vcd", "svcd", "dvd"])
def test_a_program_stream_may_be_padded_tagged_or_joined(film, format):
    contents = film(format, "mpeg1video", count=20, sound=[(0, np.zeros((2, 48000)))], sound_codec="mp2")
    for tail in b"", bytes(5000), b"\0\0\x01\xb9anything", b"TAG".ljust(128):
        assert len(list(video.frames()(contents + tail))) == 20
    assert len(list(video.frames()(contents + b"\0\0\x01\xb9" + contents))) == 40
    with pytest.raises(DamagedFileError):  # as a download leaves it that reserved its space first
        next(video.frames()(contents + bytes(1_000_000)))


@pytest.mark.parametrize("kind", ["h264", "hevc", "vp9", "mpeg4", "h264 broadcast", "h264 refreshed gradually"])
def test_a_hole_in_a_video_is_refused(film, kind):
    contents = bytearray(film(*FILMS[kind]))
    start, length = len(contents) * 2 // 5, len(contents) // 10
    contents[start : start + length] = bytes(length)
    for fps in (None, 15):
        with pytest.raises(DamagedFileError):
            list(video.frames(fps)(contents))


@pytest.mark.parametrize("packet", [0, 20, 30])
def test_frames_that_the_decoder_drops_in_silence_are_missed(film, packet):
    contents = bytearray(film(options={"g": "20"}))
    with av.open(io.BytesIO(contents)) as container:
        start = list(container.demux(video=0))[packet].pos + 4
    if packet == 0:
        start += int.from_bytes(contents[start - 4 : start]) + 4  # past the encoder's note
    contents[start] = 12  # The picture now calls itself filler.
    with pytest.raises(DamagedFileError):
        list(video.frames()(contents))


def test_what_has_no_picture_is_refused(tmp_path, film):
    (tmp_path / "film.mp4").write_bytes(film(count=2))
    for name, contents in {
        "notes.txt": b"Some notes on the film.\n" * 99,
        "page.mp4": b"<html>Not found</html>",
        "song.m4a": film(pictures=[], sound=[(0, np.zeros((1, 4800)))]),
        "list.ffconcat": b"ffconcat version 1.0\nfile film.mp4\n",
    }.items():
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(DamagedFileError, match=name):
            next(video.frames()(tmp_path / name))
    with pytest.raises(FileNotFoundError):
        next(video.frames()(tmp_path / "gone.mp4"))


@pytest.mark.parametrize("kind", ["h264", "h264 broadcast", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2"])
def test_frames_past_the_limit_are_refused_and_the_limit_can_be_raised(film, kind):
    source = film(*FILMS[kind], pictures=[np.zeros((320, 400, 3), np.uint8)] * 20)
    for limit in (100, 127_999):
        with pytest.raises(FileTooLargeError, match="max_pixels="):
            next(video.frames(1, 8, max_pixels=limit)(source))
    assert len(list(video.frames(max_pixels=128_000)(source))) == 20


@pytest.mark.parametrize("arguments", [{"fps": 0}, {"resize": 0}, {"resize": (1, 2, 3)}, {"step": 0}, {"size": 1.5}])
def test_a_bad_argument_is_named_at_once(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        video.clips(**arguments)


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for make in (video.frames, video.clips, lambda: video.audio_chunks(1)):
        with pytest.raises(ImportError, match=r"\.\[video\]"):
            make()


@pytest.mark.parametrize(
    ("module", "others"),
    [("video", "av PIL soundfile soxr"), ("audio", "av PIL miniaudio"), ("text", "av PIL soundfile numpy")],
)
def test_a_module_does_not_import_the_libraries_of_another(module, others):
    program = f"import sys, flowline_ops.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not set(others.split()) & set(loaded)


def test_one_core_gives_the_same_frames_on_one_thread(monkeypatch):
    film = video.sample_film(1)
    expected = [frame for frame, _ in video.frames(fps=5)(film)]
    monkeypatch.setattr("flowline.model.cores.share", 1)
    np.testing.assert_array_equal([frame for frame, _ in video.frames(fps=5)(film)], expected)
