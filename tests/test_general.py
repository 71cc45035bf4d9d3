"""The built-in general model, on scans that no one trained it for."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import FAST, attributes, read, save
from scipy.ndimage import gaussian_filter

from structnoise_infer import InputError, MismatchError, Settings, UsageError, check, denoise, load_model
from structnoise_infer.adaptive.audit import contrast_lost, repeated_power
from structnoise_infer.synthetic import scmos_noise, tissue

CLEAN = tissue(np.random.default_rng(5), (256, 256))
ROWS, COLUMNS = np.indices(CLEAN.shape)
NOISES = {
    "white": lambda rng: 0.5 * rng.normal(size=CLEAN.shape),
    "rows": lambda rng: rng.normal(size=(256, 1)) + 0.2 * rng.normal(size=CLEAN.shape),
    "columns": lambda rng: scmos_noise(rng, CLEAN.shape),
    "hum": lambda rng: 1.5 * np.sin(ROWS / 1.1 + COLUMNS / 1.7) + 0.2 * rng.normal(size=CLEAN.shape),
    "shot": lambda rng: rng.poisson(8 * (CLEAN + 1.5)) / 8 - 1.5 - CLEAN,
}


@pytest.fixture(scope="module")
def general():
    return load_model("general", device="cpu")


def noisy(kind="columns", seed=0):
    return (CLEAN + NOISES[kind](np.random.default_rng(seed))).astype(np.float32)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("kind", NOISES)
def test_the_error_falls_and_the_error_bars_hold(general, kind):
    result = denoise(noisy(kind), model=general, settings=Settings(samples=12))
    assert result.verdict.status == "passed"
    assert rms(result.mean - CLEAN) < 0.5 * rms(noisy(kind) - CLEAN)
    assert np.mean((result.mean - CLEAN) ** 2 < 1.645**2 * result.variance) > 0.8
    assert result.mean.mean() == pytest.approx(noisy(kind).mean(), abs=0.04)
    assert result.verdict.figures["noise_sd"] == pytest.approx(rms(noisy(kind) - CLEAN), rel=0.3)


@settings(max_examples=6)
@given(st.floats(-6, 6), st.floats(-300, 300))
def test_scaling_and_shifting_the_input_does_the_same_to_the_result(general, decades, shift):
    scan, gain = noisy()[:96, :96], 10.0**decades
    plain, moved = (denoise(one, model=general, settings=FAST) for one in (scan, gain * (scan + shift)))
    assert np.allclose(moved.mean / gain - shift, plain.mean, atol=2e-3)
    assert np.allclose(moved.variance / gain**2, plain.variance, rtol=0.02)


@pytest.mark.parametrize("kind", ["rows", "hum"])
def test_tiles_leave_no_seams(general, kind):
    scan = np.tile(noisy(kind)[:96], (1, 5))
    whole, tiled = (denoise(scan, model=general, settings=Settings(samples=3, tile=n)) for n in (2048, 300))
    assert np.abs(whole.mean - tiled.mean).max() < 0.003
    assert np.allclose(whole.variance, tiled.variance, rtol=0.01)


def test_a_clean_picture_comes_back(general):
    result = denoise(CLEAN, model=general, settings=FAST)
    assert 20 * np.log10(np.ptp(CLEAN) / rms(result.mean - CLEAN)) > 40


@pytest.mark.parametrize("kind", ["white", "rows"])
def test_pure_noise_comes_back_flat(general, kind):
    noise = noisy(kind) - CLEAN
    assert denoise(noise, model=general, settings=FAST).mean.std() < 0.12 * noise.std()


def test_a_local_grating_a_line_and_puncta_survive_stripes_across_them(general):
    extras = np.zeros((3, *CLEAN.shape))
    extras[0, 30:90, 30:90] = np.sin(ROWS[30:90, 30:90])
    extras[1, 180:182, 140:200] = 2
    extras[2, 220, 20::40] = 100
    extras[2] = gaussian_filter(extras[2], 1.2)
    scan = CLEAN + 0.5 * scmos_noise(np.random.default_rng(0), (4, *CLEAN.shape))
    scan[0] += extras.sum(0)
    found = denoise(scan, model=general, settings=FAST, axes="TYX").mean[0] - CLEAN
    kept = (found * extras).sum((1, 2)) / np.square(extras).sum((1, 2))
    assert (kept > 0.85).all()
    assert (kept < 1.1).all()


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_local_grating_and_a_line_survive_stripes_along_them(general, turn):
    extras, rng = np.zeros((2, *CLEAN.shape)), np.random.default_rng(0)
    extras[0, 30:90, 30:90] = np.sin(COLUMNS[30:90, 30:90])
    extras[1, 140:200, 180:182] = 2
    scan = CLEAN + extras.sum(0) + 0.5 * rng.normal(size=256) + 0.15 * rng.normal(size=CLEAN.shape)
    found = turn(denoise(turn(scan), model=general, settings=FAST).mean) - CLEAN
    assert (found * extras).sum((1, 2)) / np.square(extras).sum((1, 2)) == pytest.approx([1, 1], abs=0.25)


@pytest.mark.parametrize("keep_grain", [False, True])
def test_an_even_grating_stays_if_shot_noise_shows_that_it_is_light(general, rng, keep_grain):
    grating = 5 * np.cos((ROWS + 2 * COLUMNS) / 3)
    result = denoise(
        rng.poisson(14 + grating), model=general, settings=Settings(fast=True, keep_grain=keep_grain)
    )
    assert np.sum(result.mean * grating) / np.sum(grating**2) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_bar_code_stays_and_the_same_stripes_go_if_they_are_added_after_the_light(general, seed):
    rng = np.random.default_rng(seed)
    bars = gaussian_filter(rng.normal(size=256), 0.7) + 0 * CLEAN
    bars *= 15 / bars.std()
    light = np.maximum(45 + bars, 0)
    assert rms(denoise(rng.poisson(light), model=general, settings=FAST).mean - light) < 4
    assert rms(denoise(rng.poisson(45 + 0 * bars) + bars, model=general, settings=FAST).mean - 45) < 6


def test_an_even_grating_stays_if_the_darks_lack_it(general, rng):
    grating, noise = np.cos((ROWS + 2 * COLUMNS) / 3), 0.7 * rng.normal(size=(5, *CLEAN.shape))
    result = denoise(3 + grating + noise[0], model=general, calibration=noise[1:], settings=FAST)
    assert rms(result.mean - 3 - grating) < 0.3


@pytest.mark.parametrize("hum", [5 * np.cos((ROWS + 2 * COLUMNS) / 3), 30 * ((ROWS + COLUMNS) % 4 == 0)])
def test_hum_that_is_added_after_the_light_is_removed_and_named(general, rng, hum):
    light = 20 + 4 * CLEAN
    result = denoise(rng.poisson(light) + hum - hum.mean(), model=general, settings=FAST)
    assert rms(result.mean - light) < 0.4 * hum.std()
    assert ["--stripes none" in note for note in result.verdict.notes] == [True]


def test_planes_keep_their_levels_and_odd_pixels_their_neighbours(general):
    rng = np.random.default_rng(0)
    levels = 100 + 1000 * np.arange(3.0).reshape(3, 1, 1)
    scan = levels + 5 * rng.normal(size=(3, 96, 96)) + 5 * rng.normal(size=(3, 96, 1))
    scan[0, 40, 40], scan[1, 20:40, 20:40], scan[2, 50, 50] = np.inf, np.nan, 1e9
    result = denoise(scan, model=general, settings=FAST, axes="ZYX")
    assert result.missing_pixels == np.isnan(result.mean).sum() == 401
    assert np.nanmax(np.abs(result.mean - levels)) < 8


@pytest.mark.parametrize("shape", [(7, 9), (1, 4097), (1, 2)])
def test_tiny_frames_are_marked_or_refused(general, shape):
    scan = np.random.default_rng(0).normal(100, 5, shape)
    result = denoise(scan, model=general, settings=Settings(samples=2), allow_mismatch=True)
    assert result.verdict.status == "not checked"
    assert result.mean.shape == shape
    assert np.abs(result.mean - 100).max() < 25


def test_planes_with_different_noise_are_refused(general):
    scan = np.array([CLEAN + 7**n * 0.1 * NOISES["white"](np.random.default_rng(n)) for n in (0, 2)])
    with pytest.raises(MismatchError, match="changes from plane to plane"):
        denoise(scan, model=general, settings=FAST)


def test_copies_of_a_frame_give_the_frames_own_result(general):
    frame = noisy()[:120, :160]
    alone, copies = (denoise(one, model=general, settings=FAST) for one in (frame, np.array([frame] * 6)))
    assert np.allclose(copies.mean, alone.mean, atol=1e-4)
    assert copies.verdict.status == "passed"


def test_keep_grain_removes_the_stripes_alone_and_counts_the_grain_as_error(general, rng):
    grain, stripes = 0.3 * rng.normal(size=CLEAN.shape), 0.5 * rng.normal(size=256)
    result = denoise(CLEAN + grain + stripes, model=general, settings=Settings(fast=True, keep_grain=True))
    assert rms(result.mean - CLEAN - grain) < 0.3 * rms(stripes)
    assert result.variance.mean() == pytest.approx(np.mean((result.mean - CLEAN) ** 2), rel=0.25)


def test_stripes_none_keeps_the_stripes_and_removes_the_grain(general, rng):
    striped = CLEAN + 0.5 * rng.normal(size=256)
    scan = striped + 0.3 * rng.normal(size=CLEAN.shape)
    assert (
        rms(denoise(scan, model=general, settings=Settings(fast=True, stripes="none")).mean - striped) < 0.2
    )


def test_straight_structure_that_is_kept_is_named_with_its_option(cli, tmp_path, rng):
    grounds = {"bars": 40.0 * (ROWS % 40 < 12), "slope": 5.0 * ROWS}
    for name, ground in grounds.items():
        scan = save(tmp_path / f"{name}.tif", (ground + rng.normal(size=CLEAN.shape))[:128, :128].astype("f"))
        done = cli("denoise", scan, "--model", "general", "--fast")
        assert re.findall(r"--stripes (\w+)", done.err) == ["rows"] * (name == "bars")


def test_the_audit_finds_a_specimen_in_what_was_removed(rng):
    specimen, (first, second) = CLEAN[None].astype("f"), 0.2 * rng.normal(size=(2, 1, 256, 256)).astype("f")
    assert contrast_lost(specimen, first) < 0.03
    assert contrast_lost(0.6 * specimen, 0.4 * specimen / 4 + first / 4) == pytest.approx(1 / 7, abs=0.03)
    assert contrast_lost(0.5 * specimen, 0.5 * specimen + first) == pytest.approx(0.5, abs=0.05)
    texture = gaussian_filter(rng.normal(size=CLEAN.shape), 2)
    assert repeated_power(first, second) < 0.1 * texture.var()
    assert repeated_power(first + texture, second + texture) == pytest.approx(texture.var(), rel=0.25)
    assert repeated_power(first, first + second / 10) == 0


def test_darks_remove_a_fixed_pattern_that_the_scan_alone_cannot_show(general, rng):
    pattern = 0.5 * rng.normal(size=CLEAN.shape) + 6 * gaussian_filter(rng.normal(size=CLEAN.shape), 5)
    darks = 100 + pattern + 0.2 * rng.normal(size=(12, *CLEAN.shape))
    scan = 100 + CLEAN + pattern + 0.2 * rng.normal(size=CLEAN.shape)
    without, with_darks = (
        denoise(scan, model=general, calibration=one, settings=FAST) for one in (None, darks)
    )
    assert rms(with_darks.mean - CLEAN) < 0.5 * rms(without.mean - 100 - CLEAN)
    corrected = denoise(scan - pattern, model=general, calibration=darks[0] - pattern, settings=FAST)
    assert rms(corrected.mean - CLEAN) < 0.2
    crop = denoise(scan[8:, 8:], model=general, calibration=darks, settings=FAST)
    assert ["--origin" in " ".join(one.verdict.notes) for one in (with_darks, crop)] == [False, True]


def test_darks_give_the_offset_and_wrong_ones_are_refused(general, model):
    darks = 100 + scmos_noise(np.random.default_rng(1), (8, 128, 128))
    result = denoise(100 + noisy(), model=general, calibration=darks, settings=FAST)
    assert result.offsets[0] == pytest.approx(100, abs=0.1)
    assert rms(result.mean - CLEAN) < 0.4
    for wrong, words in ((3 * darks, "times its noise"), (100 + CLEAN + 0.1 * noisy(), "specimen")):
        with pytest.raises(MismatchError, match=words):
            denoise(100 + noisy(), model=general, calibration=wrong, settings=FAST)
    with pytest.raises(InputError, match="constant"):
        denoise(noisy(), model=general, calibration=np.zeros((64, 64)))
    with pytest.raises(UsageError, match="structnoise check"):
        denoise(noisy(), model=model, calibration=darks)
    with pytest.raises(UsageError, match="no detector's noise"):
        check(darks, general)


@pytest.mark.parametrize("options", [(), ("--workers", 2, "--zarr-version", 0.5)])
def test_the_first_command_adapts_to_each_channel_and_records_it(cli, tmp_path, monkeypatch, options):
    monkeypatch.delenv("STRUCTNOISE_MODEL")
    scan = save(tmp_path / "scan.tif", np.array([noisy("rows"), 50 * noisy("columns")]), "CYX")
    done = cli("denoise", scan, "--samples", 4, "--json", *options)
    assert (done.code, done.err.count("will do better")) == (0, 1)
    store = tmp_path / "scan.ome.zarr"
    assert max(rms(one - CLEAN) for one in read(store) / [[[1]], [[50]]]) < 0.4
    channels = attributes(store)["structnoise"]["channels"]
    assert channels == json.loads(done.out)["results"][0]["record"]["channels"]
    assert [(one["adapted"], one["offset_removed"]) for one in channels] == [(True, 0)] * 2
    rows, columns = read(store, "noise/0/0"), read(store, "noise/1/0")
    assert rows[20:40, 0].mean() > 50 * rows[0, 20:40].mean()
    assert columns[0, 20:40].mean() > 50 * columns[20:40, 0].mean()


def test_other_darks_make_another_result(cli, tmp_path):
    scan = save(tmp_path / "scan.tif", noisy())
    darks = [save(tmp_path / f"d/{n}.tif", noisy(seed=n) - CLEAN) for n in (1, 2)]
    runs = [
        cli("denoise", scan, "--model", "general", "--fast", "--calibration", darks[n]) for n in (0, 0, 1)
    ]
    assert [run.code for run in runs] == [0, 0, 1]
    assert "skipped" in runs[1].err
    assert "differs in calibration" in runs[2].err
