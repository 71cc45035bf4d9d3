"""Adapt the general model to one channel of one file, and judge whether it can serve it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structnoise_infer.adaptive.bands import Filters
from structnoise_infer.adaptive.periodograms import GRID, RADIUS, Periodograms, describe, spans
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks.verdict import Verdict
from structnoise_infer.checks.windows import MIN_PIXELS, MIN_SIDE, TOO_FEW, is_flat, places
from structnoise_infer.images import Image
from structnoise_infer.manifest import Normalisation
from structnoise_infer.model import Model

_WINDOWS = 96
# In the sd of the file's values. Pixels past three times this are passed through.
_RANGE = 10
_CLIPPED, _SPECIMEN = 0.3, 0.5
# Two equally bright windows whose noise differs by this factor in power have not the same noise.
_UNEVEN, _UNEVEN_SHARE = 9, 0.2
# Noise under this share of the file's power is not judged: it may be the specimen's grain.
_FAINT = 0.01


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What `Model.adapted` needs. `spectra` are the noise's and the signal's power, standardised."""

    normalisation: Normalisation
    spectra: Float32
    verdict: Verdict

    @property
    def noise_spectrum(self) -> Float32:
        """In input units squared."""
        return np.asarray(self.spectra[0] * np.float32(self.normalisation.scale) ** 2, np.float32)


@dataclass(frozen=True)
class Sample:
    """Windows of one shape that are not constant. NaN marks pixels that are missing or `saturated`."""

    windows: list[Float32]
    saturated: float

    @classmethod
    def of(cls, image: Image, channel: int | None) -> "Sample":
        windows, saturated = [], []
        for index, box in places(image, channel, _WINDOWS, *map(spans, image.shape[-2:])):
            raw = image.read(index, *box)
            full = raw >= (np.inf if image.saturation is None else image.saturation)
            if np.isfinite(raw).mean() > 0.3 and not is_flat(raw):
                windows.append(np.where(full | np.isinf(raw), np.float32("nan"), raw))
                saturated.append(full.mean())
        return cls(windows, float(np.mean(saturated or 0)))


def adapt(model: Model, scan: Sample, darks: Sample | None = None) -> Adaptation:
    """The same file always gives the same adaptation. With `darks`, their mean is the offset to remove."""
    offset = float(np.nanmean(darks.windows, dtype=np.float64)) if darks else 0.0
    if not scan.windows:
        # No filter touches a constant, and with so narrow a range all other pixels are passed through.
        still = Normalisation(offset, 0.0, 1e-6, 0.0, 0.0, 0.0, keeps_offset=darks is None)
        problem = "its pixels are constant or missing, with no noise to remove"
        return Adaptation(still, np.ones((2, *RADIUS.shape), np.float32), Verdict("failed", (problem,), {}))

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
    return Adaptation(
        norm,
        spectra / np.float32(unit**2),
        Verdict("not checked", (TOO_FEW,), figures) if too_few else verdict,
    )


def read_spectra(model: Model, scan: Periodograms, darks: Periodograms | None) -> Float32:
    """The noise's and the signal's power."""
    features, base = describe(scan, darks)
    return base * model.read_shares(features)


def _centred(windows: Sequence[Float32]) -> tuple[float, float, Float32]:
    """The median, an sd that stray pixels do not raise, and the windows in those terms, less such pixels."""
    values = np.array(windows, np.float64)
    present = values[np.isfinite(values)]
    low, level, high = np.quantile(present, [0.0005, 0.5, 0.9995], method="nearest")
    sd = float(np.clip(present, low, high).std()) or 1.0
    values = (values - level) / sd
    return float(level), sd, np.where(np.abs(values) <= 3 * _RANGE, values, np.nan).astype(np.float32)


def _problems(
    scan: Sample, windows: Float32, power: Periodograms, darks: Periodograms | None, noise: float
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
