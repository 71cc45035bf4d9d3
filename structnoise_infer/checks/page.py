"""The HTML page of a calibration check."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from structnoise_infer import report as html
from structnoise_infer.checks.comparing import Test
from structnoise_infer.checks.darks import EDGES, Direct
from structnoise_infer.checks.history import PastCheck
from structnoise_infer.report import Html, Series
from structnoise_infer.report.markup import Tone
from structnoise_infer.verdict import ADVICE, Status
from structnoise_infer.version import __version__

_HEADLINES: dict[Status, tuple[Tone, str]] = {
    "passed": ("good", "Passed: the learned noise describes these frames"),
    "failed": ("bad", "Failed: the learned noise does not describe these frames"),
    "not checked": ("unsure", "Not checked: nothing is known about the fit"),
}
_FRAMES, _LEARNED = "these frames", "the model's calibration"
_DIRECTIONS = ("down the columns", "along the rows")
_REACH = 32
_SHOWN = 10
_DAY = 86400


def render(
    record: PastCheck, tests: Sequence[Test], found: Direct | None, known: Direct, past: Sequence[PastCheck]
) -> bytes:
    """`past` holds the earlier checks of the same model and channel."""
    parts = [html.banner(*_HEADLINES[record.status], record.problems)]
    if record.status == "failed":
        parts.append(html.paragraph(ADVICE))
    parts.append(_facts(record))
    if found is not None:
        parts += [*_tests(tests), *_autocorrelation(found, known), *_spectrum(found, known)]
        counts = {_FRAMES: found.histogram, _LEARNED: known.histogram}
        caption = "Pixel values, less the model's offset and fixed pattern."
        plot = html.histogram(EDGES, counts, caption, x_label="value (learned noise sd)", log_y=True)
        parts += [html.heading("Histogram"), html.gallery(plot)]
    if past:
        parts += _drift(sorted([*past, record], key=lambda one: one.time.timestamp()))
    return html.page("Calibration check", *parts)


def _facts(record: PastCheck) -> Html:
    more = len(record.inputs) - _SHOWN
    inputs = ", ".join(record.inputs[:_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return html.table(
        [
            ("Frames", inputs + ("" if record.channel is None else f", channel {record.channel}")),
            ("Pixels used", f"{record.figures['pixels']:,.0f}"),
            ("Model", f"{record.model} ({record.fingerprint[:12]})"),
            ("Checked", f"{record.time:%Y-%m-%d %H:%M %Z}, by structnoise {__version__}"),
        ]
    )


def _tests(tests: Sequence[Test]) -> list[Html]:
    rows = [
        (
            *(test.label, f"{test.found:.4g}", f"{test.expected:.4g}", f"{test.misfit:.2f}"),
            "ok" if test.misfit <= 1 else "DIFFERS",
        )
        for test in tests
    ]
    return [
        html.heading("Tests"),
        html.paragraph(
            "The misfit is a difference over its limit, so that above 1 fails. An innovation is the error of "
            "the noise model's prediction of a pixel, over the predicted sd."
        ),
        html.table(rows, ("statistic", _FRAMES, _LEARNED, "misfit", "")),
    ]


def _autocorrelation(found: Direct, known: Direct) -> list[Html]:
    now, before = (one.covariance.correlation(_REACH) for one in (found, known))
    lags = np.arange(_REACH + 1)
    plots = [
        html.line_plot(
            [
                Series(_FRAMES, lags, a[_REACH:, _REACH]),
                Series(_LEARNED, lags, b[_REACH:, _REACH], dashed=True),
            ],
            f"Autocorrelation {direction}.",
            x_label="lag (pixels)",
            y_label="correlation",
        )
        for direction, a, b in zip(_DIRECTIONS, (now, now.T), (before, before.T), strict=True)
    ]
    maps = {"These frames": now, "The model's calibration": before, "The difference": now - before}
    pictures = [
        html.picture(html.diverging(values, 0.5), f"{name}.", 4 * len(values))
        for name, values in maps.items()
    ]
    scale = (
        f"All lags up to {_REACH} pixels, from blue (−0.5) to red (0.5). Green lags do not fit in a frame."
    )
    return [
        html.heading("Autocorrelation"),
        html.gallery(*plots),
        html.paragraph(scale),
        html.gallery(*pictures),
    ]


def _spectrum(found: Direct, known: Direct) -> list[Html]:
    now, before = found.covariance.spectrum(known.covariance), known.covariance.spectrum(found.covariance)
    positive = known.covariance.frequencies >= 0
    frequencies = known.covariance.frequencies[positive]
    plots = [
        html.line_plot(
            [
                Series(_FRAMES, frequencies, now.mean(axis=1 - axis)[positive]),
                Series(_LEARNED, frequencies, before.mean(axis=1 - axis)[positive], dashed=True),
            ],
            f"Power spectrum {direction}.",
            x_label="frequency (cycles a pixel)",
            y_label="power (learned noise variance)",
            log_y=True,
        )
        for axis, direction in enumerate(_DIRECTIONS)
    ]
    logs = np.log10(np.maximum([now, before], 1e-6))
    low, high = logs[1].min() - 0.1, logs[1].max()
    pictures = [
        html.picture(html.grey(logs[0], low, high), "These frames.", 256),
        html.picture(html.grey(logs[1], low, high), "The model's calibration.", 256),
        html.picture(html.diverging(logs[0] - logs[1], 1), "Their ratio: blue 0.1, red 10.", 256),
    ]
    scale = "All frequencies, with zero at the centre, on a logarithmic scale. Hum shows as a pair of dots."
    return [html.heading("Spectrum"), html.gallery(*plots), html.paragraph(scale), html.gallery(*pictures)]


def _drift(records: Sequence[PastCheck]) -> list[Html]:
    days = np.array([record.time.timestamp() / _DAY for record in records])
    style = "%Y-%m-%d" if days[-1] - days[0] > 6 else "%d %b %H:%M"

    def column(name: str) -> list[float]:
        return [record.figures.get(name, np.nan) for record in records]

    def plot(label: str, now: Sequence[float], guide: Series) -> Html:
        return html.line_plot(
            [Series("each check", days, now, dots=True), guide],
            f"The {label} over time.",
            x_label="date (UTC)",
            y_label=label,
            x_text=lambda day: format(datetime.fromtimestamp(day * _DAY, UTC), style),
        )

    plots = [
        plot(label, column(key), Series(_LEARNED, days, column(f"{key}_expected"), dashed=True))
        for key, label in (("offset", "offset"), ("sd", "noise sd"), ("nll", "negative log-likelihood"))
        if np.isfinite(column(key)).any()
    ]
    worst = [
        max((value for name, value in record.figures.items() if name.endswith("_misfit")), default=np.nan)
        for record in records
    ]
    plots.append(plot("largest misfit", worst, Series("limit", days, np.ones(len(days)), dashed=True)))
    rows = [
        (f"{record.time:%Y-%m-%d %H:%M}", record.status, "; ".join(record.problems[:1]))
        for record in records[: -_SHOWN - 1 : -1]
    ]
    return [
        html.heading("Drift"),
        html.gallery(*plots),
        html.table(rows, ("latest checks (UTC)", "verdict", "")),
    ]
