"""The gate's criteria for a model that learned from noisy images alone."""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from structnoise_infer import Denoised, Settings
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.catalog import BUILT_IN_DEFAULT
from structnoise_infer.engine.model import Model
from structnoise_infer.settings import Stripes
from structnoise_train.data.standardised import Data, Split
from structnoise_train.detector.residuals import FAST, denoise_with
from structnoise_train.export import gate
from structnoise_train.export.gate import Comparison, Criterion, estimate, mean_square
from structnoise_train.unsupervised.made_up_pairs import add_noise

_SIDE = 256
# The planted spots' spacing and sd in pixels, and their peak in noise sd.
_SPACING, _SPOT_SD, _PEAK = 24, 1.5, 4
_MORE_LOST = 0.2
_TIE = 0.01
# The better of two posterior means lies within the other's error bars. Those may be half their true size.
_DISTANCE = 2


def compare(model: Model, data: Data, images: Split, stripes: Stripes) -> Comparison:
    """`model` has no fixed pattern, since the data have had theirs removed."""
    rng, darks = np.random.default_rng(0), data.darks.all
    torch.manual_seed(0)
    side = min(_SIDE, images.held.side, darks.side)
    tiles = gate.held_tiles(images.held.planes, side)
    if np.isfinite(tiles).mean() < 0.1:
        tiles = gate.held_tiles(images.all.planes, side)
    calibration = None
    if data.detector.source == "darks":
        calibration = data.recorded(gate.held_tiles(darks.planes, min(_SIDE, darks.side)), dark=True)

    def both(planes: Float32, settings: Settings = FAST) -> tuple[Denoised, Denoised]:
        told = replace(settings, stripes=stripes)
        return denoise_with(model, planes, settings), denoise_with(
            BUILT_IN_DEFAULT, planes, told, calibration
        )

    inputs = data.recorded(tiles)
    trained, default = results = both(inputs)

    # A sample of each model serves as a truth, turned across the noise, so that it favours neither.
    sampled = both(inputs, Settings(samples=1, save_samples=1))
    truth = np.concatenate([np.asarray(one.samples)[0].mT + one.offsets[0] for one in sampled])
    signal = torch.from_numpy(data.standardised(truth)).to(darks.device)[:, None]
    made_up, mask = add_noise(data, signal.nan_to_num(0), darks, rng)
    noisy = data.recorded(made_up.masked_fill((mask == 0) | signal.isnan(), torch.nan)[:, 0].cpu().numpy())
    # A model that keeps noise makes a rough truth, on which both do badly. So each truth is scored apart.
    errors = np.array(
        [[mean_square(half) for half in np.split(estimate(one) - truth, 2)] for one in both(noisy)]
    )
    ratio = float(np.mean(errors[0] / errors[1]))

    assert default.variance is not None
    bar = max(float(np.nanmean(default.variance, dtype=float)), errors[1, 1])
    distance = mean_square(estimate(trained) - estimate(default)) / bar

    shape, added = _spots(data, estimate(default), rng)
    lost = [
        1
        - float(
            np.nansum((estimate(after) - estimate(before)) * shape) / np.nansum((added + 0 * inputs) * shape)
        )
        for before, after in zip(results, both(inputs + added), strict=True)
    ]
    criteria = (
        gate.light_criterion(results, inputs, noisy - truth),
        gate.range_criterion(results, inputs),
        Criterion("loss of spots that were planted in the images", lost[0], lost[1], lost[1] + _MORE_LOST),
        Criterion("squared distance from the default model, over that one's error", distance, 0, _DISTANCE),
        Criterion("squared error on made-up pairs, over the default model's", ratio, 1, 1 + _TIE),
    )
    return Comparison(inputs, trained, default, criteria)


def _spots(data: Data, signal: Float32, rng: np.random.Generator) -> tuple[Array, Float32]:
    """The shape of a grid of spots, and what they add to the images, with their own shot noise."""
    points = np.zeros(signal.shape, np.float32)
    start = min(_SPACING, signal.shape[-1]) // 2
    points[:, start::_SPACING, start::_SPACING] = 2 * np.pi * _SPOT_SD**2
    shape, norm = gaussian_filter(points, (0, _SPOT_SD, _SPOT_SD)), data.norm
    sd = np.sqrt(norm.scale**2 + norm.gain * np.maximum(np.nan_to_num(signal - norm.offset), 0))
    light = _PEAK * np.maximum(sd, norm.gain / 2) * shape
    return shape, np.asarray(norm.gain * rng.poisson(light / norm.gain) if norm.gain else light, np.float32)
