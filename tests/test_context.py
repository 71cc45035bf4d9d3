"""What neighbouring planes gain, that they do no harm, and that the error bars stay honest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scans import scan

from structnoise_infer import Settings, UsageError, denoise, load_model
from structnoise_infer.neighbours.noise import Noise
from structnoise_infer.neighbours.samples import draw_weights
from structnoise_infer.synthetic import scmos_noise, tissue

PLANES, SIDE = 7, 64
MIDDLE = PLANES // 2
TIME = np.arange(PLANES)[:, None, None]


@pytest.fixture(scope="module")
def general():
    return load_model("general", device="cpu", threads=1)


def pictures(count, width=SIDE):
    return np.array([tissue(np.random.default_rng(n), (SIDE, width)) for n in range(count)]) + 3


def still():
    return pictures(1).repeat(PLANES, 0)


def grain(shape=(PLANES, SIDE, SIDE), seed=9):
    return 0.7 * np.random.default_rng(seed).standard_normal(shape)


def both(model, noisy, axes="TYX"):
    """Plane by plane, and with the default context."""
    return [
        denoise(noisy, model=model, axes=axes, settings=Settings(fast=True, context=n), allow_mismatch=True)
        for n in (0, None)
    ]


def errors(result, truth):
    return np.square(result.mean - truth).mean((-2, -1))


def test_every_plane_of_a_drifting_specimen_gains_and_its_variance_falls_as_much(general):
    picture = np.fft.rfft2(pictures(1))
    truth = np.fft.irfft2(picture * np.exp(2j * np.pi * 0.2 * TIME * np.fft.rfftfreq(SIDE)))
    alone, merged = both(general, truth + grain() + 0.5 * grain((PLANES, SIDE, 1)))
    assert (alone.context_axes, merged.context_axes) == ((None,), ("T",))
    shares = errors(merged, truth) / errors(alone, truth)
    assert shares.max() < 0.75 and shares.mean() < 0.6
    assert 0.7 < merged.variance.mean() / alone.variance.mean() / shares.mean() < 1.4


@pytest.mark.parametrize(
    "case", ["cut", "one strange plane", "bleaching", "flash", "a dropped frame", "fixed pattern"]
)
def test_no_plane_is_worse_than_alone(general, case):
    truth, noise = still(), grain()
    if case == "cut":
        truth[MIDDLE:] = pictures(2)[1]
    elif case == "one strange plane":
        truth[MIDDLE] = pictures(2)[1]
    elif case == "bleaching":
        truth = truth * 0.93**TIME
    elif case == "flash":
        truth[MIDDLE] *= 1.15
    elif case == "a dropped frame":
        noise[MIDDLE] = noise[MIDDLE - 1]
    else:
        noise += 0.7 * grain((SIDE, SIDE), 1)
    alone, merged = both(general, truth + noise)
    assert merged.context_axes == ("T",)
    assert (errors(merged, truth) < 1.03 * errors(alone, truth)).all()


@pytest.mark.parametrize("case", ["unrelated", "fast motion", "copies", "noise that repeats"])
def test_the_file_shows_that_its_neighbours_do_not_help(general, case):
    truth, noise = still(), grain()
    if case == "unrelated":
        truth = pictures(PLANES)
    elif case == "fast motion":
        truth = np.array([pictures(1, 2 * SIDE)[0, :, 8 * n : 8 * n + SIDE] for n in range(PLANES)])
    else:
        noise = noise[0] + (case != "copies") * 0.33 * noise
    alone, merged = both(general, truth + noise)
    assert merged.context_axes == (None,)
    assert_array_equal(merged.mean, alone.mean)


def test_neighbours_are_used_where_structure_changes_steadily_as_through_a_volume(general):
    first, second = pictures(2) - 3
    truth = np.cos(0.5 * TIME) * first + np.sin(0.5 * TIME) * second
    alone, merged = both(general, truth + 0.5 * grain(), "ZYX")
    assert merged.context_axes == ("Z",)
    assert errors(merged, truth).mean() < 0.9 * errors(alone, truth).mean()


@pytest.mark.parametrize(("radius", "height", "least"), [(100, 0.12, 0.9), (10, 0.5, 0.7)])
def test_a_change_that_only_the_sum_of_a_region_shows_is_kept(general, radius, height, least):
    inside, truth = np.hypot(*np.mgrid[:SIDE, :SIDE] - SIDE / 2) < radius, still()
    truth[MIDDLE] += height * inside
    traces = (one.mean[:, inside].mean(1) for one in both(general, truth + grain()))
    alone, merged = (trace[MIDDLE] - np.delete(trace, MIDDLE).mean() for trace in traces)
    assert least < merged / alone < 1.1


def test_a_spot_that_lights_for_one_plane_is_neither_dimmed_nor_shown_early(general):
    y, x = np.mgrid[:SIDE, :SIDE] % 16 - 8
    spots, truth = 4 * np.exp(-(y**2 + x**2) / (2 * 1.5**2)), still()
    truth[MIDDLE] += spots
    alone, merged = (
        ((one.mean - one.mean[[0, -1]].mean(0)) * spots).sum((1, 2)) / np.square(spots).sum()
        for one in both(general, truth + grain())
    )
    assert merged[MIDDLE] > max(0.75, alone[MIDDLE] - 0.05)
    assert np.abs(np.delete(merged, MIDDLE)).max() < 0.07


@pytest.mark.parametrize("axis", ["T", "Z"])
def test_the_axis_whose_neighbours_are_more_alike_is_taken_for_each_channel(model, axis):
    alike = (pictures(3) - 3)[None].repeat(3, 0)
    truth = np.stack(
        [alike if axis == "T" else alike.swapaxes(0, 1), pictures(9).reshape(alike.shape) - 3], 1
    )
    noisy = truth + scmos_noise(np.random.default_rng(0), truth.shape)
    alone, merged = (
        denoise(noisy, model=model, axes="TCZYX", settings=Settings(fast=True, context=n)) for n in (0, 2)
    )
    assert merged.context_axes == (axis, None)
    assert (merged.mean - truth)[:, 0].var() < 0.85 * (alone.mean - truth)[:, 0].var()
    assert_allclose(merged.mean[:, 1], alone.mean[:, 1], atol=1e-5)


def test_a_model_of_format_1_uses_no_neighbours_unasked(model):
    alone, unasked = both(model, scan((4, 32, 32)))
    assert_array_equal(unasked.mean, alone.mean)


def test_pixels_that_are_not_denoised_stay_as_they_are_and_spoil_no_neighbour(general):
    noisy = still() + grain()
    noisy[:, :, :12], noisy[MIDDLE, 20, 30], noisy[1, 39:43, 39:43] = 0, np.nan, 1e9
    alone, merged = both(general, noisy)
    counts = [(one.missing_pixels, one.outlying_pixels, one.copied_pixels) for one in (alone, merged)]
    assert counts == [(1, 16, PLANES * SIDE * 12)] * 2 and merged.context_axes == ("T",)
    kept = (noisy == 0) | ~(noisy < 1e9)
    assert_array_equal(merged.mean[kept], alone.mean[kept])
    assert_array_equal(merged.variance[kept], alone.variance[kept])
    assert np.abs(merged.mean - still())[~kept].max() < 3


def test_units_do_not_matter(general):
    noisy = still()[:3] + grain()[:3]
    plain, tiny = (
        denoise(noisy * unit, model=general, settings=Settings(samples=2, save_samples=1))
        for unit in (1, 2**-40)
    )
    assert tiny.context_axes == ("Z",)
    assert_allclose(tiny.mean * 2.0**40, plain.mean, atol=1e-3)
    assert_allclose(tiny.variance * 2.0**80, plain.variance, rtol=1e-2)


def test_samples_are_correlated_between_planes_as_the_errors_are(general):
    truth, settings = pictures(1), Settings(samples=15, save_samples=15)
    found = denoise(truth + grain((12, SIDE, SIDE)), model=general, settings=settings)
    deviations, error = found.samples - found.mean, found.mean - truth
    assert 0.85 < np.square(deviations).mean() / found.variance.mean() < 1.15
    # Independent samples would give the mean over time a sixth of its error.
    for reduce in (lambda one: one.mean(-3), lambda one: np.diff(one, axis=-3)):
        drawn, true = (np.square(reduce(one)).mean() / np.square(one).mean() for one in (deviations, error))
        assert 0.6 < drawn / true < 2
    levels = deviations.mean((2, 3)) - deviations.mean((1, 2, 3))[:, None]
    assert 0.7 < levels.std() / (0.7 / SIDE) < 2


def test_the_weights_of_each_share_last_for_its_width():
    first, *later = (draw_weights((0,), plane, 100) for plane in (5, 6, 8, 14))
    expected = [[0, 2 / 3, 8 / 9, 1], [0, 0, 6 / 9, 1], [0, 0, 0, 1]]
    assert_allclose([(first * one).mean((1, 2)) for one in later], expected, atol=0.05)


def test_whitening_takes_out_stripes_and_hum_and_leaves_grain():
    white = grain((8, 96, 96)).astype(np.float32)
    noise = (
        white
        + 2 * grain((8, 1, 96), 1)
        + 3 * np.sin(0.7 * np.arange(96)[:, None] + np.arange(8)[:, None, None])
    )
    left = Noise.of(noise.astype(np.float32)).whitened(noise) - white
    assert Noise.of(white).wide_sd == 0 and Noise.of(white).grain_sd == pytest.approx(0.7, rel=0.05)
    assert Noise.of(white + 2 * grain((8, 1, 96), 1)).wide_sd == pytest.approx(1.4 / 8, rel=0.3)
    assert left[:, 24:-24, 24:-24].var() < 0.3 * white.var()


@pytest.mark.parametrize("options", [{"context": -1}, {"context": 7}, {"context": 1, "keep_grain": True}])
def test_wrong_settings_are_refused(options):
    with pytest.raises(UsageError, match="context"):
        Settings(**options)
