import json
import re

import numpy as np
import pytest
import tifffile

from structnoise_infer.checks import check
from structnoise_infer.checks.calibration import MAX_PIXELS
from structnoise_infer.checks.history import read_history
from structnoise_infer.synthetic import scmos_noise

SD = np.hypot(1, 0.3)
DARKS = scmos_noise(np.random.default_rng(0), (8, 128, 128))
ROWS, COLUMNS = np.indices((128, 128))


@pytest.fixture
def darks(tmp_path):
    def write(values=DARKS[:2], name="darks.tif", axes="TYX"):
        tifffile.imwrite(tmp_path / name, np.float32(values), imagej=True, metadata={"axes": axes})
        return tmp_path / name

    return write


@pytest.mark.parametrize("shape", [(1, 128, 128), (3, 200, 90), (1, 256, 512), (30, 20, 40), (4, 64, 64)])
def test_fresh_frames_of_any_size_pass(model, shape):
    for seed in range(3):
        verdict = check(scmos_noise(np.random.default_rng(seed), shape), model)
        assert verdict.status == "passed", verdict.problems


def test_small_drift_passes_and_is_measured(model):
    drifted = 1.02 * DARKS + 0.04 * SD
    verdict = check(drifted, model)
    assert verdict.status == "passed"
    assert verdict.figures["offset"] == pytest.approx(drifted.mean(), abs=1e-4)
    assert verdict.figures["sd"] == pytest.approx(drifted.std(), rel=1e-3)


def test_cosmic_rays_and_missing_pixels_pass(model):
    draw = np.random.default_rng(1).random(DARKS.shape)
    values = np.select([draw < 0.0005, draw < 0.001, draw < 0.02], [65535, np.inf, np.nan], DARKS)
    assert check(values, model).status == "passed"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (1.2 * DARKS, "another gain"),
        (DARKS / 1.2, "another gain"),
        (1e30 * DARKS, "noise sd"),
        (DARKS.swapaxes(1, 2), "transposed"),
        (np.random.default_rng(2).normal(0, SD, DARKS.shape), "nearly white"),
        (DARKS + 0.15 * SD * np.sin(2 * np.pi * ROWS / 8), r"0\.1\d* noise sd, at 0\.125 .* down and 0\.000"),
        (DARKS + 0.15 * SD * np.sin(2 * np.pi * (ROWS / 5 + COLUMNS / 4)), r"0\.250 across \(hum"),
        (np.zeros_like(DARKS), "constant"),
    ],
)
def test_other_noise_fails_and_is_named(model, values, cause):
    verdict = check(values, model)
    assert verdict.status == "failed"
    assert re.search(cause, verdict.message), verdict.message


@pytest.mark.parametrize("period", [5.3, 16])
def test_hum_that_runs_like_the_stripes_shows_in_enough_frames(model, period):
    rng = np.random.default_rng(3)
    darks = scmos_noise(rng, (64, 128, 128))
    hum = 0.15 * SD * np.sin(2 * np.pi * (COLUMNS / period + rng.random((64, 1, 1))))
    assert check(darks, model).status == "passed"
    found = re.search(r"0\.000 cycles a pixel down and (\S+) across", check(darks + hum, model).message)
    assert float(found[1]) == pytest.approx(1 / period, abs=0.005)


def test_an_offset_is_reported_alone(model):
    (problem,) = check(DARKS + 100, model).problems
    assert problem.startswith("the offset is")


def test_the_noise_model_sees_what_the_moments_do_not(model):
    rng = np.random.default_rng(3)
    spikes = rng.choice([-1, 0, 1], DARKS.shape, p=[0.045, 0.91, 0.045])
    verdict = check(np.repeat(rng.normal(size=(8, 2, 128)), 64, axis=1) + spikes, model)
    assert verdict.figures["sd_misfit"] < 1 and verdict.figures["autocorrelation_misfit"] < 1
    assert "miscalibrated" in verdict.message


def test_thousands_of_frames_are_sampled(model):
    frames = scmos_noise(np.random.default_rng(4), (2000, 32, 24))
    verdict = check(frames, model)
    assert verdict.status == "passed" and verdict.figures["pixels"] <= MAX_PIXELS


def test_the_command_passes_and_fails(cli, darks):
    done = cli("check", darks(), "--json")
    assert (done.code, json.loads(done.out)["status"]) == (0, "passed")
    done = cli("check", darks(2 * DARKS[:2]), "--json")
    assert (done.code, json.loads(done.out)["status"]) == (3, "failed")
    assert "another gain" in done.err and done.err.count("\n") == 1


@pytest.mark.parametrize("values", [DARKS[:1, :7, :9], DARKS[:1, :40, :40], np.nan * DARKS[:1]])
def test_too_little_data_does_not_pass(cli, darks, tmp_path, values):
    done = cli("check", darks(values), "--json", "--report", tmp_path / "r.html")
    assert (done.code, json.loads(done.out)["status"]) == (1, "not checked")
    assert "Not checked" in (tmp_path / "r.html").read_text("utf-8")


def test_a_short_bad_file_is_not_drowned_by_a_long_good_one(cli, darks, tmp_path):
    darks(DARKS[1:], "a.tif")
    darks(1.25 * DARKS[:1], "b.tif")
    done = cli("check", tmp_path)
    assert done.code == 3 and "b.tif, the" in done.err and "a.tif" not in done.err
    darks(DARKS[:1], "b.tif")
    assert cli("check", tmp_path).code == 0


def test_a_channel_must_be_chosen(cli, darks):
    path = darks([DARKS[0], 2 * DARKS[1]], axes="CYX")
    done = cli("check", path)
    assert done.code == 1 and "--channel" in done.err
    assert [cli("check", path, "--channel", n).code for n in range(3)] == [0, 3, 2]


def test_the_report_stands_alone_and_shows_drift(cli, darks, tmp_path):
    page, history = tmp_path / "new" / "r.html", tmp_path / "history.jsonl"
    assert cli("check", darks(), "--report", page, "--history", history).code == 0
    assert "Drift" not in page.read_text("utf-8")
    history.write_bytes(history.read_bytes() + b'{"time":"20')
    assert cli("check", darks(DARKS[:2] + 3, "a&b.tif"), "--report", page, "--history", history).code == 3

    first, second = read_history(history)
    assert (first.status, second.status) == ("passed", "failed")
    assert second.figures["offset"] - first.figures["offset"] == pytest.approx(3, abs=1e-4)
    text = page.read_text("utf-8")
    assert re.findall("<h2>(.*?)<", text) == ["Tests", "Autocorrelation", "Spectrum", "Histogram", "Drift"]
    assert "Failed" in text and "a&amp;b.tif" in text
    assert set(re.findall(r'(?:src|href)="(.{5})', text)) == {"data:"}


def test_no_other_file_is_written_to(cli, darks, tmp_path):
    path = darks()
    before = path.read_bytes()
    assert cli("check", path, "--report", path).code == 2
    assert cli("check", path, "--history", path).code == 1
    assert cli("check", path, "--history", tmp_path / "a.html", "--report", tmp_path / "a.html").code == 2
    assert cli("check", path, "--report", path / "r.html").code == 1
    assert cli("check", tmp_path / "missing.tif").code == 1
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
