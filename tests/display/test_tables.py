import base64
import io
from collections import UserDict, namedtuple
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import PurePosixPath
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from PIL import Image

from flowline import EMPTY, pipe
from flowline.display import cells

MARKUP = '<script>alert(1)</script><img src=x onerror="alert(1)"> &amp; $a$'
#: Red on the left and blue on the right.
PHOTO = np.repeat(np.array([[[200, 0, 0], [0, 0, 200]]], np.uint8), 60, 1).repeat(80, 0)
TONE = (0.5 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)).astype(np.float32)


class Page(HTMLParser):
    """What a browser would make of something's HTML."""

    def __init__(self, shown):
        super().__init__()
        self.html, self.text, self.rows, self.tags = shown._repr_html_(), "", [], set()
        self.pictures, self.sounds, self._in_cell = [], [], False
        self.html.encode()
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True
        elif tag == "br":
            self.handle_data("\n")
        elif "src" in attributes:
            file = io.BytesIO(base64.b64decode(attributes["src"].split(",")[1]))
            if tag == "audio":
                self.sounds.append(soundfile.read(file))
            elif attributes["alt"] == "thumbnail":
                self.pictures.append(np.asarray(Image.open(file).convert("RGB")))

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def row(**values):
    return Page(pipe.input(*values).output(*values)(**values))


def column(values):
    return Page(pipe.input("values").flat_map("values", "value", iter).output("value")(values))


def cell(value):
    return row(value=value).rows[1][1].strip()


def sound_file(kind):
    soundfile.write(file := io.BytesIO(), TONE, 16000, format=kind)
    return file.getvalue()


