"""From files to a frozen model and back to an image, with tiny networks."""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from msgspec.structs import replace

from structnoise_infer import InputError, MismatchError, OutputError, Settings, denoise, load_model
from structnoise_infer.errors import TrainingError
from structnoise_infer.images.request import Reading
from structnoise_infer.synthetic import tissue
from structnoise_train.config import PRESETS, Config, LadderConfig, NoiseConfig, Schedule, configure
from structnoise_train.data.sources import read_planes
from structnoise_train.export import graphs
from structnoise_train.loop import trainer as loop
from structnoise_train.loop.checkpoint import load_checkpoint
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.noise import build_noise_model
from structnoise_train.options import Recipe, absolute
from structnoise_train.training import Observer, export, train, train_noise
from structnoise_train.unsupervised import freezing
from structnoise_train.unsupervised.inputs import Inputs
from structnoise_train.unsupervised.methods import ladder_task
from structnoise_train.unsupervised.noise_task import NoiseTask
from structnoise_train.unsupervised.risks import sure

TINY = Config(
    "tiny",
    noise=NoiseConfig(channels=8),
    noise_schedule=Schedule("adam", 1e-2, batch=1, max_steps=100),
    ladder=LadderConfig((16, 16), (8, 8), (2, 2)),
    schedule=Schedule("muon", 2e-3, batch=4, crop=32, max_steps=300, settle_steps=300),
)
CPU = torch.device("cpu")


def record(rng, photons):
    """A uint16 camera: offset 100, a fixed column pattern, row noise, and shot noise at a gain of 2."""
    pattern = 100 + 4 * np.random.default_rng(7).normal(size=96)
    noise = 12 * rng.normal(size=(*photons.shape[:-1], 1)) + 2 * rng.normal(size=photons.shape)
    return (2 * rng.poisson(photons) + pattern + noise).round().astype(np.uint16)


def scenes(rng, count):
    return np.clip(20 + 12 * np.stack([tissue(rng, (96, 96)) for _ in range(count)]), 0, None)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("camera"), np.random.default_rng(0)
    noisy = record(rng, scenes(rng, 16)).astype(np.float32)
    noisy[3, 40, 50], noisy[5, 10:30, 10:30] = np.inf, np.nan
    tifffile.imwrite(folder / "noisy.tif", noisy)
    tifffile.imwrite(folder / "darks.tif", record(rng, np.zeros((48, 96, 96))))
    return folder


def start(files, out, **options):
    options = {"calibration": files / "darks.tif", "config": TINY, "gain": 2, "device": "cpu"} | options
    # So tiny a network is no match for the general model.
    return train(files / "noisy.tif", out=out, fallback=False, **options)


def stop_after(calls):
    def count(stage, done):
        nonlocal calls
        calls -= 1
        if not calls:
            raise KeyboardInterrupt

    return Observer(progress=count)


@pytest.fixture(scope="module")
def trained(files):
    """A run that was stopped in the denoiser's stage and resumed, and what it said on resuming."""
    out, notes, stages = files / "<b>model", [], []
    with pytest.raises(KeyboardInterrupt):
        start(files, out, observer=stop_after(250))
    assert not out.exists()
    outcome = start(files, out, observer=Observer(lambda stage, done: stages.append(stage), notes.append))
    return outcome, notes, stages


@pytest.fixture(scope="module")
def data(files):
    recipe = Recipe(
        noisy=absolute(files / "noisy.tif"), calibration=absolute(files / "darks.tif"), gain=2, config=TINY
    )
    return Inputs.read(recipe).prepare(CPU)[0]


@pytest.mark.parametrize("settings", [Settings(fast=True), Settings(samples=16)])
def test_the_error_falls_and_the_error_bars_hold(trained, settings):
    rng = np.random.default_rng(1)
    photons = scenes(rng, 6)
    noisy = record(rng, photons)
    result = denoise(noisy, model=trained[0].model, settings=settings)
    error = (result.mean - 2 * photons) ** 2
    assert result.verdict.status == "passed"
    assert result.offsets[0] == pytest.approx(100, abs=1.5)
    assert error.mean() < 0.3 * np.mean((noisy - result.offsets[0] - 2 * photons) ** 2)
    assert 0.5 < result.variance.mean() / error.mean() < 2


def test_the_same_call_resumes_without_repeating_a_step(trained):
    _, notes, stages = trained
    assert "Resuming" in notes[0]
    assert (stages.count("noise model"), stages.count("denoiser")) == (0, 150)


