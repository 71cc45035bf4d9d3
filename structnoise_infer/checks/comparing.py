"""Compare calibration frames with a model's reference, and name what differs.

A statistic fails when it has moved both further than matters and further than chance explains.
"""

from dataclasses import dataclass, replace

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.checks.darks import LAGS, TRANSPOSED, Direct, Scored, Summary
from structnoise_infer.checks.hum import Peak, strongest_new_peak
from structnoise_infer.checks.reference import Reference
from structnoise_infer.frozen.manifest import Normalisation

OFFSET_TOLERANCE = 0.1
_DIRECT_TOLERANCE = np.array([OFFSET_TOLERANCE, 0.07, *[0.08] * len(LAGS)])
_SCORED_TOLERANCE = np.array([0.08, 0.05, 0.05, 0.05, 0.07, *[0.06] * len(LAGS)])
# What one row can add to each statistic's sum down a column, where a frame or a stripe begins: its pixels
# have no context. That is allowed for in frames of another size than the reference's.
_DIRECT_EDGE = np.array([0, 0, *map(max, LAGS)])
_SCORED_EDGE = np.array([4.0, *[0.8] * (4 + len(LAGS))])
# Per statistic, so that the two dozen together stay well under 1% of false alarms.
_SIGMAS = 4.0
# With wider limits than this, a gain of 1.2 could pass.
_WIDEST_GAIN = 0.15


@dataclass(frozen=True)
class Test:
    """`misfit` is the difference over its limit, so that above 1 fails. `problem` then says what differs."""

    key: str
    label: str
    found: float
    expected: float
    misfit: float
    problem: str


@dataclass(frozen=True)
class Comparison:
    """`sharp` is whether the data suffices for a pass to mean something."""

    tests: tuple[Test, ...]
    sharp: bool


def compare(norm: Normalisation, reference: Reference, direct: Direct, scored: Scored) -> Comparison:
    # A pattern absorbs some noise of the darks that it was taken from, and adds as much to all others.
    slack = 1 / reference.pattern_frames if reference.pattern_frames else 0.0
    edge = abs(1 / scored.side - 1 / reference.scored.side)
    direct_limits = _limits(
        direct.summary, reference.direct.summary, _DIRECT_TOLERANCE + slack + edge * _DIRECT_EDGE
    )
    # The noise model takes out what ties blocks together, so there every block counts.
    now, before = (replace(one.summary, independent=one.summary.blocks) for one in (scored, reference.scored))
    scored_limits = _limits(now, before, _SCORED_TOLERANCE + slack + edge * _SCORED_EDGE)
    tests: tuple[Test, ...] = (
        *_direct_tests(norm, direct.summary.mean, reference.direct.summary.mean, direct_limits),
        _peak_test(strongest_new_peak(direct, reference.direct)),
        *_scored_tests(scored.summary.mean, reference.scored.summary.mean, scored_limits),
    )
    if norm.keeps_offset:
        tests = tuple(test for test in tests if test.key != "offset")
    return Comparison(tests, min(direct_limits[1], scored_limits[4]) <= _WIDEST_GAIN + slack)


def _limits(found: Summary, known: Summary, tolerance: Array) -> Array:
    """The scatter is the reference's, so that unsteady frames cannot widen their own limits."""
    smaller = max(1, known.block_pixels / found.block_pixels)
    by_blocks = known.block_sd**2 * (smaller / found.independent + 1 / known.independent)
    by_frames = known.frame_sd**2 * (1 / found.frames + 1 / known.frames)
    # Student's t for the same tail, since the scatter is itself an estimate.
    freedom = max(known.blocks - 1, 1)
    sigmas = np.sqrt(freedom * np.expm1(_SIGMAS**2 / (freedom - 0.5)))
    limits: Array = np.hypot(tolerance, sigmas * np.sqrt(np.maximum(by_blocks, by_frames)))
    return limits


def _direct_tests(norm: Normalisation, found: Array, known: Array, limits: Array) -> list[Test]:
    misfit = np.abs(found - known) / limits
    offset, usual_offset = (norm.offset + norm.scale * values[0] for values in (found, known))
    sd, usual_sd = (norm.scale * np.exp(values[1]) for values in (found, known))
    worst = int(misfit[2:].argmax())
    now, before = found[2:], known[2:]
    if np.abs(now[TRANSPOSED] - before).max() < np.abs(now - before).max() / 3:
        cause = "transposed or turned by 90°?"
    elif np.abs(now).max() < np.abs(before).max() / 4:
        cause = "the noise is nearly white: another detector?"
    else:
        cause = "another detector or readout mode, or light on it?"
    return [
        Test(
            *("offset", "offset", offset, usual_offset, misfit[0]),
            f"the offset is {offset:.5g}, not {usual_offset:.5g}, "
            f"a shift of {found[0] - known[0]:+.2g} noise sd (another black level, or stray light?)",
        ),
        Test(
            *("sd", "noise sd", sd, usual_sd, misfit[1]),
            f"the noise sd is {sd:.4g}, {sd / usual_sd:.3g} times the learned {usual_sd:.4g} (another gain?)",
        ),
        Test(
            *(
                "autocorrelation",
                f"autocorrelation {_at(worst)}",
                now[worst],
                before[worst],
                misfit[2 + worst],
            ),
            f"the autocorrelation {_at(worst)} is {now[worst]:z.2f}, not {before[worst]:z.2f} ({cause})",
        ),
    ]


def _scored_tests(found: Array, known: Array, limits: Array) -> list[Test]:
    misfit = np.abs(found - known) / limits
    moment, lag = (first + int(misfit[first:last].argmax()) for first, last in ((1, 4), (5, None)))
    aspect = ("width", "skew", "tails")[moment - 1]
    rms, usual_rms = np.exp(found[4]), np.exp(known[4])
    return [
        Test(
            *("nll", "negative log-likelihood (nats a pixel)", found[0], known[0], misfit[0]),
            f"the negative log-likelihood is {found[0]:z.2f} nats a pixel, not {known[0]:z.2f}",
        ),
        Test(
            *("calibration", f"calibration of the predictions ({aspect})"),
            *(found[moment], known[moment], misfit[moment]),
            f"the predicted distributions are miscalibrated in their {aspect}",
        ),
        Test(
            *("innovation_rms", "rms of the innovations", rms, usual_rms, misfit[4]),
            f"the unpredictable part of the noise is {rms / usual_rms:.3g} times as strong as learned",
        ),
        Test(
            *(
                "whiteness",
                f"correlation of the innovations {_at(lag - 5)}",
                found[lag],
                known[lag],
                misfit[lag],
            ),
            f"the innovations are not white: their correlation {_at(lag - 5)} is {found[lag]:z.2f}, "
            f"not {known[lag]:z.2f}",
        ),
    ]


def _peak_test(peak: Peak) -> Test:
    return Test(
        *("hum", "rms of the strongest new spectral peak (noise sd)", peak.rms, 0, peak.misfit),
        f"the spectrum has a new peak of {peak.rms:.2g} noise sd, at {peak.down:.3f} cycles a pixel down "
        f"and {peak.across:.3f} across (hum or interference?)",
    )


def _at(lag: int) -> str:
    down, across = LAGS[lag]
    steps = [f"{down} down"] * bool(down) + [f"{abs(across)} {'left' if across < 0 else 'right'}"] * bool(
        across
    )
    return f"({', '.join(steps)})"
