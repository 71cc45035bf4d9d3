"""From a file's own axes to TCZYX: defaults, the user's override, and one series per position."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from structnoise_infer.errors import UsageError
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.image import Fingerprints, Image
from structnoise_infer.images.limits import MAX_SERIES, check_limit, check_size
from structnoise_infer.images.stored import Step, Stored

_ORDER = "TCZYX"
_SPACE = "ZYX"


def arrange(path: Path | None, arrays: Sequence[Stored], override: str | None) -> list[Image]:
    """The images in the arrays of one file, numbered in order."""
    numbers = itertools.count()
    fingerprints = Fingerprints()
    images = [image for stored in arrays for image in _series(path, stored, override, numbers, fingerprints)]
    if not images:
        raise RefusalError("holds no image")
    return images


def _series(
    path: Path | None,
    stored: Stored,
    override: str | None,
    numbers: Iterator[int],
    fingerprints: Fingerprints,
) -> Iterator[Image]:
    lengths = stored.pixels.shape
    _check_pixels(stored)
    letters = _default_letters(stored) if override is None else _given_letters(stored, override)
    behind = _dimensions_by_axis(letters)
    shape = tuple(math.prod(lengths[d] for d in dimensions) for dimensions in behind.values())
    check_size(math.prod(shape[:-2]), *shape[-2:])
    others = [d for d in range(len(lengths)) if not any(d in dimensions for dimensions in behind.values())]
    check_limit(math.prod(lengths[d] for d in others), MAX_SERIES, "series")

    steps = _steps(stored, behind)
    channels = behind.get("C", ())
    names_fit = channels and len(stored.channel_names) == math.prod(lengths[d] for d in channels)
    names_apply = names_fit and all(stored.axes[d] in "CS" for d in channels)
    rows = stored.axes[behind["Y"][0]]
    note = [f"(rows are {rows})"] if override is None and rows not in "YQ" else []
    for position in itertools.product(*(range(lengths[d]) for d in others)):
        where = [f"{letters[d]}{at}" for d, at in zip(others, position, strict=True) if lengths[d] > 1]
        yield Image(
            path=path,
            series=next(numbers),
            name=" ".join([stored.name, *where, *note]).strip(),
            axes="".join(behind),
            shape=shape,
            dtype=stored.pixels.dtype.newbyteorder("="),
            scales={axis: step.size for axis, step in steps.items()},
            units={axis: step.unit for axis, step in steps.items() if step.unit},
            channel_names=stored.channel_names if names_apply else (),
            files=stored.files,
            saturation=_saturation(stored),
            _stored=stored,
            _dimensions=tuple(behind.values()),
            _position=dict(zip(others, position, strict=True)),
            _fingerprints=fingerprints,
        )


def _check_pixels(stored: Stored) -> None:
    shape, dtype = stored.pixels.shape, stored.pixels.dtype
    if dtype.kind == "c":
        raise RefusalError("holds complex numbers; save the magnitude, or each part as its own image")
    if dtype.kind not in "buif":
        raise RefusalError(f"holds {dtype}, not real numbers")
    if len(shape) < 2 or min(shape) < 1:
        raise RefusalError(f"has shape {shape}; an image needs rows and columns, and no empty axis")


def _default_letters(stored: Stored) -> str:
    letters = stored.axes
    if "Y" not in letters:
        # An XZ section or a line scan over time: the lines of a frame are its rows.
        before = [d for d in range(letters.find("X")) if letters[d] not in "CS"]
        if not before:
            raise RefusalError(f"has axes {letters}, which hold no plane; name them with --axes")
        letters = f"{letters[: before[-1]]}Y{letters[before[-1] + 1 :]}"
    if "X" not in letters:
        raise RefusalError(f"has axes {letters}, which hold no plane; name them with --axes")

    planes, x, samples = letters.partition("X")
    free = [axis for axis in "ZTC" if axis not in letters][: planes.count("Q")]
    for axis in sorted(free, key=_ORDER.index, reverse=True):
        planes = axis.join(planes.rsplit("Q", 1))
    return planes + x + samples.replace("Q", "S")


def _given_letters(stored: Stored, override: str) -> str:
    letters = override.upper()
    if len(set(letters)) < len(letters) or not {"Y", "X"} <= set(letters) <= {*_ORDER, "S"}:
        raise UsageError(f"axes {override!r}: give Y, X and any of T, C and Z, each once, such as ZYX or YXC")
    shape = stored.pixels.shape
    if len(letters) != len(shape):
        raise RefusalError(
            f"axes {override!r} name {len(letters)} dimensions, but it has {len(shape)}: {shape}; "
            "give one letter for each, in that order"
        )
    return letters


def _dimensions_by_axis(letters: str) -> dict[str, tuple[int, ...]]:
    found = {
        axis: tuple(letters.rindex(letter) for letter in ("CS" if axis == "C" else axis) if letter in letters)
        for axis in _ORDER
    }
    return {axis: dimensions for axis, dimensions in found.items() if dimensions}


def _steps(stored: Stored, behind: dict[str, tuple[int, ...]]) -> dict[str, Step]:
    """A step follows its dimension to a new letter, unless that turns a length into a time."""
    was = {axis: stored.axes[dimensions[0]] for axis, dimensions in behind.items()}
    return {
        axis: stored.steps[old]
        for axis, old in was.items()
        if old in stored.steps and (old == axis or (old in _SPACE and axis in _SPACE))
    }


def _saturation(stored: Stored) -> float | None:
    dtype = stored.pixels.dtype
    if dtype.kind == "f":
        return None
    top = 1 if dtype.kind == "b" else int(np.iinfo(dtype).max)
    if stored.bits:
        top = min(top, 2 ** (stored.bits - (dtype.kind == "i")) - 1)
    # Rounded as the pixels are, so that a saturated pixel compares equal.
    return float(np.float32(top * stored.slope + stored.intercept)) if stored.slope > 0 else None