def test_the_log_and_the_report(trained):
    outcome = trained[0]
    with outcome.log.open() as stream:
        rows = [row for row in csv.DictReader(stream) if row["network"] == "ladder"]
    assert rows[-1]["step"] == "300"
    assert all(float(rows[-1][name]) > 0 for name in ("kl_1", "kl_2"))
    page = outcome.report.read_text(encoding="utf-8")
    assert "&lt;b&gt;model" in page
    assert "only 300 steps" in page
    assert all(words in page for words in ("default model", "trained model", "8×8"))
    assert page.count("<img") == page.count('src="data:image/png') >= 9


def test_a_model_holds_no_path_of_its_trainer(trained):
    for file in trained[0].model.iterdir():
        assert b"structnoise_train" not in file.read_bytes()
        assert str(trained[0].model.parent).encode() not in file.read_bytes()


def test_a_fixed_pattern_is_aligned_by_the_origin_or_refused(trained):
    model, rng = load_model(trained[0].model, device="cpu"), np.random.default_rng(2)
    noisy = record(rng, np.full((1, 96, 96), 20.0))[0, 16:, 32:]
    with pytest.raises(MismatchError, match="--origin"):
        denoise(noisy, model=model, allow_mismatch=True)
    with pytest.raises(MismatchError, match="do not fit"):
        denoise(noisy, model=model, settings=Settings(origin=(40, 40)), allow_mismatch=True)
    streaks = {
        origin: np.diff(
            denoise(
                noisy, model=model, settings=Settings(fast=True, origin=origin), allow_mismatch=True
            ).mean.mean(0)
        ).std()
        for origin in ((16, 32), (0, 0))
    }
    assert streaks[16, 32] < 0.5 * streaks[0, 0]


