"""Text, collate, augmentations, archives and long recordings, tiny and huge, beside code written by hand."""

from __future__ import annotations

import io
import re
import tarfile
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random

import av
import numpy as np
import soundfile
import soxr
from more_itertools import consume

from benchmarks.harness import race, target
from benchmarks.sounds import RATE, music
from flowline import pipe
from flowline_ops import archive, audio, collate, text


def duel(title, ours, by_hand, repeats=1):
    """Race two calls that give the same result. Nothing may be over twice as slow as the code written by hand."""
    expected = by_hand()

    def repeated(call):
        def run():
            consume(call() for _ in range(repeats - 1))
            return call()

        return run, repeats

    def check(name, result):
        if isinstance(expected, list):
            assert result == expected, f"{title}: {name}"
        else:
            np.testing.assert_equal(result, expected, err_msg=f"{title}: {name}")

    rates = race(title, "calls", {"by hand": repeated(by_hand), "flowline": repeated(ours)}, check, rounds=3)
    target(f"{title}, × by hand", rates["flowline"] / rates["by hand"], at_least=0.5)


def prose(characters, line=70):
    random = Random(0)
    words = ["".join(random.choices("etaoinshrdlué", k=random.randint(1, 9))) for _ in range(20_000)]
    page = " ".join(words)
    page = "\n".join(page[start : start + line] for start in range(0, len(page), line))
    return (page * (characters // len(page) + 1))[:characters]


def read_lines(path):
    with open(path, encoding="utf-8-sig") as file:
        return [line.rstrip("\n") for line in file]


def slices(string, size, overlap):
    return [(string[start : start + size], start) for start in range(0, max(1, len(string) - overlap), size - overlap)]


def between_words(string, size, overlap):
    """Right only for text whose words are short and parted by single spaces."""
    rows, start = [], 0
    while start + size < len(string):
        end = string.rfind(" ", start, start + size) + 1
        rows.append((string[start:end], start))
        start = string.find(" ", end - overlap - 1) + 1
    return [*rows, (string[start:], start)]


def texts(folder):
    lines, path = text.lines(), folder / "text.txt"
    for title, contents, repeats in [
        ("3 lines", prose(200), 1000),
        ("300,000 lines", prose(21_000_000), 1),
        ("one line of 50 MB", prose(50_000_000).replace("\n", " "), 1),
    ]:
        path.write_text(contents, "utf-8")
        duel(f"lines: {title}", lambda: list(lines(path)), partial(read_lines, path), repeats)
    long = " ".join(prose(20_000_000).split())
    for title, strings, size, overlap in [
        ("a text of 20 MB", [long], 1000, 200),
        ("a text of 2 MB in chunks of 40", [long[:2_000_000]], 40, 15),
        ("50,000 texts that fit a chunk", [long[k : k + 100] for k in range(50_000)], 1000, 200),
        ("10,000 texts of 3,000 characters", [long[k : k + 3000] for k in range(10_000)], 1000, 200),
    ]:
        for whole_words, by_hand in (True, between_words), (False, slices):
            chunks = text.chunks(size, overlap, whole_words=whole_words)
            p = pipe.input("text").flat_map("text", ("chunk", "start"), chunks).output("chunk", "start")
            duel(
                f"chunks, {'words' if whole_words else 'exact'}: {title}",
                lambda p=p, strings=strings: list(p.stream(strings)),
                lambda f=by_hand, strings=strings, s=size, o=overlap: [row for t in strings for row in f(t, s, o)],
            )


def pad_by_hand(rows):
    lengths = np.array([len(row) for row in rows])
    first = np.asarray(rows[0])
    batch = np.zeros((len(rows), lengths.max(), *first.shape[1:]), first.dtype)
    for index, row in enumerate(rows):
        batch[index, : len(row)] = row
    return batch, np.arange(batch.shape[1]) < lengths[:, None]


def batches():
    rng, stack, pad = np.random.default_rng(0), collate.stack(), collate.pad(mask=True)
    for title, rows, by_hand, repeats in [
        ("32 images", list(rng.random((32, 3, 224, 224), np.float32)), np.stack, 5),
        ("8 short vectors", list(rng.random((8, 4))), np.stack, 2000),
        ("100,000 short vectors", list(rng.random((100_000, 4))), np.stack, 1),
        ("256 labels", list(range(256)), np.array, 1000),
        ("100,000 floats", rng.random(100_000).tolist(), np.array, 3),
        ("256 lists of 512 tokens", rng.integers(30_000, size=(256, 512)).tolist(), np.array, 3),
    ]:
        duel(f"stack: {title}", partial(stack, rows), partial(by_hand, rows), repeats)
    names = [str(number) for number in range(256)]
    columns = [list(rng.random((256, 64), np.float32)), list(range(256)), names]
    duel(
        "stack: 256 vectors, labels and names",
        partial(stack, *columns),
        lambda: (np.stack(columns[0]), np.array(columns[1]), list(names)),
        100,
    )
    wide = rng.random((2000, 64)).tolist()
    duel("stack: 2,000 columns", partial(stack, *wide), lambda: tuple(map(np.array, wide)), 3)
    records = [{f"key{k}": value for k, value in enumerate(row)} for row in zip(*wide, strict=True)]
    duel(
        "stack: dicts of 2,000 keys",
        partial(stack, records),
        lambda: {key: np.array([row[key] for row in records]) for key in records[0]},
    )

    def ragged(count, longest, *rest):
        return [rng.integers(30_000, size=(length, *rest)) for length in rng.integers(1, longest, count)]

    for title, rows, repeats in [
        ("8 lists of up to 20 tokens", [row.tolist() for row in ragged(8, 20)], 1000),
        ("256 lists of up to 512 tokens", [row.tolist() for row in ragged(256, 512)], 5),
        ("30,000 lists of up to 20 tokens", [row.tolist() for row in ragged(30_000, 20)], 1),
        ("8 arrays of up to 20 tokens", ragged(8, 20), 1000),
        ("256 arrays of up to 512 tokens", ragged(256, 512), 50),
        ("32 arrays of up to 3,000 × 80", ragged(32, 3000, 80), 3),
        ("one long array among 255 short", [*ragged(255, 20), np.arange(100_000)], 1),
    ]:
        duel(f"pad: {title}", partial(pad, rows), partial(pad_by_hand, rows), repeats)


def mixup_by_hand(x, y, rng):
    share, scores = float(rng.beta(1, 1)), np.zeros((len(y), 1000), np.float32)
    scores[np.arange(len(y)), y] = 1
    return tuple(share * each + (1 - share) * np.roll(each, 1, axis=0) for each in (x, scores))


def spec_augment_by_hand(mel, rng):
    masked, mean = mel.copy(), mel.mean()
    for rows, widest in (masked.T, 100), (masked.T, 100), (masked, 27), (masked, 27):
        width = rng.random() * widest
        start = int(rng.random() * (len(rows) - width))
        rows[start : start + int(width)] = mean
    return masked


def mix_noise_by_hand(sound, noise, rng):
    ratio, start = 10 ** (rng.uniform(10, 30) / 10), rng.integers(len(noise) - len(sound) + 1)
    stretch = noise[start : start + len(sound)]
    return sound + stretch * (float(np.square(sound).sum()) / float(np.square(stretch).sum()) / ratio) ** 0.5


def augmentations():
    def seeded(function, *arguments):
        return lambda: function(*arguments, rng=np.random.default_rng(0))

    def race_seeded(title, ours, by_hand, arguments, repeats):
        duel(title, seeded(ours, *arguments), seeded(by_hand, *arguments), repeats)

    rng = np.random.default_rng(0)
    batch = rng.random((32, 3, 224, 224), np.float32), np.arange(32)
    race_seeded("mixup: 32 images", collate.mixup(num_classes=1000), mixup_by_hand, batch, 5)
    noise = rng.standard_normal(16000 * 60, np.float32)
    for seconds, repeats in (1, 1000), (30, 100):
        sound = rng.standard_normal(16000 * seconds, np.float32)
        mel = audio.log_mel()(sound, 16000)
        race_seeded(f"spec_augment: {seconds} s", audio.spec_augment(), spec_augment_by_hand, [mel], repeats)
        race_seeded(f"mix_noise: {seconds} s", audio.mix_noise(), mix_noise_by_hand, [sound, noise], repeats)


def read_tar(path):
    with tarfile.open(path) as shard:
        return [(m.name, shard.extractfile(m).read()) for m in shard if m.isfile() or m.islnk()]


def read_zip(path):
    with zipfile.ZipFile(path) as shard:
        return [(m.filename, shard.read(m)) for m in shard.infolist()]


def write_shard(path, files, linked=False):
    """With `linked`, each file of a tar is followed by a hard link to it."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as shard:
            for name, data in files:
                shard.writestr(name, data)
        return
    with tarfile.open(path, "w:gz", compresslevel=1) if path.suffix == ".gz" else tarfile.open(path, "w") as shard:
        for name, data in files:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            shard.addfile(header, io.BytesIO(data))
            if linked:
                link = tarfile.TarInfo(f"copies/{name}")
                link.type, link.linkname = tarfile.LNKTYPE, name
                shard.addfile(link)


def shards(folder):
    data, members = Random(0).randbytes(100_000), archive.members()
    for title, count, size, repeats in [
        ("3 files", 3, 1000, 100),
        ("10,000 files of 100 bytes", 10_000, 100, 1),
        ("300 files of 100 KB", 300, 100_000, 1),
    ]:
        files = [(f"class/{number:08}.jpg", data[:size]) for number in range(count)]
        for suffix, by_hand in ("tar", read_tar), ("tar.gz", read_tar), ("zip", read_zip):
            write_shard(path := folder / f"shard.{suffix}", files)
            duel(f"{suffix}: {title}", lambda path=path: list(members(path)), partial(by_hand, path), repeats)
    files = [(f"{number}.jpg", data[:20_000]) for number in range(300)]
    write_shard(path := folder / "linked.tar.gz", files, linked=True)
    duel("tar.gz: 300 files, each with a hard link", lambda: list(members(path)), partial(read_tar, path))


def loop_packets(short, long, times):
    """Make a long file out of a short one's packets, without encoding anything."""
    with av.open(short) as source, av.open(long, "w") as film:
        stream = film.add_stream_from_template(source.streams[0])
        packets = [packet for packet in source.demux() if packet.size and packet.duration > 0]
        decoded = packets[0].dts
        for _ in range(times):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.duration = decoded + packet.pts - packet.dts, decoded, packet.duration
                decoded += packet.duration
                copy.time_base, copy.is_keyframe, copy.stream = packet.time_base, packet.is_keyframe, stream
                film.mux(copy)


def whole_by_hand(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return [soxr.resample(samples, rate, 16000)]


def windows_by_hand(path):
    """Each window is resampled by itself, so its ends click."""
    blocks = soundfile.blocks(path, 30 * RATE, overlap=5 * RATE, dtype="float32")
    return (soxr.resample(block, RATE, 16000) for block in blocks)


def whole(path):
    return [audio.decode(16000)(path)[0]]


def windows(path):
    chunks = audio.chunks(30, overlap=5, sample_rate=16000)
    return pipe.input("path").flat_map("path", ("samples", "rate", "ms"), chunks).output("samples").stream([path])


def measure(read, path):
    """In a fresh process: the seconds, the peak of memory in MB, and a few samples from the middle of each array."""
    start = time.perf_counter()
    probes = [samples[16000:-16000:9973].copy() for samples in read(path)]
    seconds = time.perf_counter() - start
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(peak[1]) / 1000, np.concatenate(probes)


def recordings(folder):
    sound = music(20)[:, 0]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for suffix in "wav", "flac", "mp3", "ogg":
            short, path = audio.save()(sound, RATE, folder / f"short.{suffix}"), str(folder / f"hour.{suffix}")
            if suffix in ("wav", "flac"):
                with soundfile.SoundFile(path, "w", RATE, 1) as file:
                    consume(map(file.write, [np.int16(sound * 32767)] * 180))
            else:
                loop_packets(short, path, 180)
            for way, ours, by_hand in ("whole", whole, whole_by_hand), ("in windows", windows, windows_by_hand):
                title = f"an hour of 44.1 kHz mono {suffix.upper()} to 16 kHz, {way}"
                seconds, peak, probes = fresh.submit(measure, ours, path).result()
                their_seconds, their_peak, expected = fresh.submit(measure, by_hand, path).result()
                np.testing.assert_allclose(probes, expected, atol=1e-4, err_msg=title)
                print(f"\n{title}\n  by hand  {their_seconds:5.2f} s {their_peak:6.0f} MB")
                print(f"  flowline {seconds:5.2f} s {peak:6.0f} MB")
                target(f"{title}, × by hand", their_seconds / seconds, at_least=0.5)
                target(f"{title}, memory × by hand", peak / their_peak, at_most=2)
            _, short_peak, _ = fresh.submit(measure, windows, short).result()
            target(f"{title}, MB more than for 20 s", peak - short_peak, at_most=64)
            Path(path).unlink()


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        texts(folder)
        batches()
        augmentations()
        shards(folder)
        recordings(folder)
