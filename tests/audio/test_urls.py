"""Sound and video are read from and saved to URLs and compressed files as they are from plain ones."""

import errno
import gzip
import io
import os
from pathlib import Path

import av
import fsspec
import numpy as np
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from flowline import pipe
from flowline.io import Files
from flowline_ops import audio, video


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    yield (url := f"memory://{tmp_path.name}")
    fsspec.filesystem("memory").rm(url, recursive=True)


class Ranged(AbstractFileSystem):
    """Serves one file in ranges, counts the bytes, and fails rather than serve more than `budget`."""

    protocol, cachable = "ranged", False
    contents, served, budget, refusals = b"", 0, 0, 0

    def info(self, path, **options):
        return {"name": path, "type": "file", "size": len(Ranged.contents)}

    def _open(self, path, mode="rb", **options):
        return RangedFile(self, path, mode, **options)


class RangedFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        if Ranged.served + end - start > Ranged.budget:
            Ranged.refusals += 1
            raise ConnectionError("The server is busy")
        Ranged.served += len(data := Ranged.contents[start:end])
        return data


@pytest.fixture
def serve():
    def put(contents, budget=2**62):
        Ranged.contents, Ranged.served, Ranged.budget, Ranged.refusals = contents, 0, budget, 0
        return "ranged://file"

    fsspec.register_implementation("ranged", Ranged, clobber=True)
    return put


@pytest.mark.parametrize("name", ["a.wav", "a.FLAC", "a.ogg", "a.mp3", "a.wav.gz", "a.flac.zst"])
def test_sound_saved_at_a_url_is_listed_and_reads_as_a_local_file_does(folder, tone, name):
    assert audio.save()(tone(0.2), 48000, f"{folder}/{name}") == f"{folder}/{name}"
    assert os.listdir() == []
    decode = pipe.input("path").map("path", ("samples", "rate"), audio.decode()).output("samples")
    [samples] = decode.stream(Files(folder))
    np.testing.assert_array_equal(samples, audio.decode()(audio.save()(tone(0.2), 48000, name))[0])
    np.testing.assert_allclose(samples[500:-500], tone(0.2)[500:-500], atol=0.1)


def test_a_compressed_name_gets_compressed_sound(tone):
    with gzip.open(audio.save()(tone(0.1), 48000, "a.wav.gz")) as file:
        assert file.read(4) == b"RIFF"


def test_a_file_url_is_a_local_file(tmp_path, noise):
    url = audio.save("PCM_24")(noise(200_000), 8000, (tmp_path / "a.wav").as_uri())
    assert os.listdir() == ["a.wav"]
    np.testing.assert_allclose(audio.decode()(url)[0], noise(200_000), atol=1e-6)


def test_video_is_read_from_a_url(folder):
    fsspec.filesystem("memory").pipe(url := f"{folder}/a.mp4.gz", gzip.compress(film := video.sample_film(2)))
    for read in video.frames(fps=2), video.clips(3), video.audio_chunks(1):
        np.testing.assert_equal(list(read(url)), list(read(film)))


@pytest.mark.parametrize(("format", "subtype"), [("WAV", "PCM_16"), ("WAV", "PCM_24"), ("FLAC", None), ("OGG", None)])
def test_a_remote_file_is_fetched_about_once_and_a_failure_is_not_called_damage(serve, encoded, noise, format, subtype):
    contents = encoded(noise(700_000, 2), format=format, subtype=subtype)
    for read in audio.chunks(5), video.audio_chunks(5):
        np.testing.assert_equal(list(read(serve(contents))), list(read(contents)))
        assert len(contents) <= Ranged.served < 1.3 * len(contents)
        with pytest.raises(OSError, match="The server is busy"):
            list(read(serve(contents, budget=len(contents) // 2)))


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe+empty_moov", "frag_keyframe"])
def test_a_remote_film_is_fetched_about_once_and_a_failing_server_is_asked_once(serve, capfd, flags):
    with av.open("noise.mov", "w", options={"movflags": flags}) as film:
        stream = film.add_stream("png", 1, {"compression_level": "0"}, width=512, height=512, pix_fmt="rgb24")
        for pixels in np.random.default_rng(0).integers(256, size=(24, 512, 512, 3), dtype=np.uint8):
            film.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        film.mux(stream.encode())
    contents, frames = Path("noise.mov").read_bytes(), video.frames(resize=8)
    np.testing.assert_equal(list(frames(serve(contents))), list(frames(contents)))
    assert len(contents) <= Ranged.served < 1.5 * len(contents)
    with pytest.raises(OSError, match="The server is busy"):
        list(frames(serve(contents, budget=len(contents) * 3 // 4)))
    assert (Ranged.refusals, capfd.readouterr().err) == (1, "")


def test_a_file_object_that_fails_does_not_pass_for_a_shorter_sound(encoded, noise):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > 30000:
                raise OSError(errno.EIO, "The disk is gone")
            return super().read(size)

    contents = encoded(noise(50000), format="FLAC")
    with pytest.raises(OSError, match="The disk is gone"):
        audio.decode()(Failing(contents[:22] + bytes(4) + contents[26:]))
