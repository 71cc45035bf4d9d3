"""Adapt a general model of format 1, which corrects a Wiener estimate, to one channel of one file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer.adaptive.calibration import Darks
from structnoise_infer.adaptive.sample import Window, read_sample, stacked
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.adaptation import Adaptation
from structnoise_infer.engine.bands import Filters
from structnoise_infer.engine.model import Model
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.images import Image
from structnoise_infer.images.windows import MIN_PIXELS, MIN_SIDE, TOO_FEW, is_flat, saturated
from structnoise_infer.stats.periodograms import GRID, RADIUS, Periodograms, describe
from structnoise_infer.verdict import Verdict

# In the sd of the file's values. Pixels past three times this are passed through.
_RANGE = 10
_CLIPPED, _SPECIMEN = 0.3, 0.5
# Two equally bright windows whose noise differs by this factor in power have not the same noise.
_UNEVEN, _UNEVEN_SHARE = 9, 0.2
# Noise under this share of the file's power is not judged: it may be the specimen's grain.
_FAINT = 0.01


@dataclass(frozen=True)
class _Sample:
    """Windows of one shape that are not constant. NaN marks pixels that are missing or `saturated`."""

    windows: list[Float32]
    saturated: float

    @classmethod
    def of(cls, sample: list[Window], saturation: float | None) -> _Sample:
        windows, shares = [], []
        for raw in stacked(sample):
            full = saturated(raw, saturation)
            if np.isfinite(raw).mean() > 0.3 and not is_flat(raw):
                windows.append(np.where(full | np.isinf(raw), np.float32("nan"), raw))
                shares.append(full.mean())
        return cls(windows, float(np.mean(shares or 0)))


def adapt_wiener(model: Model, image: Image, channel: int, calibration: Darks | None) -> Adaptation:
    scan = _Sample.of(read_sample(image, channel), image.saturation)
    darks = _Sample.of(calibration.windows, calibration.saturation) if calibration else None
    if calibration and darks and sum(np.isfinite(one).sum() for one in darks.windows) < MIN_PIXELS:
        raise calibration.unusable()
    offset = float(np.nanmean(darks.windows, dtype=np.float64)) if darks else 0.0
    if not scan.windows:
        # No filter touches a constant, and with so narrow a range all other pixels are passed through.
        still = Normalisation(offset, 0.0, 1e-6, 0.0, 0.0, 0.0, keeps_offset=darks is None)
        problem = "its pixels are constant or missing, with no noise to remove"
        flat = np.ones((2, *RADIUS.shape), np.float32)
        return Adaptation(still, Verdict("failed", (problem,), {}), flat[0] * np.float32(1e-12), spectra=flat)

    level, sd, windows = _centred(scan.windows)
    dark_power = None
    if darks:
        _, dark_sd, frames = _centred(darks.windows)
        dark_power = Periodograms.of(frames * np.float32(dark_sd / sd))
    power = Periodograms.of(windows)
    spectra = read_spectra(model, power, dark_power)
    unit = Filters(*spectra).unit
    norm = Normalisation(
        offset,
        level - offset,
        unit * sd,
        0.0,
        level - offset - _RANGE * sd,
        level - offset + _RANGE * sd,
        keeps_offset=darks is None,
    )
    # The reader knows the noise's share of a peak better than the peak's height.
    noise = float(np.mean(power.mean * spectra[0] / spectra.sum(axis=0)))
    figures = {
        "median": level,
        "noise_sd": sd * noise**0.5,
        "white_noise_sd": sd * float(np.sqrt(np.median(spectra[0]))),
    }
    problems = _problems(scan, windows, power, dark_power, noise)
    if dark_power and _holds_specimen(model, dark_power):
        problems += ("the calibration frames show a specimen or a scene, and must be recorded with no light",)
    too_few = min(windows.shape[1:]) < MIN_SIDE or np.isfinite(windows).sum() < MIN_PIXELS
    verdict = Verdict("failed" if problems else "passed", problems, figures)
    verdict = Verdict("not checked", (TOO_FEW,), figures) if too_few else verdict
    return Adaptation(norm, verdict, spectra[0] * np.float32(sd**2), spectra=spectra / np.float32(unit**2))


def read_spectra(model: Model, scan: Periodograms, darks: Periodograms | None) -> Float32:
    """The noise's and the signal's power."""
    features, base = describe(scan, darks)
    return np.asarray(base * np.exp(model.read(features)["log_shares"][0]), np.float32)


def _centred(windows: Sequence[Float32]) -> tuple[float, float, Float32]:
    """The median, an sd that stray pixels do not raise, and the windows in those terms, less such pixels."""
    values = np.array(windows, np.float64)
    present = values[np.isfinite(values)]
    low, level, high = np.quantile(present, [0.0005, 0.5, 0.9995], method="nearest")
    sd = float(np.clip(present, low, high).std()) or 1.0
    values = (values - level) / sd
    return float(level), sd, np.where(np.abs(values) <= 3 * _RANGE, values, np.nan).astype(np.float32)


def _problems(
    scan: _Sample, windows: Float32, power: Periodograms, darks: Periodograms | None, noise: float
) -> tuple[str, ...]:
    problems = []
    if scan.saturated > _CLIPPED:
        problems.append(f"{scan.saturated:.0%} of its pixels are saturated")
    if len(np.unique(windows[:8][np.isfinite(windows[:8])])) <= 2:
        problems.append("it holds only two values (a mask, or single photons?)")
    grain = _grain(power)
    ranked = grain[np.argsort(np.nan_to_num(windows).mean(axis=(1, 2)))]
    jumps = np.abs(np.diff(np.log(ranked))) > np.log(_UNEVEN)
    if noise > _FAINT and len(jumps) >= 8 and jumps.mean() > _UNEVEN_SHARE:
        problems.append(
            "its noise changes from place to place or plane to plane (several gains or detectors?)"
        )
    if darks and (ratio := np.median(_grain(darks)) / np.median(grain)) > 1.5:
        problems.append(f"the calibration frames have {ratio**0.5:.2g} times its noise (another gain?)")
    return tuple(problems)


def _holds_specimen(model: Model, darks: Periodograms) -> bool:
    noise, signal = read_spectra(model, darks, None).mean(axis=(1, 2))
    return bool(signal > _SPECIMEN * noise)


def _grain(power: Periodograms) -> Array:
    """Each window's power at fine detail, where there is little but noise."""
    fine: Array = np.median(power.power[:, RADIUS > 40 / GRID], axis=1) + 1e-20
    return fine
