"""Training and checking where the noise comes from repeats, or from the images alone."""

import msgspec
import numpy as np
import pytest
import tifffile
import torch
from msgspec.structs import replace
from typer.testing import CliRunner
from variants import assert_refused, write_variant

from structnoise_infer import InputError, Settings, check, denoise, load_model
from structnoise_infer.cli import app
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_train.config import PRESETS, Config, LadderConfig, NoiseConfig, Schedule
from structnoise_train.loop.trainer import Trainer
from structnoise_train.options import Recipe, absolute
from structnoise_train.training import Observer, Outcome, train, train_noise
from structnoise_train.unsupervised.inputs import Inputs
from structnoise_train.unsupervised.methods import ladder_task
from structnoise_train.unsupervised.noise_task import NoiseTask

TINY = Config(
    "tiny",
    noise=NoiseConfig(channels=8),
    noise_schedule=Schedule("adam", 2e-2, batch=1, max_steps=60),
    ladder=LadderConfig((16,), (8,), (2,)),
    schedule=Schedule("muon", 2e-3, batch=4, crop=32, max_steps=80, settle_steps=80),
)
SCENES = np.stack([tissue(np.random.default_rng(seed), (128, 128)) for seed in range(12)])
PHOTONS = 15 * np.maximum(np.concatenate([SCENES, SCENES.swapaxes(1, 2)]) + 0.5, 0)


def record(seed, photons, gain=2):
    rng = np.random.default_rng(seed)
    noise = 4 * rng.normal(size=(*photons.shape[:-1], 1)) + rng.normal(size=photons.shape)
    return np.float32(100 + gain * (rng.poisson(photons) + noise))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    tifffile.imwrite(folder / "noisy.tif", record(0, PHOTONS))
    arguments = [
        "train",
        str(folder / "noisy.tif"),
        "--out",
        str(folder / "model"),
        "--no-fallback",
        "--json",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "compact", TINY)
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    outcome = msgspec.json.decode(done.stdout, type=Outcome, dec_hook=lambda kind, text: kind(text))
    return outcome, load_model(outcome.model, device="cpu")


def test_images_alone_give_a_model_that_keeps_the_offset(alone):
    noisy, truth = record(1, PHOTONS[:4]), 100 + 2 * PHOTONS[:4]
    result = denoise(noisy, model=alone[1], settings=Settings(fast=True))
    assert (result.verdict.status, result.offsets) == ("passed", (0,))
    assert result.mean.mean() == pytest.approx(truth.mean(), abs=1.5)
    assert np.mean((result.mean - truth) ** 2) < 0.4 * np.mean((noisy - truth) ** 2)


def test_every_description_says_where_the_noise_came_from(alone, cli):
    outcome = alone[0]
    assert outcome.manifest.training.noise_model == "rows"
    pages = [file.read_text(encoding="utf-8") for file in (outcome.report, outcome.model / "README.md")]
    for text in (*pages, cli("models", "show", outcome.model).out):
        assert "the noisy images alone, as noise along their rows" in text


def test_scans_check_a_model_from_images_alone(alone):
    photons = PHOTONS[::-1, ::-1]
    verdict = check(record(2, photons), alone[1])
    assert verdict.status == "passed"
    assert "offset" not in verdict.figures
    assert check(record(2, photons, gain=2.6), alone[1]).status == "failed"
    assert check(record(2, photons).swapaxes(1, 2), alone[1]).status == "failed"
    assert check(np.full((4, 64, 64), 120.0), alone[1]).status == "failed"
    assert check(record(2, photons[0, :20, :20]), alone[1]).status == "not checked"
    with pytest.raises(InputError, match="as bright as"):
        check(record(2, photons) - 90, alone[1])


