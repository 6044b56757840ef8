"""The examples that do a whole job: photos to Parquet, long speech to text, and documents to SQLite."""

import csv
import os
import random
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from flowline import run
from flowline_ops import audio

EXAMPLES = Path(__file__).parents[1] / "examples"


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.heavy
def test_every_photo_is_embedded_or_rejected_and_its_copy_is_its_nearest_neighbour(samples, tmp_path):
    folder = tmp_path.resolve() / "photos"
    (folder / "trip [2023]" / "day 1").mkdir(parents=True)
    cat, elephant = samples / "photos-skimage/chelsea.png", samples / "photos-mdn/elephant-660-480.jpg"
    good = {
        "cat.png": cat,
        "trip [2023]/day 1/no extension": elephant,
        "upright.JPG": samples / "exif-orientation/Portrait_1.jpg",
        "trip [2023]/turned.jpeg": samples / "exif-orientation/Portrait_6.jpg",
    }
    bad = {
        "cut.jpg": elephant.read_bytes()[:9000],
        "trip [2023]/cut.png": cat.read_bytes()[:9000],
        "empty.jpg": b"",
        "page.jpg": b"<html>Not found</html>",
        "notes.txt": b"Day 1",
    }
    for name, data in (bad | {name: path.read_bytes() for name, path in good.items()}).items():
        (folder / name).write_bytes(data)
    Image.open(cat).resize((300, 200)).save(folder / "kätzchen, 猫.webp")
    Image.open(elephant).convert("CMYK").save(folder / "print.tiff")
    with suppress(OSError, UnicodeError):  # not every file system allows a name that is not UTF-8
        (folder / os.fsdecode(b"caf\xe9.jpg")).touch()
        bad[r"caf\xe9.jpg"] = b""

    python(EXAMPLES / "embed_photos.py", "photos", "vectors.parquet", "rejected.csv", cwd=tmp_path)

    table, rejected = pd.read_parquet(tmp_path / "vectors.parquet"), pd.read_csv(tmp_path / "rejected.csv")
    assert sorted(rejected.path) == sorted(str(folder / name) for name in bad)
    assert "the file is empty" in rejected.set_index("path").reason[str(folder / "empty.jpg")]
    vectors, names = np.stack(table.vector), [Path(path).name for path in table.path]
    assert (vectors.shape, vectors.dtype) == ((6, 384), np.float32)
    nearest = (vectors @ vectors.T - 2 * np.eye(6)).argmax(1)
    assert {frozenset((name, names[other])) for name, other in zip(names, nearest, strict=True)} == {
        frozenset(("cat.png", "kätzchen, 猫.webp")),
        frozenset(("no extension", "print.tiff")),
        frozenset(("upright.JPG", "turned.jpeg")),
    }


def test_joining_windows_keeps_each_word_once_though_they_time_it_differently_and_mishear_their_edges():
    example = runpy.run_path(EXAMPLES / "transcribe.py")
    rng, spoken, now = random.Random(0), [], 0
    while now < 600_000:
        length = rng.choice([20, 60, 200, 600])
        spoken.append((rng.choice(["no", "no", "a", "yes"]), now, now + length))
        now += length + rng.choices([60, 100, 300, 9000], [40, 40, 19, 1])[0]

    def hear(start):
        for text, first, last in spoken:
            if start <= first and last <= start + 8000:
                at_an_edge = (start > 0 and first < start + 300) or (start + 8000 < now and last > start + 7700)
                shift = rng.choice([-20, 0, 20]) if first else 0
                yield example["Word"]("?" if at_an_edge else text, first + shift, last + shift)

    starts = range(0, now - 4000, 4000)
    joined = example["join"](starts, [list(hear(start)) for start in starts], overlap=4)
    assert joined.split() == [text for text, _, _ in spoken]


@pytest.mark.heavy
def test_speech_in_overlapping_windows_has_the_words_of_the_same_speech_heard_whole(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(EXAMPLES / "transcribe.py")
    clips = [samples / "audio-ogg-speech" / name for name in ("198-209-0000.ogg", "3436-172162-0000.ogg")]
    sound = np.concatenate([audio.decode(sample_rate=16000)(clip)[0] for clip in clips])
    speech, blip = tmp_path / "speech.flac", tmp_path / "blip.wav"
    audio.save()(sound, 16000, speech)
    audio.save()(sound[:100], 16000, blip)

    whole = example["transcriber"](seconds=60)(speech).get()[1].split()
    (_, text), nothing = example["transcriber"](seconds=8, overlap=3).stream([speech, blip])

    assert nothing == (blip, "")
    assert "WILL THERE BE ANY HARM" in text
    assert text.endswith("INTO THE WOODS AND FIELDS BESIDE WESTMINSTER")
    # With less context the model may spell a word otherwise, but no word may come or go.
    matcher = SequenceMatcher(None, whole, text.split(), autojunk=False)
    assert {kind for kind, *_ in matcher.get_opcodes()} <= {"equal", "replace"}
    assert len(text.split()) == len(whole)
    assert matcher.ratio() > 0.9


@pytest.mark.heavy
def test_documents_are_embedded_again_only_when_the_csv_or_the_size_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = EXAMPLES / "embed_documents.py"
    example = runpy.run_path(script)
    documents = {
        "007": 'Knead the dough; let it rise.\r\nBake the "crème" loaf in a hot oven until it is brown. ' * 3,
        "008": "",
        "009": "The telescope found a faint galaxy behind the cluster of stars.",
    }

    def export():
        """As a spreadsheet does: with a byte-order mark, semicolons, a title and an empty row."""
        with open("docs.csv", "w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows([["Export"], [], ["ID", "Text"], *documents.items(), ["", ""]])

    def stored(size):
        with closing(sqlite3.connect("chunks.db")) as db:
            rows = db.execute("SELECT id, start, chunk, vector FROM chunks").fetchall()
        assert all(len(chunk) <= size and documents[key].startswith(chunk, start) for key, start, chunk, _ in rows)
        covered = {(key, start + at) for key, start, chunk, _ in rows for at in range(len(chunk))}
        assert covered == {(key, at) for key, text in documents.items() for at in range(len(text))}
        return [row[0] for row in rows], np.stack([np.frombuffer(row[3], "float32") for row in rows])

    def status(size):
        return run(example["job"]("docs.csv", "chunks.db", size)).status["embed"]

    export()
    assert "no record" in python(script, "docs.csv", "chunks.db", cwd=tmp_path)
    assert "skipped" in python(script, "docs.csv", "chunks.db", cwd=tmp_path)
    assert stored(500)[0] == ["007", "009"]

    status(500)  # so that the last run was of this module, not of the script
    assert [status(500), status(100), status(100)] == ["skipped", "ran", "skipped"]
    documents["010"] = "Astronomers observe distant suns."
    export()
    assert [status(100), status(100)] == ["ran", "skipped"]
    keys, vectors = stored(100)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert keys[(vectors[:-1] @ vectors[-1]).argmax()] == "009"
