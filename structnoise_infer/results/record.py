"""The one schema of what a result says about itself."""

from typing import Literal

from msgspec import Struct

from structnoise_infer.settings import Stripes
from structnoise_infer.verdict import Status

KEY = "structnoise"
FORMAT_VERSION = 1

Format = Literal["zarr", "tiff"]
ZarrVersion = Literal["0.4", "0.5"]


class Source(Struct, frozen=True):
    """The input. `corner_sha256` covers the start of the first plane.

    Only `watch` records `pixels_sha256`, by which it later knows a stack that has merely grown.
    `axes` and `shape` are as in the result. With `as_recorded`, the planes that were denoised cut across its
    frames. `slices` counts the files of a stack, and `declared_planes` is set if `--partial` took a part.
    """

    path: str
    sha256: str
    corner_sha256: str
    series: int
    series_name: str
    axes: str
    axes_override: str | None
    shape: tuple[int, ...]
    dtype: str
    pixels_sha256: str | None = None
    dataset: str | None = None
    slices: int | None = None
    declared_planes: int | None = None
    as_recorded: bool = False


class Fit(Struct, frozen=True):
    """A channel's fit check. Figures that JSON cannot hold are None."""

    status: Status
    message: str
    figures: dict[str, float | None]


class Channel(Struct, frozen=True):
    """One channel of the result. `index` counts the input's channels.

    Where the model was `adapted` to the file, the fit check's figures describe the noise that it found.
    `context` is the number of planes on each side, along `context_axis`, that were used.
    """

    index: int
    name: str
    model: str
    model_sha256: str
    offset_removed: float
    fit: Fit
    missing_pixels: int = 0
    outlying_pixels: int = 0
    adapted: bool = False
    copied_pixels: int = 0
    clipped_pixels: int = 0
    context: int = 0
    context_axis: str | None = None


class Record(Struct, frozen=True, kw_only=True):
    """`samples` is K, and 0 for the fast estimate. `fit` is the worst status among the channels.

    `variance` is false for a model with no posterior. `calibration` has the path and the hash of any darks.
    `dtype` is the mean's. `context` is what was asked for, if anything; each channel says what was used.
    """

    format_version: int = FORMAT_VERSION
    container: str
    versions: dict[str, str]
    input: Source
    samples: int
    saved_samples: int
    seed: int
    origin: tuple[int, int] | None
    device: str
    fit: Status
    channels: tuple[Channel, ...]
    channels_left_out: tuple[int, ...]
    variance: bool = True
    calibration: tuple[str, str] | None = None
    stripes: Stripes = "auto"
    keep_grain: bool = False
    dtype: str = "float32"
    context: int | None = None

    def differences(self, other: Record) -> list[str]:
        """What makes `other` another result. The device, tile size and versions only move the rounding."""
        mine, theirs = self.identity(), other.identity()
        if other.context == 0 and not any(channel.context for channel in self.channels):
            del mine["context"]
        return [name for name in mine if mine[name] != theirs[name]]

    def identity(self) -> dict[str, object]:
        return {
            "input": (self.input.sha256, self.input.series, self.input.axes, self.input.shape),
            "dataset": self.input.dataset,
            "axes": (self.input.axes_override, self.input.as_recorded),
            "channels": [channel.index for channel in self.channels],
            "model": [channel.model_sha256 for channel in self.channels],
            "samples": (self.samples, self.saved_samples),
            "calibration": self.calibration and self.calibration[1],
            "stripes": self.stripes,
            "keep-grain": self.keep_grain,
            "dtype": self.dtype,
            "context": self.context,
            "seed": self.seed,
            "origin": self.origin,
            "format": (self.format_version, self.container),
        }
