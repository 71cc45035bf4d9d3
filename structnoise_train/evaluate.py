"""Scores of a result against its ground truth."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy.ndimage import minimum_filter, uniform_filter

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError
from structnoise_infer.images import Image, open_images
from structnoise_train.regions import LEAST_SAMPLES, Region, score_regions

type _Stored = zarr.Array[Any]

_SSIM_WINDOW = 7
_Z90 = 1.645
_LEAST_VARIANCE = 1e-30


@dataclass(frozen=True)
class Scores:
    """A figure is None where it is undefined, as the last three are without a variance.

    psnr: dB, each plane against its own truth's max - min, then averaged; constant planes are left out.
    ssim: the same planes and ranges, in uniform windows of 7 × 7 (Wang et al., 2004).
    slope: of the truth fitted on the result; 1 for a true posterior mean.
    bias: the mean error over the truth's sd.
    variance_ratio: the mean variance over the mean squared error; 1 is honest, less is overconfident.
    coverage90: the share of pixels whose truth is within 1.645 sd; 0.9 is honest.
    sharpness: nats a pixel that the variance gains on the best constant one; above 0 is useful.
    pixels, left_out: how many were scored, and how many were not finite in one of the arrays.
    regions: the samples' error bars for means of boxes, if the result holds at least five samples.
    """

    psnr: float | None
    ssim: float | None
    slope: float | None
    bias: float | None
    variance_ratio: float | None
    coverage90: float | None
    sharpness: float | None
    pixels: int
    left_out: int
    regions: tuple[Region, ...] | None = None


def score(mean: Array, variance: Array | None, truth: Array) -> Scores:
    """Score arrays of one shape (..., H, W)."""
    shapes = [array.shape for array in (mean, variance, truth) if array is not None]
    if len(set(shapes)) > 1 or truth.ndim < 2:
        raise InputError(f"the arrays have shapes {shapes}; give images of one shape")
    return _score_planes(
        (mean[index], None if variance is None else variance[index], truth[index])
        for index in np.ndindex(truth.shape[:-2])
    )


def evaluate(result_store: str | Path, truth_file: str | Path, *, axes: str | None = None) -> Scores:
    """Score a result store against a truth in any readable format, plane by plane.

    `axes` names the truth's stored dimensions, in place of its own labels.
    """
    mean, variance, samples = _open_result(Path(result_store))
    with open_images(truth_file, axes=axes) as images:
        if len(images) != 1:
            raise InputError(f"{truth_file}: holds {len(images)} series; give a truth with one")
        truth = images[0].as_recorded or images[0]
        if _squeezed(truth.shape) != _squeezed(mean.shape):
            raise InputError(
                f"{truth_file}: has shape {truth.shape}, but the result has {mean.shape}; "
                "give the truth of the image that was denoised"
            )
        scores = _score_planes(
            (_plane(mean, here), None if variance is None else _plane(variance, here), known)
            for here, known in _truths(mean, truth)
        )
        if len(samples) < LEAST_SAMPLES:
            return scores
        planes = (
            (_plane(mean, here) - known, map(partial(_plane, index=here), samples))
            for here, known in _truths(mean, truth)
        )
        return replace(scores, regions=score_regions(planes))


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*(length for length in shape[:-2] if length > 1), *shape[-2:])


def _open_result(path: Path) -> tuple[_Stored, _Stored | None, list[_Stored]]:
    try:
        mean = zarr.open_array(path / "0", mode="r")
        variance = zarr.open_array(path / "variance/0", mode="r") if (path / "variance").exists() else None
        samples = [zarr.open_array(one, mode="r") for one in path.joinpath("samples").glob("*/0")]
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: is no whole result; give a store that denoise wrote") from error
    if variance is not None and variance.shape != mean.shape:
        raise InputError(f"{path}: its variance has another shape than its image; denoise again")
    return mean, variance, samples


def _truths(mean: _Stored, truth: Image) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each plane's index in the result, and its truth."""
    for here, there in zip(np.ndindex(mean.shape[:-2]), np.ndindex(truth.shape[:-2]), strict=True):
        yield here, truth.read(there)


