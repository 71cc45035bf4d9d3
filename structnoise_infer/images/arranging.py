"""From a file's own axes to TCZYX: defaults, the user's override, and one series per position."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from structnoise_infer.errors import UsageError
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.image import Fingerprints, Image
from structnoise_infer.images.limits import MAX_SERIES, check_array, check_limit, check_size
from structnoise_infer.images.metadata import Channel, Step
from structnoise_infer.images.request import Request
from structnoise_infer.images.shortfall import whole_part
from structnoise_infer.images.stored import Stored

_ORDER = "TCZYX"
_SPACE = "ZYX"


def arrange(request: Request | None, arrays: Sequence[Stored], override: str | None) -> list[Image]:
    """The images in the arrays of one input, numbered in order. An array in memory has no `request`."""
    fingerprints = Fingerprints()
    images: list[Image] = []
    for declared in arrays:
        check_array(declared.pixels.shape, declared.pixels.dtype)
        stored = whole_part(declared, allowed=bool(request and request.partial))
        letters = _default_letters(stored) if override is None else _given_letters(stored, override)
        series = partial(_series, request, stored, len(images), fingerprints, _planes(declared))
        found = list(series(letters, note_rows=override is None))
        if override is not None and (recorded := _recorded_letters(stored.axes, letters)):
            pairs = zip(found, series(recorded, note_rows=False), strict=True)
            found = [replace(image, as_recorded=frames) for image, frames in pairs]
        images += found
    if not images:
        raise RefusalError("holds no image")
    return images


def _series(
    request: Request | None,
    stored: Stored,
    first: int,
    fingerprints: Fingerprints,
    declared_planes: int | None,
    letters: str,
    *,
    note_rows: bool,
) -> Iterator[Image]:
    lengths = stored.pixels.shape
    behind = _dimensions_by_axis(letters)
    shape = tuple(math.prod(lengths[d] for d in dimensions) for dimensions in behind.values())
    check_size(math.prod(shape[:-2]), *shape[-2:])
    others = [d for d in range(len(lengths)) if not any(d in dimensions for dimensions in behind.values())]
    check_limit(math.prod(lengths[d] for d in others), MAX_SERIES, "series")

    steps, channels = _steps(stored, behind), _channels(stored, behind.get("C", ()))
    rows = stored.axes[behind["Y"][0]]
    note = [f"(rows are {rows})"] if note_rows and rows not in "YQ" else []
    for number, position in enumerate(itertools.product(*(range(lengths[d]) for d in others)), first):
        where = [f"{letters[d]}{at}" for d, at in zip(others, position, strict=True) if lengths[d] > 1]
        yield Image(
            path=request.path if request else None,
            series=number,
            name=" ".join([stored.name, *where, *note]).strip(),
            axes="".join(behind),
            shape=shape,
            dtype=stored.pixels.dtype.newbyteorder("="),
            scales={axis: step.size for axis, step in steps.items()},
            units={axis: step.unit for axis, step in steps.items() if step.unit},
            translation={axis: step.start for axis, step in steps.items() if step.start},
            channel_details=channels,
            files=stored.files,
            saturation=_saturation(stored),
            padding=_padding(stored),
            is_result=stored.is_result,
            dataset=stored.dataset,
            declared_planes=declared_planes,
            as_recorded=None,
            request=request,
            _stored=stored,
            _dimensions=tuple(behind.values()),
            _position=dict(zip(others, position, strict=True)),
            _fingerprints=fingerprints,
        )


def _planes(declared: Stored) -> int | None:
    return declared.shortfall.held.size if declared.shortfall else None


def _recorded_letters(own: str, given: str) -> str | None:
    """For `given` such as YZX, which takes one row from each frame of a stack: ZYX. Otherwise None."""
    if "Y" not in own or own.find("X") != given.find("X"):
        return None
    rows, stack = own.index("Y"), given.index("Y")
    if stack >= rows or given[rows] not in "TZ":
        return None
    return given.translate(str.maketrans("Y" + given[rows], given[rows] + "Y"))


def _channels(stored: Stored, dimensions: tuple[int, ...]) -> tuple[Channel, ...]:
    """The file's own, unless the user's axes make other dimensions the channels."""
    count = math.prod(stored.pixels.shape[d] for d in dimensions)
    applies = len(stored.channels) == count and all(stored.axes[d] in "CS" for d in dimensions)
    return stored.channels if applies else (Channel(),) * count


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
    """A renamed axis keeps its step if both names are of space: Z renamed to Y, but not Z to T."""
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
    return _value(stored, top) if stored.slope > 0 else None


def _padding(stored: Stored) -> tuple[float, float] | None:
    if stored.padding is None:
        return None
    low, high = sorted(_value(stored, end) for end in stored.padding)
    return low, high


def _value(stored: Stored, number: float) -> float:
    """Rounded as the pixels are, so that a pixel which stores `number` compares equal."""
    return float(np.float32(number * stored.slope + stored.intercept))