def file_of(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def assert_is_the_photo(picture):
    assert picture.shape[1] / picture.shape[0] == 1.5
    assert np.abs(picture[10, [5, -5]] / picture.max() - [[1, 0, 0], [0, 0, 1]]).max() < 0.15


def test_a_result_is_a_table_of_its_first_rows_and_keeps_them_all():
    result = pipe.input("n").flat_map("n", "i", range).map("i", "text", str).output("i", "text")(1000)
    page = Page(result)
    assert page.rows == [["", "i", "text"], *([str(i)] * 3 for i in range(50))]
    assert page.text.endswith("The first 50 of 1,000 rows")
    assert len(result) == 1000
    assert column([]).text.endswith("0 rows")


def test_a_photo_file_is_shown_upright_and_without_its_metadata():
    exif = Image.Exif()
    exif[0x0112] = 6  # The orientation: to be turned clockwise.
    page = row(value=file_of(np.rot90(PHOTO), "png", exif=exif, icc_profile=np.random.default_rng(0).bytes(99_000)))
    assert_is_the_photo(page.pictures[0])
    assert len(page.html) < 5000


def test_a_wide_result_says_how_many_columns_it_leaves_out():
    page = row(**{f"c{n}": n for n in range(100)})
    assert page.rows[1][1:] == [str(n) for n in range(20)]
    assert "the first 20 of 100 columns" in page.text


@pytest.mark.parametrize(
    "value",
    [
        PHOTO,
        PHOTO / 255,
        PHOTO.astype(np.float32),
        PHOTO.astype(np.uint16) * 256,
        PHOTO.transpose(2, 0, 1),
        (PHOTO.transpose(2, 0, 1) / 255 - 0.45).astype(np.float16) / 0.22,
        np.dstack([PHOTO, np.full((80, 120), 255, np.uint8)]),
        Image.fromarray(PHOTO),
        Image.fromarray(PHOTO).convert("P"),
        Image.fromarray(PHOTO).convert("CMYK"),
        file_of(PHOTO, "jpeg"),
        file_of(PHOTO, "png"),
        {"image": PHOTO},
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_image_gets_a_thumbnail(value):
    (picture,) = row(value=value).pictures
    assert_is_the_photo(picture)


@pytest.mark.parametrize(
    "batch", [np.stack([PHOTO] * 9), np.stack([PHOTO / 255] * 9).transpose(0, 3, 1, 2), [PHOTO] * 9]
)
def test_a_batch_shows_its_first_images(batch):
    page = row(value=batch)
    assert len(page.pictures) == 4
    assert_is_the_photo(page.pictures[3])
    assert "5 more" in page.text


@pytest.mark.parametrize("scale", [True, np.uint8(1), np.uint8(255), np.uint16(4000), -80.0])
def test_a_mask_or_a_spectrogram_shows_its_pattern(scale):
    (picture,) = row(value=(PHOTO[..., 0] > 0) * scale).pictures
    assert abs(picture[10, 5].mean() - picture[10, -5].mean()) > 150


@pytest.mark.parametrize(
    "value", [np.ones((32, 128), int), np.ones((100, 3)), np.ones((0, 9, 3)), b"\xff\xd8\xff cut", b"RIFF cut"]
)
def test_other_values_get_no_thumbnail(value):
    page = row(value=value)
    assert (page.pictures, "raised" in page.text) == ([], False)


@pytest.mark.heavy
def test_tensors_show_as_arrays_do():
    import torch

    batch = torch.tensor(PHOTO).permute(2, 0, 1)[None].bfloat16().requires_grad_()
    assert_is_the_photo(row(value=batch).pictures[0])
    assert cell(batch).endswith("Tensor bfloat16 (1, 3, 80, 120)\n0 to 200, mean 66.67")
    assert cell(torch.tensor([1, 2])) == "Tensor int64 (2,)\n[1, 2]"
    assert cell(torch.eye(9).to_sparse()) == cell(torch.eye(9, device="meta")) == "Tensor float32 (9, 9)"
    assert len(row(samples=torch.tensor(TONE)[None], rate=16000).sounds) == 1


@pytest.mark.parametrize(
    "values",
    [
        {"samples": TONE, "rate": 16000},
        {"sr": np.int64(16000), "stereo": np.stack([TONE, TONE], 1)},
        {"pcm": (TONE * 32767).astype(np.int16), "sample_rate": 16000.0},
        {"pair": (TONE[None], 16000)},
        *({"file": sound_file(kind)} for kind in ("WAV", "FLAC", "OGG", "MP3")),
        {"audio": {"array": TONE, "sampling_rate": 16000}},
    ],
)
def test_sound_gets_a_player_with_its_pitch_length_and_level(values):
    ((samples, rate),) = row(**values).sounds
    assert len(samples) / rate == pytest.approx(1, abs=0.01)
    assert np.abs(np.fft.rfft(samples)).argmax() == pytest.approx(440, abs=2)
    assert samples.std() == pytest.approx(TONE.std(), rel=0.1)


def test_each_sound_plays_at_its_own_rate_and_a_long_one_is_cut():
    page = row(a=TONE, rate=32000, b=np.tile(TONE, 3600), rate16=16000)
    assert [round(len(samples) / rate, 1) for samples, rate in page.sounds] == [0.5, 10]
    assert "3,600.00 s at 16,000 Hz, of which the first 10 seconds play" in page.text


@pytest.mark.parametrize(
    "values",
    [
        {"samples": TONE},
        {"samples": TONE, "ms": 16000},
        {"samples": TONE, "learning_rate": 0.1},
        {"samples": TONE, "rate": float("nan")},
        {"loudness": np.abs(TONE) + 0.1, "rate": 16000},
        {"embedding": TONE[:384], "rate": 16000},
        {"mel": TONE.reshape(80, 200), "rate": 16000},
    ],
)
def test_features_and_samples_without_a_rate_get_no_player(values):
    assert row(**values).sounds == []


Point = namedtuple("Point", "x y")


@dataclass
class Login:
    user: object
    password: str = field(default="hunter2", repr=False)


class Secret(str):
    def __repr__(self):
        return "***"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (EMPTY, "EMPTY"),
        ("", "''"),
        (0.123456789, "0.123456789"),
        (np.float32(0.5), "0.5"),
        (PurePosixPath("a/b.jpg"), "a/b.jpg"),
        ("a\x00\udc80", r"a\x00\udc80"),
        ("x" * 10**6, "x" * 300 + "… (1,000,000 characters)"),
        (bytes(10**6), "b'" + r"\x00" * 16 + "'… (1,000,000 bytes)"),
        (1 << 99999, "an int of 100,000 bits"),
        ([*range(10**5)], "[0, 1, 2, 3, 4, 5, 6, 7, … 99,992 more]"),
        (UserDict(a=[Point(1, "b")]), "UserDict('a': [Point(x=1, y='b')])"),
        (Login([0] * 9), "Login(user=[0, 0, 0, 0, 0, 0, 0, 0, … 1 more])"),
        (Secret("hunter2"), "***"),
        (object(), "<object>"),
        (np.array(2), "int64 ()\n2"),
        (np.array(["2020-01-02"], "M8[D]"), "datetime64[D] (1,)\n[2020-01-02]"),
        (np.arange(10.0), "float64 (10,)\n[0, 1, 2, 3, 4, 5, 6, 7, … 2 more]\n0 to 9, mean 4.5"),
        (np.array([[1, np.nan, np.inf]] * 3), "float64 (3, 3)\n1 to 1, mean 1, 3 NaN, 3 infinite"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_summed_up(value, shown):
    assert cell(value) == shown


def test_a_table_in_a_cell_shows_its_size_and_columns():
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    for make in (pd.DataFrame, pl.DataFrame, pa.table):
        assert cell(make({"a": [1, 2, 3], "b": [4, 5, 6]})).endswith(" (3, 2) ['a', 'b']")


def test_one_nan_in_a_training_batch_is_found():
    batch = np.zeros((32, 3, 224, 224), np.float32)
    batch[17, 1, 101, 55] = np.nan
    assert cell(batch).endswith("0 to 0, mean 0, 1 NaN")


@pytest.mark.parametrize("shape", [(10**12,), (10**6, 10**6, 3), (10**6, 3, 1000, 1000), (2,) * 40])
def test_a_huge_array_is_only_sampled(shape):
    assert cell(np.broadcast_to(np.float32(7), shape)).endswith("in a sample: 7 to 7, mean 7")


def test_showing_consumes_and_changes_nothing():
    class Lazy:
        shape, dtype = (100, 100, 3), "uint8"

        def __getitem__(self, index):
            read.append(index)

        __iter__ = __array__ = __getitem__

    read, numbers, file, floats = [], (n for n in range(3)), io.BytesIO(b"abc"), PHOTO / 255
    page = row(a=numbers, b=[numbers], c=file, d=Lazy(), e=floats)
    assert page.rows[1][1:5:3] == ["<generator, not read>", "Lazy uint8 (100, 100, 3)"]
    assert (list(numbers), file.read(), read) == ([0, 1, 2], b"abc", [])
    assert np.array_equal(floats, PHOTO / 255)


def test_an_object_that_raises_spoils_only_its_own_cell():
    class Broken:
        def __repr__(self):
            raise RuntimeError

        def __getattribute__(self, name):
            raise RuntimeError

    page = Page(pipe.input("n").map("n", ("a", "rate"), lambda n: (Broken(), Broken())).output("a", "rate", "n")(1))
    assert page.rows[1][1:] == [*["<Broken, which raised RuntimeError when shown>"] * 2, "1"]


def test_a_slow_repr_is_called_once_and_a_slow_table_ends_early(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(cells, "time", clock)

    def sluggish(self):
        clock.now += 0.5
        return "done"

    slow = type("Slow", (), {"__repr__": sluggish})
    assert [text for _, text in column([slow()] * 3).rows[1:]] == ["done", "<Slow>", "<Slow>"]
    assert column([type("Slow", (), {"__repr__": sluggish})() for _ in range(50)]).text.endswith("first 5 of 50 rows")


def test_a_table_stays_small_whatever_it_holds():
    noise = np.random.default_rng(0).integers(0, 256, (4, 200, 200, 4), np.uint8)
    loop = []
    loop += [loop] * 100
    for value in (noise, {n: dict.fromkeys(range(9), noise[0]) for n in range(9)}, loop, ["<" * 10**4] * 100):
        names = [f"c{n}" for n in range(30)]
        wide = pipe.input("n").flat_map("n", names, lambda n, value=value: [[value] * 30] * n).output(names)
        assert len(wide(1000)._repr_html_()) < 2_000_000


def test_users_text_stays_text():
    def refuse(text):
        raise ValueError(text)

    odd = type(MARKUP[:25], (), {"__repr__": lambda self: MARKUP, "_repr_html_": lambda self: MARKUP})
    values = [MARKUP, [MARKUP[:50]], {MARKUP: 1}, odd(), type(MARKUP, (), {})(), MARKUP.encode(), np.array([MARKUP])]
    values += [np.zeros(1, [(MARKUP, int)]), SimpleNamespace(**{MARKUP: 1}), PurePosixPath(MARKUP)]
    p = pipe.input("a").map("a", "b", refuse, name=MARKUP, on_error="skip").output("b")
    failing = pipe.input("a").map("a", "b", refuse).output("b")
    for page in (column(values), Page(p.trace(MARKUP)), Page(failing.trace(MARKUP)), Page(p.profile([MARKUP]))):
        assert not page.tags & {"script", "img"}
        assert MARKUP in page.text
        assert page.html.startswith('<div class="tex2jax_ignore mathjax_ignore"')


def test_a_trace_shows_each_call_and_then_the_output():
    p = pipe.input("text").flat_map("text", "word", str.split).map("word", "n", len).output("n")
    assert Page(p.trace("a bc")).rows == [
        ["step", "takes", "gives"],
        ["input", "", "text = a bc"],
        ["flat_map split", "text = a bc", "word = aword = bc"],
        ["map len\ncall 1 of 2", "word = a", "n = 1"],
        ["map len\ncall 2 of 2", "word = bc", "n = 2"],
        ["output", "n"],
        ["0", "1"],
        ["1", "2"],
    ]


def test_a_long_trace_counts_what_it_leaves_out_and_shows_the_failure():
    p = pipe.input("n").flat_map("n", "i", range).map("i", "x", lambda i: 1 / (500 - i)).output("x")
    page = Page(p.trace(1000))
    assert page.rows[2][2].endswith("498 more rows")
    assert page.rows[6:8] == [
        ["map x\none call of 501", "i = 500", "ZeroDivisionError: division by zero"],
        ["… 497 more calls", "", ""],
    ]
    assert page.text.endswith("The first 3 of 500 rows")


def test_a_trace_plays_samples_that_a_step_got_without_their_rate():
    p = pipe.input("samples", "rate").map("samples", "half", lambda samples: samples[:8000]).output("rate")
    assert [round(len(samples) / rate, 1) for samples, rate in Page(p.trace(TONE, 16000)).sounds] == [1, 1, 0.5]


def test_a_profile_has_the_cells_and_the_advice_of_its_text():
    report = pipe.input("n").map("n", "m", abs).output("m").profile(range(1000))
    page, lines = Page(report), str(report).splitlines()
    assert [" ".join(cells).split() for cells in page.rows] == [line.split() for line in lines[: len(page.rows)]]
    assert page.text.endswith(lines[-1])
