import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from structnoise_infer.checks import Verdict, build_reference, check, check_scan
from structnoise_infer.checks.scan import MAX_PIXELS
from structnoise_infer.checks.windows import read_windows
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.errors import InputError, MismatchError, ModelError, UsageError
from structnoise_infer.frozen.bundle import DETECTOR, REFERENCE, Bundle, pack_arrays
from structnoise_infer.images import from_array
from structnoise_infer.synthetic import scmos_noise, tissue

SHAPE = (128, 128)
SIGNAL = tissue(np.random.default_rng(0), SHAPE)
NOISE = scmos_noise(np.random.default_rng(1), SHAPE)
SCAN = SIGNAL + NOISE
WHITE = np.random.default_rng(2).normal(0, 1.04, SHAPE)


def judge(model, values, axes=None, **options):
    return check_scan(model, from_array(values, axes=axes), **options)


def changed(model, files, **normalisation):
    replace = msgspec.structs.replace
    manifest = replace(model.manifest, normalisation=replace(model.manifest.normalisation, **normalisation))
    packed = {name: pack_arrays(arrays) for name, arrays in files.items()}
    return Model(Bundle.seal(manifest, {**model.bundle.files, **packed}, "changed"), device="cpu")


def spoiled():
    draw = np.random.default_rng(3).random(SHAPE)
    values = np.select([draw < 0.002, draw < 0.004, draw < 0.01], [65535, np.inf, np.nan], SCAN)
    values[:40, :40] = np.nan
    return values


@pytest.mark.parametrize("shape", [(24, 24), (16, 300), (300, 16), (50, 70), (129, 200)])
def test_scans_of_any_size_pass(model, shape):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        assert judge(model, tissue(rng, shape) + scmos_noise(rng, shape)).status == "passed"


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(NOISE, id="pure noise"),
        pytest.param(0.1 * SIGNAL + NOISE, id="dim"),
        pytest.param(spoiled(), id="outliers and NaN"),
        pytest.param(np.stack([SCAN, SCAN + 1000]), id="one bright plane"),
        pytest.param(np.stack([NOISE + level for level in (0, 1.5, 3)]), id="trained levels"),
        pytest.param(np.pad(SCAN, [(0, 128), (0, 128)]), id="padding"),
    ],
)
def test_the_bulk_decides(model, values):
    assert judge(model, values).status == "passed"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (2 * SCAN, "another gain"),
        (SCAN / 2, "another gain"),
        (100 * (SCAN - np.median(SCAN)), "far outside the trained range"),
        (SCAN + 10, "above the trained range"),
        (SCAN - 500, "below the trained range"),
        (SCAN.T, "transposed"),
        (SIGNAL + WHITE, "another detector"),
        (SIGNAL, "almost no noise"),
        (np.full(SHAPE, 0.5), "constant"),
        (np.pad([[1000]], 32), "constant"),
        (SCAN[:7, :9] + 500, "above the trained range"),
    ],
)
def test_a_misfit_names_its_one_cause(model, values, cause):
    verdict = judge(model, values)
    assert verdict.status == "failed"
    (problem,) = verdict.problems
    assert cause in problem and problem in verdict.message and "structnoise train" in verdict.message


def test_a_gain_is_measured_even_beside_an_offset(model):
    verdict = judge(model, 2 * SCAN + 500)
    assert len(verdict.problems) == 2
    assert verdict.figures["noise_ratio"] == pytest.approx(2, rel=0.2)
    assert verdict.figures["median"] == pytest.approx(np.median(2 * SCAN + 500), abs=0.01)


@pytest.mark.parametrize("values", [SCAN[:7, :9], SCAN[:1, :1], SCAN.reshape(1, -1), np.full(SHAPE, np.nan)])
def test_too_little_is_not_checked(model, values):
    verdict = judge(model, values)
    assert verdict.status == "not checked" and verdict.message.startswith("not checked")


def test_each_channel_is_judged_alone(model):
    channels = np.stack([SCAN, SCAN.T, SCAN])
    verdict = judge(model, channels, "CYX")
    assert verdict.status == "failed" and [text[:12] for text in verdict.problems] == ["in channel 1"]
    assert [judge(model, channels, "CYX", channel=n).status for n in (1, 2)] == ["failed", "passed"]
    with pytest.raises(UsageError, match="no channel 3"):
        judge(model, channels, "CYX", channel=3)