def test_nothing_is_exported_unless_onnxruntime_agrees(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "_TOLERANCE", -1)
    monkeypatch.setattr(freezing, "calibrate", lambda *_: (None, None, None))
    with pytest.raises(TrainingError, match="does not reproduce"):
        export(trained[0].report.parent, out=tmp_path / "wrong", device="cpu")
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked(trained, files, tmp_path):
    with pytest.raises(OutputError, match="--overwrite"):
        start(files, trained[0].model)
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(OutputError, match="not a model"):
        start(files, tmp_path, overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        start(files, tmp_path / "model", observer=stop_after(1))
    with pytest.raises(OutputError, match="other data or settings"):
        start(files, tmp_path / "model", seed=1)


def test_overwrite_deletes_no_file_of_the_user_in_a_model_or_its_run(trained, files, tmp_path):
    camera, run = tmp_path / "camera", tmp_path / "camera.run"
    shutil.copytree(trained[0].model, camera)
    darks = shutil.copy(files / "darks.tif", camera)
    with pytest.raises(OutputError, match=r"holds 'darks\.tif'"):
        start(files, camera, calibration=darks, overwrite=True)
    darks = shutil.move(darks, shutil.copytree(trained[0].log.parent, run))
    for name in ("log.csv", "report.html", "noise.pt"):
        own = (run / name).read_bytes()
        (run / name).write_text("mine")
        with pytest.raises(OutputError, match=f"{name}: exists.*never replaced"):
            start(files, camera, calibration=darks, overwrite=True)
        assert (run / name).read_text() == "mine" and (run / "ladder.pt").exists()
        (run / name).write_bytes(own)
    with pytest.raises(KeyboardInterrupt):
        start(files, camera, calibration=darks, overwrite=True, observer=stop_after(1))
    assert (run / "darks.tif").exists() and not (run / "report.html").exists()
    with pytest.raises(OutputError, match="not a noise model"):
        train_noise(darks, out=trained[0].log.with_name("noise.pt"), overwrite=True)


def test_export_refuses_inputs_that_changed(files, tmp_path):
    for name in ("noisy.tif", "darks.tif"):
        shutil.copy(files / name, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        start(tmp_path, tmp_path / "model", observer=stop_after(101))
    tifffile.imwrite(tmp_path / "noisy.tif", tifffile.imread(files / "noisy.tif")[1:])
    with pytest.raises(InputError, match="have changed"):
        export(tmp_path / "model.run", out=tmp_path / "model")


def test_train_noise_learns_the_rows_and_serves_train(cli, tmp_path):
    rng = np.random.default_rng(0)
    darks, noisy = rng.normal(size=(2, 24, 64, 1)) + 0.3 * rng.normal(size=(2, 24, 64, 64))
    tifffile.imwrite(tmp_path / "darks.tif", darks)
    tifffile.imwrite(tmp_path / "noisy.tif", noisy + np.stack([tissue(rng, (64, 64)) for _ in noisy]))
    nll = train_noise(tmp_path / "darks.tif", out=tmp_path / "noise.pt", config=TINY, device="cpu")
    assert 0.15 < nll < 0.45  # white noise of the same sd has 1.42, and the true process 0.21

    stages = []

    def note(stage, done):
        stages.append(stage)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(
            tmp_path,
            tmp_path / "model",
            calibration=(),
            noise_model=tmp_path / "noise.pt",
            gain=None,
            observer=Observer(note),
        )
    assert stages == ["denoiser"]

    done = cli(
        "train-noise",
        tmp_path / "darks.tif",
        "--out",
        tmp_path / "g.pt",
        "--noise",
        "gaussian",
        "--minutes",
        0.03,
        "--json",
    )
    assert json.loads(done.out)["noise_nll"] == pytest.approx(1.42, abs=0.15)


class Toy:
    """A line fitted to noise, whose loss is NaN at the `bad` steps."""

    epoch_steps, bad = 1, range(0)

    def __init__(self, outputs=1):
        torch.manual_seed(0)
        self.network = torch.nn.Linear(2, outputs)

    def renew(self, averaged, step, rng):
        pass

    def loss(self, step, done, rng):
        loss = self.network(torch.randn(8, 2)).square().mean()
        return loss * (np.nan if step in self.bad else 1), {}

    def validate(self, averaged):
        return float(averaged.weight.square().sum())


def test_a_non_finite_loss_is_skipped_and_a_lasting_one_stops_the_run(tmp_path):
    task = Toy()
    task.bad = range(3, 6)
    trainer = loop.Trainer(task, replace(TINY.noise_schedule, max_steps=12), tmp_path / "a.pt", 0)
    trainer.run(lambda: 600, lambda: None)
    assert all(parameter.isfinite().all() for parameter in trainer.result().parameters())
    assert trainer.record.best_step > 6

    task.bad = range(1000)
    with pytest.raises(TrainingError, match="not finite"):
        loop.Trainer(task, TINY.noise_schedule, tmp_path / "b.pt", 0).run(lambda: 600, lambda: None)


def test_the_best_weights_are_kept_and_a_kill_finds_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    task, scores, seen, saved = Toy(), iter([3, 1, np.nan, 2, 5, 5]), [], []
    task.validate = lambda averaged: seen.append(averaged.bias.clone()) or next(scores)
    path = tmp_path / "noise.pt"
    trainer = loop.Trainer(task, replace(TINY.noise_schedule, max_steps=6), path, 0)
    trainer.run(lambda: 600, lambda: saved.append(path.exists() and load_checkpoint(path)["record"]["steps"]))
    assert torch.equal(trainer.result().bias, seen[1])
    assert saved == [False, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("astray", [9, np.nan])
def test_a_run_that_goes_astray_goes_back_to_its_last_good_weights(tmp_path, astray):
    task, scores = Toy(), iter([2, 1, astray])
    task.validate = lambda averaged: next(scores)
    schedule = replace(TINY.noise_schedule, max_steps=3, settle_steps=100)
    trainer = loop.Trainer(task, schedule, tmp_path / "noise.pt", 0)
    trainer.run(lambda: 600, lambda: None)
    assert (trainer.record.best_step, trainer.record.rate_factor) == (2, 0.5)
    assert torch.equal(task.network.weight, trainer.result().weight)


def test_no_estimate_lowers_the_risk_without_end(data):
    noise = build_noise_model(TINY.noise)
    # Like a learned one far out in its tails, this likelihood grows more slowly than a line.
    noise.nll = lambda residual, mask, shot: residual.square().log1p().mean()
    image, mask = data.images.train.crops(np.random.default_rng(0), 4, 64)
    probed, score = sure(data, noise, image, mask)
    risks = [score(image - gain * (probed - image)) for gain in (0, 10, 1000)]
    assert risks == sorted(risks)


def test_a_checkpoint_of_another_network_is_refused(tmp_path):
    schedule, path = replace(TINY.noise_schedule, max_steps=1), tmp_path / "noise.pt"
    loop.Trainer(Toy(), schedule, path, 0).run(lambda: 600, lambda: None)
    with pytest.raises(InputError, match="another network"):
        loop.Trainer(Toy(2), schedule, path, 0)


def test_weights_from_before_the_network_settles_never_win(tmp_path):
    task, scores = Toy(), iter([0, 0.1, 0.5, 0.3, 0.4, 0.4])
    task.validate = lambda averaged: next(scores)
    schedule = replace(TINY.noise_schedule, max_steps=6, settle_steps=3)
    trainer = loop.Trainer(task, schedule, tmp_path / "noise.pt", 0)
    trainer.run(lambda: 600, lambda: None)
    assert trainer.record.best_step == 4
    assert all(config.schedule.settle_steps for config in PRESETS.values() if config.refine)


def test_a_seed_repeats_a_run(data, tmp_path):
    def weights(name, seed):
        schedule = replace(TINY.noise_schedule, max_steps=3)
        trainer = loop.Trainer(NoiseTask(TINY, data, seed), schedule, tmp_path / name, seed)
        trainer.run(lambda: 6e6, lambda: None)
        return trainer.result().out.weight

    first = weights("a", 0)
    assert torch.allclose(first, weights("b", 0), atol=1e-5)
    assert not torch.allclose(first, weights("c", 1), atol=1e-3)


@pytest.mark.parametrize(
    ("method", "informed"), [("refined", [1, 2, 3]), ("hdn", [1, 2, 3]), ("hdn3-6", [3]), ("divnoising", [2])]
)
def test_each_method_takes_a_step_and_uses_its_levels(data, method, informed):
    config = configure(method=method, noise="mixture")
    task = ladder_task(Recipe(config=config), data, build_noise_model(config.noise))
    loss, figures = task.loss(0, 0.5, np.random.default_rng(0))
    loss.backward()
    assert [level for level in (1, 2, 3) if figures.get(f"kl_{level}", 0) > 0] == informed
    assert task.network.encoder.stem.weight.grad.abs().max() > 0


def test_the_paper_preset_has_the_published_shape():
    paper = PRESETS["paper"]
    ladder, noise = Ladder.of(paper.ladder), build_noise_model(paper.noise)
    image = torch.randn(1, 1, 30, 64)
    divergences = []
    sample = ladder.sample(ladder.encode(image, torch.ones_like(image)).features, image.shape, divergences)
    assert (sample.shape, torch.stack(divergences).shape) == (image.shape, (6, 1))
    assert noise(image, torch.ones_like(image), torch.zeros_like(image)).means.shape[1] == 10


def test_training_reads_one_chosen_channel_and_thins_large_inputs(tmp_path):
    stack = np.arange(20, dtype=np.uint16).reshape(10, 2, 1, 1) + np.zeros((16, 16), np.uint16)
    stack[0, 1, 0, 0] = 65535
    tifffile.imwrite(tmp_path / "two.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(InputError, match="--channel"):
        read_planes([tmp_path], channel=None, reading=Reading(), most_pixels=10**6)
    planes = read_planes([tmp_path], channel=1, reading=Reading(), most_pixels=4 * 256)
    assert [plane[5, 5] for plane in planes] == [1, 7, 13, 19]
    assert np.isnan(planes[0][0, 0])


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["train", "missing.tif", "--calibration", "darks.tif"], 1, "missing.tif"),
        (["train", "noisy.tif", "--calibration", "darks.tif", "--repeats", "darks.tif"], 2, "only one"),
        (["train", "noisy.tif", "--calibration", "darks.tif", "--stripes", "rows"], 2, "only one"),
        (["train", "noisy.tif", "--flats", "darks.tif"], 2, "--gain"),
        (["train", "noisy.tif", "--repeats", "noisy.tif"], 1, "scene"),
        (["train", "noisy.tif", "--calibration", "darks.tif", "--minutes", "0"], 2, "minutes"),
        (
            ["train", "noisy.tif", "--calibration", "darks.tif", "--preset", "huge"],
            2,
            "compact, large, paper",
        ),
        (["train", "noisy.tif", "--calibration", "darks.tif", "--device", "cuda:99"], 1, "CUDA"),
        (["train", "noisy.tif", "--noise-model", "darks.tif"], 1, "not a structnoise checkpoint"),
        (["export", "."], 1, "not the folder of a training run"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(
    cli, files, tmp_path, monkeypatch, arguments, code, words
):
    monkeypatch.chdir(files)
    done = cli(*arguments, "--out", tmp_path / "model")
    assert (done.code, done.err.count("\n")) == (code, 1)
    assert words in done.err
    assert not list(tmp_path.iterdir())
