"""Line plots and histograms as inline SVG."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from structnoise_infer.arrays import Array
from structnoise_infer.report.markup import Html, figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_WIDTH, _LEFT, _RIGHT, _PLOT_HEIGHT, _LINE = 480, 62, 456, 200, 18
_LETTER = 6.6


@dataclass(frozen=True)
class Series:
    """One curve. Points that are not finite, or not positive on a log axis, leave gaps."""

    label: str
    x: ArrayLike
    y: ArrayLike
    dashed: bool = False
    dots: bool = False


def line_plot(
    series: Sequence[Series],
    caption: str,
    *,
    x_label: str,
    y_label: str,
    log_y: bool = False,
    x_text: Callable[[float], str] = "{:g}".format,
) -> Html:
    """A figure with axes and a legend. `x_text` writes the label of a tick."""
    curves = [_points(one, log_y) for one in series]
    drawn = np.concatenate([np.empty((0, 2)), *curves])
    drawn = drawn[np.isfinite(drawn).all(axis=1)]
    x_range, y_range = _range(drawn[:, 0], 0), _range(drawn[:, 1], 0.05)
    legend, top = _legend(series)
    bottom = top + _PLOT_HEIGHT

    parts = [legend]
    for tick in _ticks(*x_range):
        at = np.interp(tick, x_range, (_LEFT, _RIGHT))
        parts += [_rule(f"M{at:.1f} {top}V{bottom}"), _text(at, bottom + 16, x_text(tick), "middle")]
    for tick in _log_ticks(*y_range) if log_y else _ticks(*y_range):
        at = np.interp(np.log10(tick) if log_y else tick, y_range, (bottom, top))
        parts += [_rule(f"M{_LEFT} {at:.1f}H{_RIGHT}"), _text(_LEFT - 6, at + 4, f"{tick:g}", "end")]
    parts += [
        _rule(f"M{_LEFT} {top}V{bottom}H{_RIGHT}", "#4d5866"),
        _text((_LEFT + _RIGHT) / 2, bottom + 34, x_label, "middle"),
        f'<g transform="rotate(-90)">{_text(-(top + bottom) / 2, 12, y_label, "middle")}</g>',
    ]
    for one, curve, colour in zip(series, curves, cycle(_COLOURS)):
        x, y = (
            np.interp(curve[:, 0], x_range, (_LEFT, _RIGHT)),
            np.interp(curve[:, 1], y_range, (bottom, top)),
        )
        parts.append(_curve(x, y, one, colour))
    height = bottom + 42
    svg = (
        f'<svg width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" font-size="12" role="img" '
        f'aria-label="{escape(caption)}">{"".join(parts)}</svg>'
    )
    return figure(Html(svg), caption)


def histogram(
    edges: Array, counts: Mapping[str, Array], caption: str, *, x_label: str, log_y: bool = False
) -> Html:
    """Outlines of histograms that share their bin `edges`, each scaled to a density."""
    series = [
        Series(label, np.repeat(edges, 2)[1:-1], np.repeat(found / (found.sum() or 1) / np.diff(edges), 2))
        for label, found in counts.items()
    ]
    return line_plot(series, caption, x_label=x_label, y_label="density", log_y=log_y)


def _points(series: Series, log_y: bool) -> Array:
    points = np.column_stack([np.asarray(series.x, np.float64), np.asarray(series.y, np.float64)])
    if log_y:
        y = points[:, 1]
        points[:, 1] = np.log10(np.where(y > 0, y, np.nan))
    points[~np.isfinite(points).all(axis=1)] = np.nan
    return points


def _range(values: Array, margin: float) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    size = max(abs(low), abs(high), 1e-30)
    pad = margin * (high - low) if high - low > 1e-12 * size else max(1.0, 1e-6 * size)
    return low - pad, high + pad


def _ticks(low: float, high: float) -> list[float]:
    """At most seven round values."""
    power = 10 ** np.floor(np.log10((high - low) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6.001)
    return [float(n * step) for n in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    if high - low < 1:
        return _ticks(10**low, 10**high)
    factors = (1, 2, 5) if high - low < 2.5 else (1,)
    powers = range(int(np.floor(low)), int(np.ceil(high)), int((high - low) // 7) + 1)
    values = [factor * 10.0**power for power in powers for factor in factors]
    return [value for value in values if low <= np.log10(value) <= high]


def _legend(series: Sequence[Series]) -> tuple[str, int]:
    """The legend, wrapped above the plot, and the height that it takes."""
    parts, x, y = [], float(_LEFT), _LINE // 2
    for one, colour in zip(series, cycle(_COLOURS)):
        width = 38 + _LETTER * len(one.label)
        if x > _LEFT and x + width > _WIDTH:
            x, y = _LEFT, y + _LINE
        parts += [_curve(np.array([x, x + 20]), np.full(2, y), one, colour), _text(x + 26, y + 4, one.label)]
        x += width
    return "".join(parts), y + _LINE


def _curve(x: Array, y: Array, series: Series, colour: str) -> str:
    shown = np.isfinite(y)
    joined = np.concatenate([[False], shown])[:-1]
    points = [(f"{x[n]:.1f} {y[n]:.1f}", joined[n]) for n in np.flatnonzero(shown)]
    line = "".join(f"{'L' if follows else 'M'}{point}" for point, follows in points)
    dashes = ' stroke-dasharray="5 4"' if series.dashed else ""
    path = f'<path d="{line}" fill="none" stroke="{colour}" stroke-width="1.6"{dashes}/>'
    if not series.dots:
        return path
    dots = "".join(f"M{point}h0" for point, _ in points)
    return f'{path}<path d="{dots}" stroke="{colour}" stroke-width="6" stroke-linecap="round"/>'


def _rule(path: str, colour: str = "#e6eaee") -> str:
    return f'<path d="{path}" fill="none" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