def test_a_huge_scan_costs_a_bounded_repeatable_sample(model):
    huge = np.broadcast_to(np.tile(SCAN, (8, 8)), (100_000, 1024, 1024))
    verdict = judge(model, huge)
    assert verdict.status == "passed" and MAX_PIXELS / 2 < verdict.figures["pixels"] <= MAX_PIXELS
    assert msgspec.json.decode(msgspec.json.encode(verdict), type=Verdict) == judge(model, huge)


@given(st.integers(1, 6), st.integers(1, 500), st.integers(1, 500), st.integers(1, 40))
def test_windows_are_disjoint_and_spread_over_planes(model, planes, height, width, most):
    image = from_array(np.broadcast_to(np.float32(0), (planes, height, width)), axes="ZYX")
    windows = read_windows(model, [image], pixels=2**30, most=most)
    seen = np.zeros(image.shape, int)
    for window in windows:
        (top, left), (rows, columns) = window.corner, window.values.shape
        seen[window.frame, top : top + rows, left : left + columns] += 1
    assert seen.max() == 1
    assert len(windows) == most or seen.min() == 1
    assert len({window.frame for window in windows}) == min(planes, most)


@pytest.fixture(scope="module")
def training():
    rng = np.random.default_rng(4)
    darks = scmos_noise(rng, (16, *SHAPE))
    return darks, np.stack([tissue(rng, SHAPE) for _ in range(4)]) + scmos_noise(rng, (4, *SHAPE))


def test_a_fixed_pattern_is_taken_from_the_right_place(model, training):
    pattern = np.random.default_rng(5).normal(0, 1, SHAPE).astype(np.float32)
    patterned = changed(model, {DETECTOR: {"interpolator": model.interpolator, "pattern": pattern}})
    darks, images = (stack + pattern for stack in training)
    patterned = changed(
        patterned, {REFERENCE: build_reference(patterned, darks[:4], images, all_darks=darks)}
    )
    for run, values in ((judge, SCAN + pattern), (lambda m, v, **k: check(v, m, **k), NOISE + pattern)):
        assert run(patterned, values).status == "passed"
        assert run(patterned, values[:, 8:], origin=(0, 8)).status == "passed"
        assert run(patterned, values[:, 8:], origin=(0, 0)).status == "failed"
        with pytest.raises(MismatchError, match="--origin"):
            run(patterned, values[:, 8:])


def test_a_reference_holds_no_image_and_takes_gaps_and_mixed_sizes(model, training):
    darks, images = training
    reference = build_reference(
        model, [darks[0, :32], darks[0, 32:], darks[1]], [spoiled(), images[0, :50], SCAN[:3]]
    )
    assert all(np.isfinite(values).all() for values in reference.values())
    assert all(values.size < 20 for name, values in reference.items() if not name.startswith("direct."))
    assert judge(changed(model, {REFERENCE: reference}), images).status == "passed"
    with pytest.raises(InputError, match="calibration frames hold no whole"):
        build_reference(model, [darks[0, :8]], images)


def test_an_incomplete_reference_is_refused(model):
    with pytest.raises(ModelError, match="Export the model again"):
        judge(changed(model, {REFERENCE: {}}), SCAN)


def test_shot_noise_is_allowed_for_at_every_brightness(model, training, monkeypatch):
    def flat_field(self, windows, outputs, *rest, **named):
        return {"estimate": np.full((1, 1, *windows[0].shape), np.nanmean(windows))}

    monkeypatch.setattr(Model, "encode", flat_field)
    monkeypatch.setattr(
        Graph, "fetch", lambda self, value: value if isinstance(value, np.ndarray) else value.numpy()
    )
    rng = np.random.default_rng(6)

    def lit(level):
        return 0.05 * rng.poisson(level / 0.05, SHAPE) + scmos_noise(rng, SHAPE)

    shot = changed(model, {}, gain=0.05, high=100)
    reference = build_reference(shot, training[0][:2], [lit(10), lit(10), lit(60)], all_darks=training[0])
    shot = changed(shot, {REFERENCE: reference})
    for level in (0, 2, 25, 60):
        verdict = judge(shot, lit(level))
        assert verdict.status == "passed" and verdict.figures["noise_ratio"] == pytest.approx(1, abs=0.08)
    assert [judge(shot, gain * lit(20)).status for gain in (0.5, 2)] == ["failed", "failed"]
