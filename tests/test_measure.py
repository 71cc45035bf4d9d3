"""Error bars for the means of labels, and for any function of a sample."""

import csv
import io

import numpy as np
import pytest
from PIL import Image
from scans import save, scan
from scipy import stats

from structnoise_infer import (
    InputError,
    MismatchError,
    Settings,
    UsageError,
    denoise,
    denoise_file,
    measure,
    measure_function,
)
from structnoise_infer.measuring import functions
from structnoise_infer.measuring.intervals import student_interval
from structnoise_infer.measuring.table import write_csv
from structnoise_infer.synthetic import scmos_noise, tissue

FEW = Settings(samples=20)
LABELS = np.zeros((64, 64), np.uint16)
LABELS[4:20, 4:20], LABELS[30:60, 10:14], LABELS[40:60, 40:60] = 1, 2, 700


def saved(model, values, axes=None):
    return denoise(values, model=model, axes=axes, settings=Settings(samples=20, save_samples=20))


def test_rows_are_the_statistics_of_the_saved_samples_whatever_the_tile(model):
    movie = scan((2, 64, 64))
    movie[1, 5, 5] = np.nan
    result = saved(model, movie, "TYX")
    rows = measure(movie, LABELS, model=model, axes="TYX", settings=Settings(samples=20, tile=32))
    assert [(row.t, row.label, row.c) for row in rows] == [(t, n, None) for t in (0, 1) for n in (1, 2, 700)]
    assert [row.pixels for row in rows] == [256, 120, 400, 255, 120, 400]
    for row in rows:
        means = np.nanmean(result.samples[:, row.t][:, row.label == LABELS], axis=1)
        assert row.mean == pytest.approx(np.nanmean(result.mean[row.t][row.label == LABELS]), abs=1e-4)
        assert row.sd == pytest.approx(means.std(ddof=1), rel=0.01)
        assert (
            row.high - row.mean
            == pytest.approx(row.mean - row.low)
            == pytest.approx(1.729 * row.sd, rel=1e-3)
        )


@pytest.mark.parametrize("count", [4, 10, 100])
def test_the_interval_is_students(count):
    sd, _, high = student_interval(np.zeros(1), np.arange(count, dtype=float)[:, None])
    assert high / sd == pytest.approx(stats.t.ppf(0.95, count - 1), rel=0.01)


def test_the_background_and_the_ratio_are_taken_within_each_sample(model):
    channels = scan((2, 64, 64)) + np.array([0.8, 0.4])[:, None, None] * (LABELS == 1)
    samples = saved(model, channels, "CYX").samples
    net = samples[..., LABELS == 1].mean(-1) - samples[..., LABELS == 700].mean(-1)
    options = {"model": model, "axes": "CYX", "settings": FEW, "background": 700}
    rows = measure(channels, LABELS, **options)
    assert [(row.c, row.label) for row in rows] == [(0, 1), (0, 2), (1, 1), (1, 2)]
    assert [rows[0].sd, rows[2].sd] == pytest.approx(net.std(0, ddof=1), rel=0.01)
    first, _ = measure(channels, LABELS, ratio=(0, 1), **options)
    assert (first.c, first.mean) == (None, pytest.approx(rows[0].mean / rows[2].mean))
    assert first.sd == pytest.approx((net[:, 0] / net[:, 1]).std(ddof=1), rel=0.01)


def test_labels_may_move_from_frame_to_frame_and_serve_all_channels(model):
    moving = np.array([LABELS == 1, 0 * LABELS, 5 * (LABELS == 2)])
    rows = measure(scan((3, 2, 64, 64)), moving, model=model, axes="TCYX", settings=Settings(samples=4))
    assert [(row.t, row.c, row.label) for row in rows] == [(0, 0, 1), (0, 1, 1), (2, 0, 5), (2, 1, 5)]


def test_a_function_gets_the_saved_samples_a_few_at_a_time(model, monkeypatch):
    monkeypatch.setattr(functions, "_HELD_PIXELS", 7 * 64 * 64)
    found = measure_function(scan(), lambda one: [one.max(), one[3, 4]], model=model, settings=FEW)
    samples = saved(model, scan()).samples
    assert np.allclose(found.values.T, [samples.max((1, 2)), samples[:, 3, 4]], atol=1e-4)
    assert (found.low < found.mean).all()
    assert (found.mean < found.high).all()