def test_repeats_or_darks_check_a_model_from_repeats(model, cli, tmp_path):
    norm, training = model.manifest.normalisation, model.manifest.training
    variant = write_variant(
        model,
        tmp_path / "model",
        normalisation=replace(norm, keeps_offset=True),
        training=replace(training, noise_source="repeats"),
    )
    loaded, noise = load_model(variant, device="cpu"), scmos_noise(np.random.default_rng(0), SCENES.shape)
    assert check(noise[:8], loaded).status == "passed"
    assert check(SCENES[0] + 1.3 * noise[:4], loaded).status == "failed"
    assert check(SCENES[0] + noise[:4].swapaxes(1, 2), loaded).status == "failed"

    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(50 + SCENES[0] + noise[:6]):
        tifffile.imwrite(tmp_path / f"frames/{number:02}.tif", np.float32(frame))
    logs = ("--history", tmp_path / "history", "--report", tmp_path / "check.html")
    for _ in range(2):
        done = cli("check", tmp_path / "frames", "--model", variant, *logs)
        assert (done.code, "offset" in done.err.lower()) == (0, False)
    assert_refused(cli("check", tmp_path / "frames/00.tif", "--model", variant), "at least two")


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """Repeats whose noise has a tail upwards where they are dim, and downwards where they are bright."""
    path, rng = tmp_path_factory.mktemp("repeats") / "repeats.tif", np.random.default_rng(0)
    level = np.tile(np.linspace(0, 200, 128), (16, 128, 1))
    tail = np.where(level < 100, 1, -1) * (rng.gamma(4, size=level.shape) - 4) / 2
    tifffile.imwrite(path, np.float32(100 + level + np.sqrt(9 + 0.5 * level) * tail))
    recipe = Recipe(noisy=absolute(path), repeats=absolute(path), config=TINY)
    return Inputs.read(recipe).prepare(torch.device("cpu"))[0]


@pytest.mark.parametrize("kind", ["histogram", "mixture"])
def test_independent_models_learn_the_shape_at_each_signal(lopsided, tmp_path, kind):
    config = replace(TINY, noise=NoiseConfig(kind))
    task = NoiseTask(config, lopsided, 0)
    if not task.network.closed_form:
        Trainer(task, replace(TINY.noise_schedule, max_steps=150), tmp_path / "noise.pt", 0).run(
            lambda: 600, lambda: None
        )
    norm, grid = lopsided.norm, torch.linspace(-60, 60, 1201)
    noise = (grid / norm.scale).view(1, 1, 1, -1)
    for level, sign in ((25, 1), (170, -1)):
        signal = torch.full_like(noise, (100 + level - norm.offset - norm.level) / norm.scale)
        with torch.no_grad():
            nll = task.network(noise, torch.ones_like(noise), lopsided.shot(signal)).nll(noise)
        shares = (-nll.flatten()).softmax(0)
        variance = float(shares @ grid**2)
        assert variance == pytest.approx(9 + 0.5 * level, rel=0.2)
        assert sign * float(shares @ grid**3) / variance**1.5 > 0.3

    for refine in (False, True):
        ladder = ladder_task(Recipe(config=replace(config, refine=refine)), lopsided, task.network)
        ladder.loss(0, 0.5, np.random.default_rng(0))[0].backward()
        assert 0 < ladder.network.encoder.stem.weight.grad.abs().max() < np.inf


def test_a_noise_model_from_repeats_serves_train(tmp_path):
    rng, notes = np.random.default_rng(0), []
    for name, scenes in (("repeats", SCENES[0]), ("noisy", SCENES)):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.float32(scenes + rng.normal(size=SCENES.shape)))
    options = {"config": replace(TINY, noise=NoiseConfig("histogram")), "device": "cpu"}
    nll = train_noise(tmp_path / "repeats.tif", repeats=True, out=tmp_path / "noise.pt", **options)
    assert nll == pytest.approx(1.42, abs=0.03)

    def stop(stage, done):
        raise KeyboardInterrupt(stage)

    options |= {"noise_model": tmp_path / "noise.pt", "observer": Observer(stop, notes.append)}
    with pytest.raises(KeyboardInterrupt, match="denoiser"):
        train(tmp_path / "noisy.tif", out=tmp_path / "model", **options)
    assert len(notes) == 1
    assert "from the repeats" in notes[0]
