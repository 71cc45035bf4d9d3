"""Tiles, latent keys and moments, with the built-in model."""

import copy
from dataclasses import replace as replace_field
from math import prod

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from variants import write_variant

from structnoise_infer import Settings, UsageError, denoise, load_model
from structnoise_infer.engine import sampling
from structnoise_infer.engine.denoising import Window, denoise_windows
from structnoise_infer.engine.latents import TABLE_BITS, latent_keys
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.moments import Estimate, Sums, combine
from structnoise_infer.engine.runtime import DeviceMemoryError
from structnoise_infer.frozen.error_field import BANDS, ErrorField, box_gains
from structnoise_infer.frozen.manifest import Blend, Inputs
from structnoise_infer.jobs import tasks
from structnoise_infer.settings import MAX_SAMPLES
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_infer.tiling import extent, fitted_tiles, grown, tiles, whole


def scan(shape, seed=0):
    rng = np.random.default_rng(seed)
    clean = tissue(rng, shape)
    return clean, clean + scmos_noise(rng, shape)


def run(model, image, **settings):
    return denoise(image, model=model, settings=Settings(**settings), allow_mismatch=True)


def cramped_tiles(region, shape, size, halo, stride):
    found = fitted_tiles(region, shape, size, halo, stride, most := (4 * halo + 2 * stride + 40) ** 2)
    assert max(prod(extent(tile.window)) for tile in found) <= most
    return found


def grown_tiles(region, shape, size, halo, stride):
    for tile in tiles(region, shape, size, halo, stride):
        larger = grown(tile, shape, 64, stride)
        for side, length in zip(extent(larger.window), shape, strict=True):
            assert side == length or -side % 64 < stride
        yield larger


@pytest.mark.parametrize("cut", [tiles, fitted_tiles, cramped_tiles, grown_tiles])
@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    size=st.integers(8, 200),
    halo=st.integers(0, 70),
    stride=st.sampled_from([1, 4, 16]),
)
def test_tiles_cover_a_plane_once_with_aligned_context(cut, shape, size, halo, stride):
    covered = np.zeros(shape, int)
    for tile in cut(whole(shape), shape, size, halo, stride):
        covered[tile.window][tile.inner] += 1
        assert max(extent(tile.core)) <= size
        for core, window, length in zip(tile.core, tile.window, shape, strict=True):
            assert window.start % stride == 0
            assert window.start <= max(0, core.start - halo)
            assert min(length, core.stop + halo) <= window.stop <= length
    assert (covered == 1).all()


def test_a_large_plane_is_cut_into_the_fewest_windows_that_fit():
    found = fitted_tiles(whole((4096, 4096)), (4096, 4096), 2048, 288, 32, 1500**2)
    assert len(found) == 16 and sum(prod(extent(tile.window)) for tile in found) == (4096 + 6 * 288) ** 2


@given(seed=st.integers(0, 2**63 - 1), top=st.integers(0, 40), first=st.integers(0, 5))
def test_keys_depend_on_position_and_sample_not_on_window_or_batch(seed, top, first):
    rows, columns = latent_keys(seed, 2, range(8), 3, (slice(0, 128), slice(0, 32)))
    part = latent_keys(seed, 2, range(first, 8), 3, (slice(2 * top, 128), slice(16, 32)))
    assert np.array_equal(part[0], rows[:, first:, :, top:])
    assert np.array_equal(part[1], columns[:, first:, :, 8:])
    assert 0 <= rows.min() <= rows.max() < 2**TABLE_BITS
    assert rows[0, 0].max() + MAX_SAMPLES < 2 ** (TABLE_BITS + 1)


def test_samples_planes_and_seeds_are_uncorrelated(model):
    _, noisy = scan((160, 160))
    stack = np.stack([noisy, noisy])
    deviations = []
    for seed in (0, 1):
        result = run(model, stack, samples=48, save_samples=2, seed=seed)
        # A plane holds few independent values of the long-range field, so that correlates by chance.
        fine = np.diff((result.samples - result.mean) / np.sqrt(result.variance))
        deviations += list(fine.reshape(4, -1))
    correlation = np.corrcoef(deviations) - np.eye(8)
    assert np.abs(correlation).max() < 0.05


def test_a_result_depends_on_neither_tile_nor_batch(model, monkeypatch):
    """A ramp under stripes that run the whole length, on a plane that is longer than the halo both ways."""
    rng = np.random.default_rng(0)
    image = np.linspace(-1, 2, 701)[:, None] + rng.normal(size=530) + 0.3 * rng.normal(size=(701, 530))
    at_once = run(model, image, samples=3)
    monkeypatch.setattr(sampling, "_CPU_BATCH_PIXELS", 2**30)
    monkeypatch.setattr(sampling, "_CPU_PIECE", 100)
    tiled = run(model, image, samples=3, tile=250)
    assert np.abs(tiled.mean - at_once.mean).max() < 1e-4
    assert np.abs(tiled.variance - at_once.variance).max() < 1e-4


