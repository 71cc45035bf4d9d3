"""Steps, positions and channels, as far as a file states them. What it does not state stays unknown."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

_UNIT_SPELLINGS = {
    "angstrom": "å a\u030a",
    "picometer": "pm",
    "nanometer": "nm",
    "micrometer": "um µm \u03bcm \\u00b5m micron",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "in inches",
    "nanosecond": "ns",
    "microsecond": "us µs \u03bcs \\u00b5s usec",
    "millisecond": "ms msec",
    "second": "s sec",
    "minute": "min",
    "hour": "h hr",
    "day": "d",
}
_UNITS = {
    spelling: name
    for name, short in _UNIT_SPELLINGS.items()
    for spelling in (name, f"{name}s", name.replace("meter", "metre"), *short.split())
} | {"microns": "micrometer"}
_METERS = {
    "angstrom": 1e-10,
    "picometer": 1e-12,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "meter": 1.0,
    "kilometer": 1e3,
    "inch": 0.0254,
}
# How far, in steps, a plane may lie from an even grid. One missing plane moves some by a third or more.
_SLACK_IN_SPACE, _SLACK_IN_TIME = 0.1, 0.25


class Step(NamedTuple):
    """Pixel n along an axis has its centre at `start + n * size`. The unit is its OME-Zarr name."""

    size: float
    unit: str | None
    start: float = 0.0


class Channel(NamedTuple):
    """`colour` is RRGGBB in hex, and wavelengths are in nanometres. `inverted` shows high values dark."""

    name: str = ""
    colour: str | None = None
    excitation: float | None = None
    emission: float | None = None
    inverted: bool = False


COLOURS = {
    "red": "FF0000",
    "green": "00FF00",
    "blue": "0000FF",
    "cyan": "00FFFF",
    "magenta": "FF00FF",
    "yellow": "FFFF00",
    "gray": "FFFFFF",
}


def rgb_channels(samples: int) -> tuple[Channel, ...]:
    """Red, green and blue, and then any alpha."""
    colours = [COLOURS[name] for name in ("red", "green", "blue")]
    return tuple(Channel(colour=colour) for colour in colours + [None] * (samples - 3))


def hex_colour(rgb: Iterable[float]) -> str:
    """From red, green and blue, each 0 to 255."""
    return bytes(min(255, max(0, round(part))) for part in rgb).hex().upper()


def number(stated: Any) -> float | None:
    """None for what is blank, not finite or no number."""
    try:
        value = float(stated)
    except TypeError, ValueError:
        return None
    # Twelve digits, so that 1.08e-7 m does not become 0.10799999999999998 µm.
    return float(f"{value:.12g}") if math.isfinite(value) else None


def positive(stated: Any) -> float | None:
    """Files write 0 or -1 for a size or a wavelength that they do not know."""
    value = number(stated)
    return value if value and value > 0 else None


def unit_name(spelling: str | None) -> str | None:
    return _UNITS.get((spelling or "").strip().lower())


def in_unit(stated: Any, unit: str | None, wanted: str | None) -> float | None:
    """A length in another unit. None unless both units are known lengths."""
    value, old, new = number(stated), unit_name(unit), unit_name(wanted)
    if value is None or old not in _METERS or new not in _METERS:
        return None
    return number(value * _METERS[old] / _METERS[new])


def stated_steps(**stated: tuple[Any, str | None]) -> dict[str, Step]:
    """Steps from (size, unit) by axis letter, without those that stand for 'unknown'."""
    return {
        axis: Step(known, unit_name(unit))
        for axis, (size, unit) in stated.items()
        if (known := positive(size))
    }


def placed(steps: dict[str, Step], **starts: float | None) -> dict[str, Step]:
    """`steps`, with the first pixel's position along some axes, each in its step's unit."""
    return {axis: step._replace(start=number(starts.get(axis)) or 0.0) for axis, step in steps.items()}


def even_spacing(positions: Sequence[float]) -> float | None:
    """The signed distance between planes, or None if they lie on no even grid."""
    return _slope(range(len(positions)), positions, _SLACK_IN_SPACE)


def even_interval(times: Sequence[float], frames: Sequence[int] | None = None) -> float | None:
    """The time between frames, or None if it varies. `frames` numbers the times, if some are left out."""
    return _slope(frames or range(len(times)), times, _SLACK_IN_TIME)


def _slope(numbers: Sequence[int], values: Sequence[float], slack: float) -> float | None:
    if len(values) < 2 or numbers[0] == numbers[-1]:
        return None
    step = (values[-1] - values[0]) / (numbers[-1] - numbers[0])
    grid = values[0] + step * (np.array(numbers) - numbers[0])
    return number(step) if step and np.abs(grid - values).max() <= slack * abs(step) else None
