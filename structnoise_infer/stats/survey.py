"""What the general model must know of a whole file: its level, its unit, its direction and its spectra."""

from dataclasses import dataclass

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.settings import Stripes
from structnoise_infer.stats.periodograms import FEATURES, Periodograms, describe

PLANES = FEATURES + 5
KNEE = 4.0
"""The networks see detail through an asinh that is linear up to about this many units."""
_STRAY_SD, _RUN, _BLUR = 30, 16, 16
_QUANTILE_PIXELS = 2**15


@dataclass(frozen=True, eq=False)
class Survey:
    """`level`, `sd` and `unit` are in input units. The networks see (input - level) / unit.

    They expect stripes to run down the columns, so a `turned` file is transposed for them, and so are its
    spectra. `features` is the reader's input, and `base` the spectrum that its outputs are shares of.
    """

    level: float
    sd: float
    unit: float
    turned: bool
    features: Float32
    base: Float32

    @property
    def brightness_gain(self) -> float:
        """Scales a standardised image to an sd of about 1."""
        return self.unit / (self.sd + self.unit)


def survey(planes: Float32, darks: Float32 | None, stripes: Stripes) -> Survey:
    """`planes` and `darks` are (N, H, W), and NaN where a pixel is not to be used."""
    level, sd, values = _centred(planes)
    unit = _unit(values) + 1e-5
    values /= np.float32(unit)
    turned = stripes == "rows" or (stripes != "columns" and _lasting(values.mT) > _lasting(values))
    values = np.ascontiguousarray(values.mT) if turned else values
    dark_power = None
    if darks is not None:
        _, dark_sd, frames = _centred(darks)
        dark_power = Periodograms.of((frames.mT if turned else frames) * np.float32(dark_sd / (sd * unit)))
    power = Periodograms.of(values)
    features, base = describe(power, dark_power)
    more: list[float | Array] = [
        stripes in ("rows", "columns"),
        stripes == "none",
        np.log(base + 1e-5),
        Periodograms.of(_detail(values)).mean,
        min(4, len(power.power) * np.prod(power.shape) / 2**17),
    ]
    features = np.concatenate(
        [features, np.array([np.broadcast_to(one, base.shape) for one in more])], dtype=np.float32
    )
    return Survey(level, sd, sd * unit, turned, features, base)


def _centred(planes: Float32) -> tuple[float, float, Float32]:
    """The mean and sd, and the planes in those terms. Stray pixels count for nothing, and become NaN."""
    present = _thinned(planes[np.isfinite(planes)]).astype(np.float64)
    bulk = np.clip(present, *np.quantile(present, [0.0005, 0.9995], method="nearest"))
    level = float(bulk.mean())
    sd = float(bulk.std()) or float(np.nanstd(planes, dtype=np.float64)) or 1.0
    with np.errstate(over="ignore"):
        values = ((planes - np.float64(level)) / sd).astype(np.float32)
    values[~(np.abs(values) <= max(_STRAY_SD, 0 if bulk.std() else np.inf))] = np.nan
    return level, sd, values


def _thinned(values: Array) -> Array:
    """Enough values for a quantile. They are drawn at random, since a stride could alias with stripes."""
    if values.size <= _QUANTILE_PIXELS:
        return values
    return np.asarray(values[np.random.default_rng(0).integers(values.size, size=_QUANTILE_PIXELS)])


def _unit(values: Float32) -> float:
    """The typical step between neighbours, which edges hardly raise. Single photons are a few units high."""
    squares = [np.diff(values, axis=axis, prepend=values.take([0], axis)) ** 2 for axis in (1, 2)]
    steps = np.sqrt(squares[0] + squares[1])
    steps = steps[np.isfinite(steps)]
    if not steps.any():
        return 0.0
    jump = np.median(_thinned(steps[steps > 0]))
    return float(max(np.sqrt(steps).mean() ** 2, 0.25 * steps.mean(), 0.2 * jump))


def _lasting(values: Float32) -> float:
    """How much of the steps from column to column lasts down the columns."""
    run = min(_RUN, values.shape[1])
    steps = np.nan_to_num(np.diff(values[:, : values.shape[1] // run * run], axis=2)).clip(-KNEE, KNEE)
    means = steps.reshape(len(steps), steps.shape[1] // run, run, steps.shape[2]).mean(2)
    return float(np.abs(means).mean()) if means.size else 0.0


def _detail(values: Float32) -> Float32:
    """The planes less a wide blur, squashed as the encoder squashes what its filters are given."""
    present = np.isfinite(values)
    down, across = (
        np.exp(-0.5 * (np.subtract.outer(*[np.arange(n, dtype=np.float32)] * 2) / _BLUR).clip(-6, 6) ** 2)
        for n in values.shape[1:]
    )
    sums, counts = (down @ one @ across for one in (np.where(present, values, 0), present.astype(np.float32)))
    return np.asarray(KNEE * np.arcsinh((values - sums / np.maximum(counts, 1e-6)) / KNEE), np.float32)
