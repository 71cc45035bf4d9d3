"""Noise2Noise: from pairs to a model with no posterior."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from msgspec.structs import replace
from scans import attributes, names, read, save
from test_training import CPU, TINY

from structnoise_infer import MismatchError, Settings, UsageError, denoise
from structnoise_infer.engine import kspace
from structnoise_infer.shipping import verify_model
from structnoise_infer.synthetic import tissue
from structnoise_train.data.noise_recipes import RECIPES
from structnoise_train.data.standardised import Frames
from structnoise_train.detector.registration import registered
from structnoise_train.networks.encoder import Encoded
from structnoise_train.noise2noise.completion import completed
from structnoise_train.noise2noise.examples import prepare_examples
from structnoise_train.noise2noise.losses import LOSSES, VALIDATION
from structnoise_train.noise2noise.matching import check_pairs
from structnoise_train.noise2noise.task import PairsTask
from structnoise_train.training import train_pairs

QUICK = replace(TINY, schedule=replace(TINY.schedule, batch=2, max_steps=200))


def recorded(kind, count=16, seed=0):
    """The truth and two recordings of it."""
    rng, recipe = np.random.default_rng(seed), RECIPES[kind]
    truth = recipe.scale(np.array([tissue(rng, (64, 64)) for _ in range(count)])).astype(np.float32)
    return truth, *(np.array([recipe.corrupt(rng, one) for one in truth], np.float32) for _ in range(2))


def trained_on(kind, folder, **options):
    _, *stacks = recorded(kind)
    files = [save(folder / f"{name}.tif", stack, "TYX") for name, stack in zip("ab", stacks, strict=True)]
    return train_pairs(*files, out=folder / "model", config=QUICK, device="cpu", **options).model


@pytest.fixture(scope="module")
def hdr(tmp_path_factory):
    return trained_on("hdr", tmp_path_factory.mktemp("hdr"), loss="hdr")


def test_long_tails_go_and_the_light_stays(hdr):
    truth, noisy, _ = recorded("hdr", 4, seed=1)
    truth, noisy = (one * recorded("hdr")[0].mean() / truth.mean() for one in (truth, noisy))
    result = denoise(noisy, model=hdr, axes="TYX")
    assert (result.verdict.status, result.variance, result.outlying_pixels) == ("passed", None, 0)
    assert np.mean((result.mean / truth - 1) ** 2) < 0.1 * np.mean((noisy / truth - 1) ** 2)
    assert np.median(result.mean / truth) == pytest.approx(1, abs=0.15)
    with pytest.raises(MismatchError):
        denoise(1000 * noisy, model=hdr, axes="TYX")


def test_the_result_has_no_variance_and_says_so(cli, hdr, tmp_path):
    scan = save(tmp_path / "scan.tif", recorded("hdr", 16)[1], "TYX")
    done = cli("denoise", scan, "--model", hdr)
    assert (done.code, "no variance" in done.err) == (0, True)
    store = tmp_path / "scan.ome.zarr"
    assert "variance" not in names(store)
    assert np.isfinite(read(store)).all()
    assert [attributes(store)["structnoise"][key] for key in ("variance", "samples")] == [False, 0]
    assert cli("denoise", scan, "--model", hdr, "--format", "tiff").code == 0
    with tifffile.TiffFile(tmp_path / "scan.ome.tif") as tiff:
        assert [series.name for series in tiff.series] == ["mean"]


def test_it_is_handled_like_any_model_but_gives_no_samples(cli, hdr, model, tmp_path):
    assert verify_model(hdr, device="cpu").difference < 1e-3
    assert "no posterior" in cli("models", "show", hdr).out
    scan = save(tmp_path / "scan.tif", recorded("hdr", 1)[1][0])
    for option in ("--samples", "--save-samples"):
        done = cli("denoise", scan, "--model", hdr, option, 2)
        assert (done.code, "no posterior" in done.err) == (2, True)
    with pytest.raises(UsageError, match="other models do"):
        denoise(np.ones((2, 32, 32)), model=hdr, channel_models={1: model}, axes="CYX")
    again = json.loads(cli("export", f"{hdr}.run", "--out", tmp_path / "again", "--json").out)
    assert (again["manifest"]["blend"], again["passed"]) == (None, True)


def test_measured_frequencies_are_put_back_and_other_scans_refused(tmp_path):
    model = trained_on("kspace", tmp_path, kspace=True)
    truth, noisy, _ = recorded("kspace", 2, seed=1)
    options = {"model": model, "axes": "TYX", "allow_mismatch": True}
    found = denoise(noisy, settings=Settings(tile=32), **options).mean
    measured = kspace.measured(noisy[0])[1]
    assert 0.07 < measured.mean() < 0.14
    assert np.allclose(np.fft.rfft2(found[0])[measured], np.fft.rfft2(truth[0])[measured], rtol=0.05, atol=1)
    assert np.mean((found - truth) ** 2) < 0.5 * np.mean((noisy - truth) ** 2)
    with pytest.raises(MismatchError, match="not sampled"):
        denoise(truth, **options)


@pytest.mark.parametrize(("loss", "best"), [("l2", 4), ("hdr", 4), ("l1", 3), ("l0", 1)])
def test_each_loss_finds_its_summary_of_the_targets(loss, best):
    targets = torch.tensor([1.0, 1, 1, 2.5, 3, 4.5, 5, 6, 12])
    guesses = torch.arange(0.5, 8, 0.5)[:, None]
    assert float(guesses[VALIDATION[loss](guesses, targets).mean(1).argmin()]) == best
    near = torch.tensor([best - 0.05, best + 0.05]).view(2, 1, 1, 1).requires_grad_()
    LOSSES[loss](near, targets, 1).sum().backward()
    assert near.grad[0] < 0 < near.grad[1]


def test_a_firefly_pulls_as_hard_as_its_light_but_on_its_whole_crop():
    estimate, target = torch.ones(2, 1, 8, 8, requires_grad=True), torch.ones(2, 1, 8, 8)
    target[0, 0, 3, 3] = 102
    LOSSES["hdr"](estimate, target, 0).sum().backward()
    assert estimate.grad.sum((1, 2, 3)).tolist() == pytest.approx([-2 * 101 / 1.01**2, 0])
    assert estimate.grad.min() > -10


def test_an_undersampled_target_has_no_noise_where_the_estimate_is_right():
    truth, *pair = recorded("kspace", 1)
    inputs, targets, clean = (Frames(list(one), ("identity",), CPU) for one in (*pair, truth))

    def example(estimate, targets):
        ladder = SimpleNamespace(encode=lambda image, mask: Encoded(estimate, []))
        return completed(ladder, inputs, targets, 7.6, np.random.default_rng(0))

    # With one seed, both calls turn the plane alike.
    turned = example(torch.zeros(1, 1, 64, 64), clean)[1]
    estimate, target, _ = example(turned, targets)
    assert torch.allclose(estimate, turned, atol=0.1)
    assert torch.allclose(target, turned, atol=0.1)
    estimate, target, _ = example(0 * turned, targets)
    error = turned - estimate
    assert ((target - estimate) * error).sum() / error.square().sum() == pytest.approx(1, abs=0.25)


def test_masked_pixels_teach_nothing():
    _, first, second = recorded("bernoulli")
    losses = []
    for filler in (0, 999):
        targets, masks = np.nan_to_num(second, nan=filler), np.isnan(second).astype(np.float32)
        examples = prepare_examples(
            list(np.nan_to_num(first)),
            list(targets),
            list(masks),
            compress=False,
            undersampled=False,
            device=CPU,
        )
        losses.append(PairsTask(TINY, examples, "l2", 0).loss(0, 0, np.random.default_rng(0))[0].item())
    assert losses[0] == losses[1] > 0


@pytest.mark.parametrize("count", [2, 3, 12])
def test_a_repeat_is_never_its_own_target(count):
    rng = np.random.default_rng(0)
    frames = list((tissue(rng, (64, 64)) + 0.5 * rng.normal(size=(count, 64, 64))).astype(np.float32))
    examples = prepare_examples(frames, [], [], compress=False, undersampled=False, device=CPU)
    for part in ("train", "held"):
        pairs = zip(
            getattr(examples.inputs, part).planes, getattr(examples.targets, part).planes, strict=True
        )
        assert all((one - other).std() == pytest.approx(2**0.5, rel=0.1) for one, other in pairs)


@pytest.mark.parametrize("kind", RECIPES)
def test_true_pairs_pass_and_shifted_ones_are_moved_back(kind):
    truth, first, second = (np.block([list(one[:2]), list(one[2:])]) for one in recorded(kind, 4))
    first = np.nan_to_num(first)
    assert not check_pairs([first, first], [second, truth])
    if kind not in ("impulse", "kspace"):
        moved = np.roll(second, (3, -5), (0, 1))
        assert check_pairs([first], [moved])
        assert np.isnan(back := registered(moved, first))[-2:].all()
        shifts = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
        inner = (slice(8, -8),) * 2
        assert any(np.array_equal(np.roll(back, at, (0, 1))[inner], second[inner], True) for at in shifts)


@pytest.mark.parametrize("as_repeats", [False, True])
def test_recordings_that_moved_differ_by_their_noise_alone(as_repeats):
    rng = np.random.default_rng(0)
    scene = 4 * tissue(rng, (96, 96))
    frames = [np.float32(np.roll(scene, 2 * n, 1) + rng.normal(size=scene.shape)) for n in range(4)]
    sides = (frames, []) if as_repeats else (frames[:2], frames[2:])
    examples = prepare_examples(*sides, [], compress=False, undersampled=False, device=CPU)
    assert examples.norm.scale == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("change", "options", "code", "words"),
    [
        (lambda a, b: a, (), 1, "identical"),
        (lambda a, b: b[1:], (), 1, "16 input planes and 15"),
        (lambda a, b: b[:, 2:], (), 1, "64×64 and the target 62×64"),
        (lambda a, b: b[::-1], (), 1, "same order"),
        (lambda a, b: b, ("--loss", "l3"), 2, "l2, l1, l0, hdr"),
        (lambda a, b: b, ("--kspace",), 1, "--kspace needs"),
    ],
)
def test_bad_pairs_give_one_line_and_write_nothing(cli, tmp_path, change, options, code, words):
    _, first, second = recorded("gaussian")
    files = save(tmp_path / "a.tif", first, "TYX"), save(tmp_path / "b.tif", change(first, second), "TYX")
    done = cli("train-pairs", *files, "--out", tmp_path / "model", *options)
    assert (done.code, done.err.count("\n")) == (code, 1)
    assert words in done.err
    assert names(tmp_path) == ["a.tif", "b.tif"]
