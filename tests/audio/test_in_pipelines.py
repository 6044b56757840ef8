import numpy as np
import pytest

from flowline import SchemaError, pipe
from flowline_ops import audio

decoded = pipe.input("path").map("path", ("samples", "rate"), audio.decode(8000))


@pytest.fixture
def paths(tmp_path, noise):
    return [audio.save()(noise(16000) / k, 16000, tmp_path / f"{k}.flac") for k in range(1, 9)]


def test_a_pipeline_gives_what_the_plain_calls_do(paths):
    p = decoded.map(("samples", "rate"), "mel", audio.log_mel()).output("mel")
    np.testing.assert_array_equal(list(p.stream(paths)), [audio.log_mel()(*audio.decode(8000)(path)) for path in paths])


def test_features_of_a_path_are_refused_when_the_pipeline_is_built():
    with pytest.raises(SchemaError):
        pipe.input(path=str).map("path", "level", audio.rms()).output("level")


def test_a_damaged_file_can_be_skipped_whole_and_is_listed(paths):
    with open(paths[2], "r+b") as file:
        file.truncate(20000)
    chunks = pipe.input("path").flat_map("path", ("samples", "rate", "ms"), audio.chunks(0.5), on_error="skip")
    rows = chunks.output("path", "ms").stream(paths)
    assert list(rows) == [(path, ms) for path in paths if path != paths[2] for ms in (0, 500)]
    assert ["3.flac" in str(failure.exception) for failure in rows.failures] == [True]


def test_random_operators_follow_the_seed_and_differ_between_rows(paths):
    cropped = decoded.map(("samples", "rate"), "samples", audio.random_crop(0.1))
    p = cropped.map("samples", "samples", audio.add_noise()).output("samples")
    first, again, other = ([row.tobytes() for row in p.stream(paths[:1] * 6, seed=seed)] for seed in (1, 1, 2))
    assert first == again
    assert len(set(first + other)) == 12
