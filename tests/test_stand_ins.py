"""Noise from repeats and from the images' own lines: what is found, and what is refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import planes
from scipy.ndimage import gaussian_filter, shift
from scipy.signal import lfilter

from structnoise_infer.errors import InputError, MismatchError
from structnoise_infer.stats.derived import Derived, pieces
from structnoise_infer.stats.lines import noise_from_lines
from structnoise_infer.stats.repeats import noise_from_repeats
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_train.detector import survey, survey_images, survey_lines, survey_repeats
from structnoise_train.detector.gain import find_photons
from structnoise_train.detector.residuals import noise_from_residuals
from structnoise_train.detector.tiles import squares

SHAPE = (16, 128, 128)
CELLS = np.stack([tissue(np.random.default_rng(seed), SHAPE[1:]) for seed in range(SHAPE[0])])
LIGHT = np.maximum(CELLS - np.quantile(CELLS, 0.2), 0)
ROWS, COLUMNS = np.indices(SHAPE[1:])


def white(rng, shape=SHAPE):
    return rng.normal(size=shape)


def camera(rng, photons):
    """Offset 100, row noise of 4, white noise of 2, and a gain of 2."""
    rows = 4 * white(rng, (*photons.shape[:-1], 1))
    return planes(100 + rows + 2 * white(rng, photons.shape) + 2 * rng.poisson(photons))


def parts(darks):
    """The sd of the row offsets, and of the rest."""
    rows = np.nanmean(darks, axis=2, keepdims=True)
    return rows.std(), np.nanstd(darks - rows)


@pytest.mark.parametrize(("axes", "lines"), [((0, 1, 2), "columns"), ((0, 2, 1), "rows")])
def test_the_axis_and_the_noise_are_found_with_no_gain(rng, axes, lines):
    found = survey_lines(planes((3 * LIGHT + scmos_noise(rng, SHAPE)).transpose(axes)))
    assert (found.detector.source, found.detector.gain) == (lines, 0)
    noise = np.transpose(found.darks, axes) - found.detector.offset
    blocks = noise.reshape(len(noise), 2, 64, -1)
    stripes = blocks.mean(axis=2, keepdims=True)
    assert (stripes.std(), (blocks - stripes).std()) == pytest.approx((1, 0.3), rel=0.06)
    assert abs(np.mean(noise[..., 1:] * noise[..., :-1])) < 0.08


@pytest.mark.parametrize(
    "make",
    [white, lambda rng: gaussian_filter(3 * white(rng), (0, 0, 3)) + 0.3 * white(rng)],
    ids=["white", "short streaks"],
)
def test_other_line_wise_noise_is_accepted(rng, make):
    noise = make(rng)
    found = survey_lines(planes(CELLS + noise))
    assert found.detector.notes == ()
    assert np.std(found.darks) == pytest.approx(noise.std(), rel=0.05)


def test_lines_give_the_gain_and_the_noise_at_the_lowest_level(rng):
    images = camera(rng, 20 * LIGHT)
    found = survey_lines(images)
    assert found.detector.gain == pytest.approx(2, rel=0.07)
    assert found.detector.offset == pytest.approx(100, abs=1)
    assert parts(np.array(found.darks)) == pytest.approx((4, 2), rel=0.15)
    assert survey_lines(images, gain=2.1).detector.gain == 2.1
    with pytest.raises(MismatchError, match="lower --gain"):
        survey_lines(images, gain=8)


def hum(rng):
    return np.sin(ROWS / 2 + COLUMNS / 5 + 7 * rng.random((SHAPE[0], 1, 1)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (hum, "a wave of 0.08 cycles a pixel down and 0.03 across"),
        (lambda rng: gaussian_filter(6 * white(rng), (0, 1, 5)), "streaks"),
        (lambda rng: gaussian_filter(6 * white(rng), (0, 5, 1)), "streaks"),
        (lambda rng: white(rng, (16, 128, 1)) + white(rng, (16, 1, 128)), "stripes along the"),
        (lambda rng: gaussian_filter(9 * white(rng), (0, 0.8, 0.8)), "grain"),
        (lambda rng: 80 * (rng.random(SHAPE) < 0.001), "spikes"),
    ],
)
def test_noise_off_the_lines_is_refused(rng, make, reason):
    with pytest.raises(MismatchError, match=reason):
        survey_lines(planes(CELLS + white(rng) + make(rng)))


def test_a_fixed_pattern_across_the_lines_is_named_and_left(rng):
    found = survey_lines(planes(CELLS + white(rng) + 2 * white(rng, (16, 128, 1)) + white(rng, 128)))
    assert found.detector.source == "rows"
    assert any("columns too" in note and "same in every frame" in note for note in found.detector.notes)


def drifting(rng):
    """Each row's offset is half the last one's, plus a new draw."""
    return lfilter([1], [1, -0.5], white(rng, (16, 128, 1)), axis=1)


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (lambda rng: white(rng, (16, 128, 1)), "rows"),
        (drifting, "residual"),
        (lambda rng: gaussian_filter(9 * white(rng), (0, 1, 5)), "residual"),
    ],
    ids=["rows", "drifting rows", "streaks"],
)
def test_images_alone_give_noise_of_the_right_strength(rng, make, source):
    noise = (make(rng) + 0.3 * white(rng))[:6]
    found = survey_images(planes(CELLS[:6] + noise))
    assert found.detector.source == source
    assert np.nanstd(found.darks) == pytest.approx(noise.std(), rel=0.12)


def test_residuals_hold_the_slow_noise_that_the_specimen_hides(rng):
    noise = (gaussian_filter(5 * white(rng), (0, 1, 5)) + white(rng))[:8]
    darks = np.nan_to_num(noise_from_residuals(list(planes(2 * CELLS[:8] + noise)), "auto").noise)
    found, true = (np.mean(squares(one, 32).mean((1, 2)) ** 2) for one in (darks, noise))
    # The residuals alone hold a tenth of it.
    assert 0.3 < found / true < 2


def panning(step):
    return np.array([shift(CELLS[0], (0, step * n), mode="mirror") for n in range(SHAPE[0])])


def test_neighbouring_planes_show_smooth_noise_that_no_single_plane_can(rng):
    noise = gaussian_filter(2 * white(rng), (0, 2, 2)) + 0.1 * white(rng)
    found = survey_images(planes(panning(0.2) + noise))
    assert found.detector.source == "neighbours"
    assert np.nanstd(found.darks) == pytest.approx(noise.std(), rel=0.1)


@pytest.mark.parametrize(
    "truth", [CELLS, CELLS + 2 * CELLS[0], panning(1.5)], ids=["cuts", "blinking", "fast"]
)
def test_a_specimen_that_changes_is_not_taken_for_noise(rng, truth):
    found = survey_images(planes(truth + 0.3 * white(rng)))
    assert found.detector.source != "neighbours"
    assert np.nanstd(found.darks) == pytest.approx(0.3, rel=0.2)


def test_the_users_word_on_stripes_decides_what_is_noise(rng):
    images = planes(CELLS[:2] + white(rng, (2, 128, 1)) + 0.3 * white(rng)[:2])
    told = {stripes: np.nanstd(survey_images(images, stripes=stripes).darks) for stripes in ("rows", "none")}
    assert told["none"] < 0.6 < 0.85 < told["rows"]


@pytest.mark.parametrize(("size", "photons"), [(1, 0.05), (1, 3), (255, 0.5)])
def test_a_photon_counter_is_known_by_its_counts(rng, size, photons):
    found = survey_images(planes(size * rng.poisson(photons * LIGHT))).detector
    assert (found.source, found.offset, found.gain) == ("photons", 0, size)
    assert find_photons(planes(np.maximum(np.round(4 * white(rng)), 0))) is None


@pytest.mark.parametrize("step", [0.3, 2.3])
def test_repeats_that_moved_are_registered(rng, step):
    frames = [shift(5 * CELLS[0], (step * (n % 2), -step * (n % 3)), mode="wrap") for n in range(8)]
    found = survey_repeats(planes(frames + white(rng, (8, 128, 128))), [])
    assert np.nanstd(found.darks) == pytest.approx(1, rel=0.1)


def test_gaps_padding_and_mixed_sizes_do_not_move_the_noise(rng):
    images = 10 + CELLS + white(rng)
    images[:, :, :40], images[1], images[2, 70, 70] = 0, np.nan, np.inf
    images[rng.random(SHAPE) < 0.001] = np.nan
    found = survey_lines([*planes(images), np.float32(10 + white(rng, (70, 200)))])
    assert np.nanstd(found.darks) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("images", [np.zeros(SHAPE), np.full(SHAPE, np.nan), CELLS[:1, :40, :40]])
def test_too_little_noise_to_measure_is_refused(images):
    with pytest.raises(InputError, match="give more"):
        survey_lines(planes(images))


@settings(max_examples=15)
@given(height=st.integers(48, 200), width=st.integers(16, 200), slope=st.floats(-3, 3))
def test_no_smooth_signal_leaks_into_the_lines(height, width, slope):
    rng = np.random.default_rng(0)
    noise, (rows, columns) = white(rng, (2, height, width)), np.indices((height, width))
    plain, lit = (
        noise_from_lines(list(noise + signal), "rows")
        for signal in (0, slope * rows + 0.01 * rows**2 + 9 * np.sin(columns))
    )
    assert np.allclose(plain.noise, lit.noise, atol=1e-3)


@given(height=st.integers(16, 400), width=st.integers(16, 400))
def test_pieces_are_alike_and_cover_nearly_all_once(height, width):
    cut = np.array(pieces([np.arange(height * width).reshape(height, width)]))
    assert len(np.unique(cut)) == cut.size > 0.96 * height * width


@pytest.mark.parametrize("strength", [1, 1.5])
def test_reducing_to_darks_keeps_the_stripes_and_any_excess(rng, strength):
    levels = np.float32(100 + 400 * LIGHT)
    noise = 4 * white(rng, (16, 128, 1)) + np.sqrt(4 + 0.2 * (levels - 100)) * white(rng)
    darks = Derived(np.float32(strength * noise), levels).as_darks(100, 0.2, 4)
    assert parts(darks) == pytest.approx((4 * strength, 2 * strength), rel=0.07)


@pytest.mark.parametrize("count", [2, 8])
def test_repeats_give_the_noise_at_full_strength(rng, count):
    noise = scmos_noise(rng, (count, 128, 128))
    frames = 100 + 5 * CELLS[0] + noise
    frames[1:, 3, 4] = np.nan
    found = noise_from_repeats(planes(frames)).noise
    assert np.isnan(found).sum() == count - 1
    assert np.nanstd(found) == pytest.approx(noise.std(), rel=0.08)


def test_a_hit_in_one_repeat_leaves_no_ghost_in_the_others(rng):
    frames = white(rng)
    frames[3, 50, 60] = 1000
    found = noise_from_repeats(planes(frames)).noise[:, 50, 60]
    assert found[3] > 990
    assert np.abs(np.delete(found, 3)).max() < 5


def test_repeats_give_the_gain_and_no_pattern_even_as_their_own_images(rng):
    frames = planes(camera(rng, np.tile(20 * LIGHT[0], (16, 1, 1))) + 2 * white(rng, 128))
    found = survey_repeats(frames, frames)
    assert found.detector.gain == pytest.approx(2, rel=0.07)
    assert found.detector.pattern is None
    assert parts(np.array(found.darks))[0] == pytest.approx(4, rel=0.1)


def test_repeats_of_an_even_field_take_the_gain_from_the_images(rng):
    found = survey_repeats(camera(rng, np.full(SHAPE, 12)), camera(rng, 5 + 20 * LIGHT))
    assert found.detector.gain == pytest.approx(2, rel=0.1)
    assert found.detector.offset < 120
    assert parts(np.array(found.darks))[1] ** 2 == pytest.approx(
        4 + 2 * (found.detector.offset - 100), rel=0.15
    )


@pytest.mark.parametrize("factor", [0.5, 2])
def test_repeats_of_another_detector_are_refused(rng, factor):
    with pytest.raises(MismatchError, match="record repeats"):
        survey_repeats(planes(CELLS[0] + white(rng)), planes(CELLS + factor * white(rng)))


def test_darks_that_miss_the_noise_point_to_repeats(rng):
    with pytest.raises(MismatchError, match="--repeats"):
        survey(planes(white(rng)), planes(CELLS + 3 * white(rng)))


@pytest.mark.parametrize(
    ("scenes", "reason"),
    [
        ([CELLS[0] * (1 - step / 30) for step in range(8)], "brightness"),
        ([CELLS[0] + step / 10 for step in range(8)], "drift"),
        (CELLS[:8], "changes"),
        (CELLS[:1], "at least two"),
        ([CELLS[0], CELLS[0, :64]], "one size"),
        ([CELLS[0, :32, :32]] * 3, "larger frames"),
    ],
)
def test_unusable_repeats_are_refused(rng, scenes, reason):
    with pytest.raises(InputError, match=reason):
        survey_repeats([np.float32(5 * scene + white(rng, scene.shape)) for scene in scenes], [])
