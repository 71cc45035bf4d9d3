"""One input, and how the user wants it read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from structnoise_infer.images.guard import RefusalError

Frames = Literal["projections", "flats", "darks"]
_LISTED = 8


@dataclass(frozen=True)
class Request:
    """If there are `slices`, they are read as one stack, and `path` only names it.

    `frames` chooses within a tomography file, which keeps its flats and darks beside the projections.
    With `indexed`, no palette is applied, as a label image needs.
    """

    path: Path
    axes: str | None = None
    dataset: str | None = None
    partial: bool = False
    slices: tuple[Path, ...] = ()
    frames: Frames = "projections"
    indexed: bool = False

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.slices or (self.path,)

    def absolute(self) -> Request:
        return replace(self, path=self.path.absolute(), slices=tuple(path.absolute() for path in self.slices))


@dataclass(frozen=True)
class Reading:
    """The options `--axes`, `--dataset`, `--partial` and `--stack`. `indexed` is the request's."""

    axes: str | None = None
    dataset: str | None = None
    partial: bool = False
    stack: bool = False
    indexed: bool = False

    def request(self, path: Path, slices: tuple[Path, ...] = ()) -> Request:
        return Request(path, self.axes, self.dataset, self.partial, slices, indexed=self.indexed)


def choose_dataset(shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    """Among a file's arrays, the one that the user named, or else the only one that can be an image."""
    if wanted is not None and wanted in shapes:
        return wanted
    images = {name: shape for name, shape in shapes.items() if sum(length > 1 for length in shape) > 1}
    if wanted is None and len(images) == 1:
        return next(iter(images))
    if not images:
        raise RefusalError("holds no array of numbers with rows and columns")
    listed = ", ".join(f"{name} {shape}" for name, shape in list(images.items())[:_LISTED])
    more = f" and {len(images) - _LISTED:,} more" if len(images) > _LISTED else ""
    found = f"holds {len(images):,} arrays" if wanted is None else f"has no array {wanted!r}"
    raise RefusalError(f"{found}; name one with --dataset: {listed}{more}")
