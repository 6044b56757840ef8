"""Random changes of sound and of features do what torchaudio's do, and draw only from `rng`."""

from functools import partial

import numpy as np
import pytest

from flowline import pipe
from flowline_ops import audio

SOUND = np.random.default_rng(1).uniform(-0.5, 0.5, 4000).astype(np.float32)
CALLS = [
    (audio.add_noise, (SOUND,)),
    (audio.mix_noise, (SOUND, SOUND[::-1])),
    (partial(audio.change_speed, (0.9, 1.1)), (SOUND,)),
    (partial(audio.random_crop, 1), (SOUND, 1000)),
    (audio.spec_augment, (SOUND.reshape(40, 100),)),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def decibels(sound, mixed):
    return 10 * np.log10(np.sum(sound**2, axis=0) / np.sum((mixed - sound) ** 2, axis=0))


@pytest.mark.parametrize(("make", "columns"), CALLS)
def test_p_is_the_share_of_rows_that_change(rng, make, columns):
    untouched = make(p=0)(*columns)
    assert np.array_equal(untouched, columns[0][: len(untouched)]) and not np.shares_memory(untouched, SOUND)
    changed = [not np.array_equal(make(p=0.3)(*columns, rng=rng), untouched) for _ in range(400)]
    assert np.mean(changed) == pytest.approx(0.3, abs=0.07)
    with pytest.raises(ValueError, match="p must"):
        make(p=1.5)


@pytest.mark.parametrize(("make", "columns"), CALLS)
def test_the_seed_of_a_run_fixes_every_draw(make, columns):
    names = ("a", "b")[: len(columns)]
    p = pipe.input(*names).map(names, "out", make()).output("out")
    rows = [columns if len(columns) > 1 else columns[0]] * 12
    first, again, other = ([row.tobytes() for row in p.stream(rows, seed=seed)] for seed in (1, 1, 2))
    assert first == again != other


def test_a_certain_operator_spends_no_draw_on_p():
    start = np.random.default_rng(3).integers(3001)
    assert np.array_equal(audio.random_crop(1)(SOUND, 1000, rng=np.random.default_rng(3)), SOUND[start : start + 1000])


@pytest.mark.parametrize("operator", [audio.add_noise(), audio.change_speed(), audio.spectrogram(), audio.rms()])
@pytest.mark.parametrize("other", [SOUND, SOUND[:1], [0.1, 0.2], "noise.wav"], ids=["clip", "sample", "list", "path"])
def test_a_second_column_that_is_no_rate_is_never_ignored(operator, other):
    with pytest.raises(TypeError, match="their rate, a number"):
        operator(SOUND, other)


@pytest.mark.parametrize("noise_shape", [(300,), (4000,), (9000, 1), (700, 2)])
def test_mix_noise_meets_its_ratio_in_each_channel(rng, noise, noise_shape):
    sound = np.stack([SOUND, SOUND / 10], axis=1)
    mixed = audio.mix_noise(6)(sound, noise(*noise_shape), rng=rng)
    assert mixed.dtype == np.float32
    np.testing.assert_allclose(decibels(sound, mixed), 6, atol=0.01)


def test_mix_noise_draws_its_ratio_from_a_range(rng, noise):
    ratios = [decibels(SOUND, audio.mix_noise((5, 15))(SOUND, noise(99), rng=rng)) for _ in range(60)]
    assert 5 <= min(ratios) < 6 and 14 < max(ratios) <= 15


@pytest.mark.parametrize(
    ("clip", "stretches"),
    [([1, 2, 3], {(1, 2, 3)}), ([1, 2, 3, 4], {(1, 2, 3), (2, 3, 4)}), ([1, 2], {(1, 2, 1), (2, 1, 2)})],
)
def test_mix_noise_takes_any_stretch_of_a_long_clip_and_repeats_a_short_one(rng, clip, stretches):
    added = [audio.mix_noise(0)(np.ones(3), np.array(clip, float), rng=rng) - 1 for _ in range(30)]
    expected = {tuple(np.round(np.divide(each, each[0]), 3)) for each in stretches}
    assert {tuple(np.round(each.astype(float) / each[0], 3)) for each in added} == expected


def test_silent_noise_or_silent_sound_is_left_as_it_is():
    assert np.array_equal(audio.mix_noise()(SOUND, np.zeros(10)), SOUND)
    assert not audio.mix_noise()(np.zeros(10), SOUND).any()
    assert audio.mix_noise()(np.zeros(0), SOUND).shape == (0,)


@pytest.mark.parametrize(
    ("clip", "message"),
    [(16000, "no rate"), (np.zeros(0), "no samples"), (np.ones((9, 2)), "mono=True"), (np.full(9, np.nan), "NaN")],
)
def test_noise_that_cannot_be_mixed_is_refused(clip, message):
    with pytest.raises((TypeError, ValueError), match=message):
        audio.mix_noise()(SOUND, clip)


@pytest.mark.parametrize(("factor", "frames"), [(0.9, 10000), (1, 9000), (1.1, 8182), (2, 4500)])
def test_change_speed_divides_the_length_and_multiplies_the_pitch(tone, factor, frames):
    changed = audio.change_speed(factor)(np.stack([tone(1, 9000)] * 2, axis=1))
    assert changed.shape == (frames, 2)
    np.testing.assert_allclose(changed[400:4000, 1], tone(1, 9000, 440 * factor)[400:4000], atol=1e-3)


def test_change_speed_chooses_evenly_among_its_factors(rng):
    lengths, counts = np.unique(
        [len(audio.change_speed()(SOUND[:99], rng=rng)) for _ in range(300)], return_counts=True
    )
    assert lengths.tolist() == [90, 99, 110] and counts.min() > 75


@pytest.mark.parametrize("factors", [(), 0, (1, 50), float("nan"), "fast", None])
def test_a_speed_that_makes_no_sense_is_refused(factors):
    with pytest.raises(ValueError, match="factors must"):
        audio.change_speed(factors)


@pytest.mark.parametrize(
    ("operator", "axis", "widths"),
    [
        (audio.spec_augment(1, 6, 0, zero_masking=True), 0, range(6)),
        (audio.spec_augment(1, 100, 0, zero_masking=True, max_share=0.1), 0, range(3)),
        (audio.spec_augment(0, 0, 1, 27, zero_masking=True, max_share=0.1), 1, range(2)),
        (audio.spec_augment(0, 0, 1, 4, zero_masking=True), 1, range(4)),
    ],
)
def test_a_mask_is_one_run_of_any_width_below_its_limit(rng, operator, axis, widths):
    runs = [np.flatnonzero((operator(np.ones((20, 30)), rng=rng) == 0).all(axis=axis)) for _ in range(600)]
    assert all(np.all(np.diff(run) == 1) for run in runs)
    np.testing.assert_allclose(
        np.bincount([len(run) for run in runs]) / 600, [1 / len(widths)] * len(widths), atol=0.06
    )
    assert len(np.unique(np.concatenate(runs))) >= (30, 20)[axis] - 1


def test_hidden_values_become_the_mean_and_the_features_are_left_alone(rng):
    features = audio.log_mel()(np.tile(SOUND, 20), 16000)
    features.flags.writeable = False
    masked = audio.spec_augment()(features, rng=rng)
    assert masked.dtype == np.float32
    assert np.unique(masked[masked != features]) == pytest.approx([features.mean()])


@pytest.mark.parametrize("iid_masks", [True, False])
def test_rows_of_a_batch_share_their_masks_only_if_asked(rng, iid_masks):
    masked = audio.spec_augment(iid_masks=iid_masks, zero_masking=True)(np.ones((2, 3, 80, 300)), rng=rng)
    assert len(np.unique(masked.reshape(6, -1), axis=0)) == (6 if iid_masks else 1)


def test_spec_augment_refuses_samples():
    with pytest.raises(TypeError, match="log_mel"):
        audio.spec_augment()(SOUND)
