"""What is exported when a trained model is worse than none, and the losses that keep it from being so."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scans import planes, save
from scipy.ndimage import gaussian_filter, median_filter

from structnoise_infer import load_model
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_train.config import PRESETS
from structnoise_train.detector.residuals import denoise_with
from structnoise_train.networks.noise import build_noise_model
from structnoise_train.options import Recipe, absolute
from structnoise_train.regions import score_regions
from structnoise_train.unsupervised import comparison, risks
from structnoise_train.unsupervised.inputs import Inputs

CELLS = np.stack([tissue(np.random.default_rng(seed), (128, 128)) for seed in range(12)])


def data_of(folder, images, darks=None):
    paths = {"noisy": images} | ({} if darks is None else {"calibration": darks})
    paths = {
        name: absolute(save(folder / f"{name}.tif", np.float32(one), "TYX")) for name, one in paths.items()
    }
    return Inputs.read(Recipe(config=PRESETS["compact"], **paths)).prepare(torch.device("cpu"))[0]


@pytest.fixture(scope="module")
def striped(tmp_path_factory):
    noise = scmos_noise(np.random.default_rng(0), (24, 128, 128))
    return data_of(tmp_path_factory.mktemp("striped"), CELLS + noise[:12], noise[12:])


@pytest.fixture(scope="module")
def defaults():
    """The general model's results, which all cases share."""
    return {}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda mean, noisy: mean, None),
        (lambda mean, noisy: mean + 0.4, "mean level"),
        (lambda mean, noisy: np.where(noisy == noisy.max(), 100, mean), "range"),
        (lambda mean, noisy: median_filter(mean, (1, 7, 7)), "spots"),
        (lambda mean, noisy: (mean + noisy) / 2, "distance"),
        (lambda mean, noisy: gaussian_filter(mean, (0, 2, 2)), "made-up pairs"),
    ],
)
def test_the_gate_passes_the_defaults_equal_and_names_each_harm(striped, defaults, monkeypatch, spoil, words):
    def spoilt(model, noisy, settings, darks=None):
        if (key := (noisy.tobytes(), settings)) not in defaults:
            defaults[key] = denoise_with("general", noisy, settings)
        found = defaults[key]
        return found if model else replace(found, mean=spoil(found.mean, noisy))

    monkeypatch.setattr(comparison, "denoise_with", spoilt)
    failures = comparison.compare(None, striped, striped.images, "auto").failures
    assert words in " ".join(failures) if words else not failures


def test_a_run_of_the_first_release_exports_and_a_poor_model_gives_way(cli, tmp_path):
    """The run had 60 steps of a tiny network, on five darks with a fixed pattern."""
    with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "run-format-1.zip") as archive:
        archive.extractall(tmp_path)
    state = tmp_path / "camera.run" / "run.json"
    state.write_text(state.read_text().replace("FOLDER", tmp_path.as_posix()))
    done = cli("export", state.parent, "--out", tmp_path / "camera", "--json")
    outcome = json.loads(done.out)
    assert (done.code, outcome["passed"], outcome["fell_back"]) == (0, False, True)
    assert "a copy of the general model" in done.err and "--calibration" in done.err
    exported, general = (load_model(name).manifest for name in (tmp_path / "camera", "general"))
    assert exported.files["encoder.onnx"] == general.files["encoder.onnx"]
    assert "failed the gate" in (tmp_path / "camera" / "README.md").read_text(encoding="utf-8")
    page = Path(outcome["report"]).read_text(encoding="utf-8")
    # The weights were trained in this unit, so they must be exported in it.
    assert "FAILED" in page and "an sd of 6.89 " in page


def test_noise_under_a_pattern_from_few_darks_has_the_images_strength(tmp_path, rng):
    frames = 100 + 3 * rng.normal(size=(128, 128)) + rng.normal(size=(16, 128, 128))
    data = data_of(tmp_path, frames[4:] + CELLS, frames[:4])
    left = data.recorded(np.array(data.images.all.planes)) - CELLS
    assert data.norm.scale == pytest.approx(left.std(), rel=0.05)


def test_clipped_darks_give_way_to_the_images(tmp_path, rng):
    noise = 4 * rng.normal(size=(2, 6, 128, 128))
    data = data_of(tmp_path, 60 + 8 * CELLS[:6] + noise[0], np.maximum(noise[1], 0))
    assert (data.norm.keeps_offset, data.norm.scale) == (True, pytest.approx(4, rel=0.1))
    assert "clipped" in data.detector.notes[0]


def photomultiplier(rng, photons):
    return rng.gamma(3 * rng.poisson(photons) + 1e-3, 100) + 10 * rng.normal(size=photons.shape)


@pytest.mark.parametrize(
    ("record", "darks", "risk"),
    [
        (lambda rng, light: light + rng.normal(size=light.shape), None, risks.sure),
        (lambda rng, light: rng.poisson(light), np.zeros((4, 128, 128)), risks.thinning),
        (photomultiplier, None, risks.blind_spot),
    ],
)
def test_each_kind_of_noise_gets_a_risk_that_prefers_smoothing_to_a_copy(tmp_path, rng, record, darks, risk):
    data = data_of(tmp_path, record(rng, gaussian_filter(np.exp(CELLS[:6] / 3), (0, 3, 3))), darks)
    noise = build_noise_model(PRESETS["compact"].noise)
    image, mask = data.images.train.crops(rng, 8, 64)
    chosen = risks.risk_for(data, noise, data.shot(image).mean())
    assert chosen.func is risk
    probed, score = chosen(image, mask)
    with torch.no_grad():
        assert score(torch.nn.functional.avg_pool2d(probed, 5, 1, 2, False, False)) < score(probed)


def test_regions_show_samples_that_lack_the_errors_correlation(rng):
    error = rng.normal(size=(64, 1, 64)) + np.zeros((64, 1))
    for shape, honest in (((64, 20, 1, 64), True), ((64, 20, 64, 64), False)):
        samples = np.broadcast_to(rng.normal(size=shape), (64, 20, 64, 64))
        found = {
            (one.rows, one.columns): one for one in score_regions(zip(planes(error), samples, strict=True))
        }
        assert found[1, 1].coverage90 == pytest.approx(0.9, abs=0.02)
        assert found[32, 1].variance_ratio == pytest.approx(1 if honest else 1 / 32, rel=0.1)
        assert found[32, 1].coverage90 == pytest.approx(0.9 if honest else 0.24, abs=0.03)