@pytest.mark.parametrize(
    ("labels", "options", "error", "words"),
    [
        (LABELS[:60], {}, InputError, r"\(60, 64\).*\(64, 64\)"),
        (np.array([LABELS] * 2), {}, InputError, "one for each"),
        (np.stack([LABELS] * 3, -1), {}, InputError, "grey values"),
        (LABELS / 3, {}, InputError, "whole numbers"),
        (LABELS - 1.0, {}, InputError, "-1"),
        (0 * LABELS, {}, InputError, "no label to measure"),
        (LABELS, {"background": 9}, InputError, "no label 9"),
        (LABELS, {"ratio": (0, 1)}, InputError, "no channel 1"),
        (LABELS, {"settings": Settings(fast=True)}, UsageError, "need from 4 to"),
    ],
)
def test_what_cannot_be_measured_is_refused(model, labels, options, error, words):
    with pytest.raises(error, match=words):
        measure(scan(), labels, model=model, **options)


def region_figures(name, rng):
    """The variance ratio and the coverage of pixels, and then of small and large regions."""
    truth = np.array([tissue(rng, (128, 128)) for _ in range(24)])
    noisy = truth + scmos_noise(rng, truth.shape)
    result = denoise(noisy, model=name, axes="TYX", settings=Settings(samples=15, save_samples=15))
    for rows, columns in ((1, 1), (3, 3), (8, 8), (32, 32), (32, 1), (1, 32)):
        shape = (-1, len(truth), 128 // rows, rows, 128 // columns, columns)
        error, samples = (
            one[..., : shape[2] * rows, : shape[4] * columns].reshape(shape).mean((3, 5))
            for one in (result.mean + result.offsets[0] - truth, result.samples)
        )
        _, low, high = student_interval(error[0], samples)
        yield samples.var(0, ddof=1).mean() / np.mean(error**2), np.mean((low < 0) & (high > 0))


def test_the_default_models_intervals_hold_the_truth_for_regions_of_any_size(rng):
    for ratio, coverage in region_figures("general", rng):
        assert 0.55 < ratio < 1.8
        assert 0.8 < coverage < 0.97


def test_a_trained_models_error_bars_do_not_collapse_for_large_regions(rng):
    """It never saw this specimen, so all are too narrow. Without its field, 32×32 has a tenth of that."""
    pixels, *regions = (ratio for ratio, _ in region_figures("scmos", rng))
    assert all(0.3 < ratio / pixels < 1.5 for ratio in regions)


def test_the_command_writes_a_table_and_replaces_only_its_own(cli, tmp_path):
    files = save(tmp_path / "scan.tif", scan((2, 64, 64)), "ZYX"), save(tmp_path / "cells.tif", LABELS)
    table, notes = tmp_path / "table.csv", tmp_path / "notes.csv"
    notes.write_text("mine")
    printed = cli("measure", *files, "--samples", 4)
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert list(rows[0]) == ["label", "z", "pixels", "mean", "sd", "low", "high", "fit"]
    assert [(row["z"], row["label"]) for row in rows] == [(z, n) for z in "01" for n in ("1", "2", "700")]
    options = [
        ("--out", table),
        ("--out", table),
        ("--out", table, "--overwrite"),
        ("--out", notes, "--overwrite"),
    ]
    assert [cli("measure", *files, "--samples", 4, *one).code for one in options] == [0, 1, 0, 1]
    assert (table.read_text(), notes.read_text()) == (printed.out, "mine")
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
@pytest.mark.parametrize(
    "palette", [[0, 0, 0, 200, 200, 200, 100, 100, 100], [0, 0, 0, 255, 0, 0, 0, 90, 255]]
)
def test_labels_keep_their_numbers_whatever_their_palette(model, tmp_path, suffix, palette):
    labels, values = (LABELS % 700).astype(np.uint8), scan((64, 64))
    picture = Image.fromarray(labels)
    picture.putpalette(palette)
    picture.save(path := tmp_path / f"labels.{suffix}")
    found, expected = (measure(values, one, model=model, settings=FEW) for one in (path, labels))
    assert found == expected


@pytest.mark.parametrize("format", ["zarr", "tiff"])
def test_a_result_is_not_taken_for_the_scan(tmp_path, format):
    save(path := tmp_path / "scan.tif", scan((64, 64)))
    (outcome,) = denoise_file(path, settings=Settings(fast=True), format=format)
    with pytest.raises(MismatchError, match="result of structnoise"):
        measure(outcome.output, LABELS)
    with pytest.raises(MismatchError, match="Give the noisy scan"):
        denoise_file(outcome.output, tmp_path / "again")


def test_cellposes_working_file_and_a_spreadsheets_name_are_explained(model, tmp_path):
    np.save(path := tmp_path / "cells_seg.npy", {"masks": LABELS})
    with pytest.raises(InputError, match="Save its masks"):
        measure(scan((64, 64)), path, model=model)
    with pytest.raises(UsageError, match=r"cells\.csv"):
        write_csv([], tmp_path / "cells.xlsx")