def test_planes_in_a_batch_give_what_each_gives_alone(model, tmp_path, monkeypatch):
    encoder = onnx.load_from_string(model.bundle.file("encoder.onnx"))
    del encoder.graph.value_info[:]
    for value in (*encoder.graph.input, *encoder.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    files = {"encoder.onnx": encoder.SerializeToString()}
    batched = load_model(
        write_variant(model, tmp_path / "m", files, format_version=2, inputs=Inputs(batch=3)), device="cpu"
    )
    windows = [replace_field(Window.of(scan((20, 30), n)[1]), plane=n) for n in range(5)]
    sizes, encode = [], Model.encode
    monkeypatch.setattr(
        Model, "encode", lambda *given, **named: sizes.append(len(given[1])) or encode(*given, **named)
    )
    alone, together = (
        [(piece.mean, piece.variance) for piece in denoise_windows(one, windows, Settings(samples=3))]
        for one in (model, batched)
    )
    assert sizes == [1] * 5 + [3, 2] and np.allclose(alone, together, atol=1e-5)


def test_many_samples_have_the_written_mean_and_variance(model):
    result = run(model, scan((40, 56))[1], samples=400, save_samples=400)
    assert np.sqrt(np.mean((result.samples.mean(0) - result.mean) ** 2 / result.variance)) < 0.07
    ratio = result.samples.var(0) / result.variance
    assert ratio.mean() == pytest.approx(1, abs=0.05)
    assert ratio.std() < 0.1


def test_a_sample_depends_on_neither_k_nor_the_tile_and_is_no_mean(model, monkeypatch):
    noisy = scan((70, 90))[1]
    monkeypatch.setattr(sampling, "GROUP_SIDE", 50)
    one, many = run(model, noisy, samples=1, save_samples=1), run(model, noisy, save_samples=18, tile=40)
    assert np.allclose(one.samples[0], many.samples[0], atol=1e-4)
    assert 0.6 < np.mean((one.samples[0] - one.mean) ** 2 / one.variance) < 1.6


def test_the_samples_of_two_files_are_uncorrelated(model):
    noisy = scan((96, 96))[1]
    results = [run(model, noisy + step, samples=8, save_samples=8) for step in (0, 1e-3)]
    assert abs(np.corrcoef([(one.samples - one.mean).ravel() for one in results])[0, 1]) < 0.06


def test_a_plain_blend_gives_the_samples_own_moments(model):
    plain = copy.copy(model)
    plain.manifest = replace(model.manifest, blend=Blend(1, 1, 1, plain=True))
    result = run(plain, scan((40, 56))[1], samples=12, save_samples=12)
    assert np.allclose(result.samples.mean(0), result.mean, atol=1e-4)
    assert np.allclose(result.samples.var(0, ddof=1), result.variance, rtol=1e-2)


@given(st.integers(0, BANDS - 1), st.integers(3, BANDS - 1), st.sampled_from([(1, 1), (3, 8), (32, 2)]))
@settings(max_examples=8)
def test_a_field_has_the_variance_that_training_assumes_for_a_box(down, across, box):
    field = ErrorField(0, 0, tuple(np.eye(BANDS**2)[down * BANDS + across]))
    rng = np.random.default_rng(0)
    means = [field.draw(rng, (slice(50, 50 + box[0]), slice(9, 9 + box[1]))).mean() for _ in range(300)]
    assert np.mean(np.square(means)) == pytest.approx(
        box_gains(box[0])[down] * box_gains(box[1])[across], rel=0.3
    )


@pytest.mark.parametrize("settings", [{"fast": True}, {"samples": 1}, {"samples": 2}, {"samples": 30}])
def test_the_error_falls_and_the_variance_is_usable_at_any_k(model, settings):
    clean, noisy = scan((192, 192))
    result = run(model, noisy, **settings)
    error = (result.mean + result.offsets[0] - clean) ** 2
    assert error.mean() < 0.1 * np.mean((noisy - clean) ** 2)
    assert 0.5 < result.variance.mean() / error.mean() < 2.5
    assert np.mean(error < 1.645**2 * result.variance) > 0.8


@given(count=st.integers(2, 40), weight=st.floats(0, 1))
def test_sums_give_the_moments_and_a_positive_variance(count, weight):
    deviations = np.random.default_rng(count).normal(0.2, 0.5, (count, 3, 4)).astype(np.float32)
    sums = Sums(count, deviations.sum(0), (deviations**2).sum(0))
    shift, spread = sums.moments()
    assert np.allclose(shift, deviations.mean(0), atol=1e-5)
    assert np.allclose(spread, deviations.var(0, ddof=1), atol=1e-5)
    one_pass = Estimate(np.zeros((3, 4), np.float32), np.full((3, 4), 0.1, np.float32))
    assert (combine(one_pass, sums, Blend(weight, weight, 1)).variance > 0).all()


def test_the_encoder_runs_once_for_all_samples(model, monkeypatch):
    calls, encode = [], model.encode
    monkeypatch.setattr(model, "encode", lambda *given, **named: calls.append(1) or encode(*given, **named))
    (piece,) = denoise_windows(model, [Window.of(scan((64, 64))[1])], Settings(samples=70))
    assert [group.numbers for group in piece.samples(range(3, 32))] == [
        range(3, 15),
        range(15, 30),
        range(30, 32),
    ]
    assert len(calls) == 1


def test_out_of_memory_retries_with_smaller_tiles(model, monkeypatch):
    _, noisy = scan((150, 130))
    expected = run(model, noisy, samples=2)

    def cramped(model, windows, *rest):
        if max(extent(windows[0].tile.core)) > room:
            raise DeviceMemoryError("full")
        return denoise_windows(model, windows, *rest)

    monkeypatch.setattr(tasks, "denoise_windows", cramped)
    room = 80
    assert np.allclose(run(model, noisy, samples=2).mean, expected.mean, atol=1e-4)
    room = 8
    with pytest.raises(DeviceMemoryError):
        run(model, noisy, samples=2)


@pytest.mark.parametrize(
    "wrong",
    [{"samples": 0}, {"seed": -1}, {"tile": 3}, {"save_samples": 101}, {"fast": True, "save_samples": 1}],
)
def test_settings_out_of_range_are_refused(wrong):
    with pytest.raises(UsageError):
        Settings(**wrong)
