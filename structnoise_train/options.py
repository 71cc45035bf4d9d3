"""What a caller chooses about a training run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from msgspec import Struct

from structnoise_infer.images.request import Reading
from structnoise_infer.settings import Stripes
from structnoise_train.config import PRESETS, Config

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class Observer:
    """`progress` gets a stage's name and the share of all the time that is spent; `note` gets news."""

    progress: Callable[[str, float], None] = lambda stage, done: None
    note: Callable[[str], None] = lambda message: None


class Recipe(Struct, frozen=True, kw_only=True):
    """All that decides what a run learns. Inputs are absolute paths.

    The noise comes from `calibration`, `repeats` or the file `noise_model`, or else from `noisy`.
    `start` names a general model to begin with. With a `loss` the run learns from pairs, and not the noise.
    """

    noisy: tuple[str, ...] = ()
    calibration: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()
    noise_model: str | None = None
    flats: tuple[str, ...] = ()
    gain: float | None = None
    stripes: Stripes = "auto"
    channel: int | None = None
    axes: str | None = None
    stack: bool = False
    dataset: str | None = None
    partial: bool = False
    config: Config
    seed: int = 0
    start: str | None = None
    loss: str | None = None
    targets: tuple[str, ...] = ()
    mask: tuple[str, ...] = ()
    kspace: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(self.axes, self.dataset, self.partial, self.stack)


class Keywords(TypedDict, total=False):
    """`Options`, as the keyword arguments of the training functions."""

    config: Config
    channel: int | None
    axes: str | None
    stack: bool
    dataset: str | None
    partial: bool
    seed: int
    device: str
    credit: str
    notes: str
    overwrite: bool
    fallback: bool
    observer: Observer | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every way to train takes. Without `fallback`, a model that fails the gate is exported anyway."""

    config: Config = PRESETS["compact"]
    channel: int | None = None
    axes: str | None = None
    stack: bool = False
    dataset: str | None = None
    partial: bool = False
    seed: int = 0
    device: str = "auto"
    credit: str = ""
    notes: str = ""
    overwrite: bool = False
    fallback: bool = True
    observer: Observer | None = None

    def recipe(self) -> Recipe:
        """One that has no inputs yet."""
        return Recipe(
            config=self.config,
            channel=self.channel,
            axes=self.axes,
            stack=self.stack,
            dataset=self.dataset,
            partial=self.partial,
            seed=self.seed,
        )


def absolute(paths: Paths) -> tuple[str, ...]:
    return tuple(str(Path(path).absolute()) for path in ([paths] if isinstance(paths, str | Path) else paths))