def _plane(stored: _Stored, index: tuple[int, ...]) -> Array:
    try:
        return np.asarray(stored[index])
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{stored.store}: plane {index} is damaged ({error}); denoise again") from error


def _score_planes(planes: Iterable[tuple[Array, Array | None, Array]]) -> Scores:
    counts, centres, scatters, honesty, psnrs, ssims = [], [], [], [], [], []
    seen = 0
    for mean, variance, truth in planes:
        valid = np.isfinite(mean) & np.isfinite(truth) & (variance is None or np.isfinite(variance))
        seen += valid.size
        if not valid.any():
            continue
        pair = np.array([mean[valid], truth[valid]], np.float64)
        squared = (pair[0] - pair[1]) ** 2
        centre = pair.mean(axis=1)
        # Scatter about each plane's own centre keeps its digits under a large offset.
        centred = pair - centre[:, None]
        counts.append(len(squared))
        centres.append([*centre, squared.mean()])
        scatters.append(centred @ centred.T)
        if span := float(np.ptp(pair[1])):
            psnrs.append(10 * np.log10(span**2 / squared.mean()) if squared.any() else np.inf)
            ssims += _ssim(mean, truth, valid, span)
        if variance is not None:
            stated = np.maximum(variance[valid].astype(np.float64), _LEAST_VARIANCE)
            loss = np.log(stated) + squared / stated
            honesty.append([stated.mean(), np.mean(squared < _Z90**2 * stated), loss.mean()])
    if not counts:
        raise InputError("no pixel is finite in both the result and the truth; check the files")

    pixels = sum(counts)
    result_mean, truth_mean, mse = np.average(centres, axis=0, weights=counts)
    between = np.array(centres)[:, :2] - (result_mean, truth_mean)
    covariance = (sum(scatters) + (between.T * counts) @ between) / pixels
    ratio = coverage = sharpness = None
    if honesty:
        stated_mean, coverage, mean_loss = map(float, np.average(honesty, axis=0, weights=counts))
        ratio = _quotient(stated_mean, mse)
        sharpness = float(np.log(mse) + 1 - mean_loss) / 2 if mse else None
    return Scores(
        psnr=_quotient(sum(psnrs), len(psnrs)),
        ssim=_quotient(sum(ssims), len(ssims)),
        slope=_quotient(covariance[0, 1], covariance[0, 0]),
        bias=_quotient(result_mean - truth_mean, np.sqrt(covariance[1, 1])),
        variance_ratio=ratio,
        coverage90=coverage,
        sharpness=sharpness,
        pixels=pixels,
        left_out=seen - pixels,
    )


def _quotient(above: float, below: float) -> float | None:
    return float(above / below) if below else None


def _ssim(mean: Array, truth: Array, valid: Array, span: float) -> list[float]:
    """The plane's SSIM over windows that hold valid pixels only; empty if there is no such window."""
    whole = minimum_filter(valid, _SSIM_WINDOW, mode="constant", cval=False)
    if not whole.any():
        return []

    def local(plane: Array) -> Array:
        return np.asarray(uniform_filter(plane, _SSIM_WINDOW)[whole])

    x, y = (np.where(valid, plane, 0).astype(np.float64) / span for plane in (mean, truth))
    level_x, level_y = local(x), local(y)
    powers = level_x**2 + level_y**2
    unbiased = _SSIM_WINDOW**2 / (_SSIM_WINDOW**2 - 1)
    variances = unbiased * (local(x * x + y * y) - powers)
    covariance = unbiased * (local(x * y) - level_x * level_y)
    luminance = (2 * level_x * level_y + 0.01**2) / (powers + 0.01**2)
    return [float(np.mean(luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)))]
