"""The flags that `denoise`, `watch` and `measure` share, each declared once."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from structnoise_infer.cli import options
from structnoise_infer.errors import UsageError
from structnoise_infer.settings import DEFAULT_CONTEXT, DEFAULT_SAMPLES, Dtype, Settings, Stripes

if TYPE_CHECKING:
    from structnoise_infer.jobs.job import FileOptions, InputOptions

Samples = Annotated[
    int | None, typer.Option(metavar="K", help=f"Posterior samples to average. Default: {DEFAULT_SAMPLES}.")
]
Calibration = Annotated[
    str | None,
    typer.Option(metavar="DARKS", help="For the general model: a file of frames with no specimen."),
]
StripesOption = Annotated[
    Stripes,
    typer.Option(
        help="auto removes only what cannot be a specimen. rows or columns: whatever runs that way is noise "
        "(curtains, shadows, drift). none keeps all structure."
    ),
]
KeepGrain = Annotated[
    bool, typer.Option("--keep-grain", help="Remove only the structured noise, as a stripe filter does.")
]
Context = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help=f"Planes on each side in T or Z, used if they help; 0 for none. Default: {DEFAULT_CONTEXT}.",
    ),
]
Preview = Annotated[
    bool, typer.Option("--preview", help="Also write a picture: input, result, what was removed, and sd.")
]
DtypeOption = Annotated[
    Dtype,
    typer.Option(help="The mean's type. input rounds it to the input's own, and counts what is clipped."),
]
Fast = Annotated[bool, typer.Option("--fast", help="Use the one-pass estimate, which draws no samples.")]
SaveSamples = Annotated[int, typer.Option(metavar="N", help="Also keep the first N single samples.")]
Tile = Annotated[int, typer.Option(metavar="N", help="The largest tile side. Smaller needs less memory.")]
Channels = Annotated[
    list[str] | None,
    typer.Option(
        "--channel",
        metavar="N[=MODEL]",
        help="Denoise this channel, counted from 0, perhaps with its own model. Repeat it for more. "
        "Default: all.",
    ),
]
AllowMismatch = Annotated[
    bool, typer.Option("--allow-mismatch", help="Write a result, marked, even if the fit check fails.")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a damaged result, or one of another input or settings.")
]
Threads = Annotated[
    int, typer.Option(min=0, max=1024, metavar="N", help="CPU cores to compute on; 0 takes all.")
]
LowPriority = Annotated[bool, typer.Option("--low-priority", help="Give way to other programs.")]
Format = Annotated[Literal["zarr", "tiff"], typer.Option(help="OME-Zarr or OME-TIFF.")]
ZarrVersion = Annotated[Literal["0.4", "0.5"], typer.Option(help="The OME-Zarr version.")]


@dataclass(frozen=True)
class InputFlags:
    model: options.Model = None
    calibration: Calibration = None
    stripes: StripesOption = "auto"
    keep_grain: KeepGrain = False
    context: Context = None
    samples: Samples = None
    seed: options.Seed = Settings.seed
    device: options.Device = "auto"
    tile: Tile = Settings.tile
    axes: options.Axes = None
    stack: options.Stack = False
    dataset: options.Dataset = None
    partial: options.Partial = False
    channels: Channels = None
    origin: options.Origin = None
    allow_mismatch: AllowMismatch = False
    threads: Threads = 0

    def input_options(self) -> InputOptions:
        """It also sets the process up, so call it before numpy is imported."""
        if self.threads:
            os.environ["OPENBLAS_NUM_THREADS"] = str(self.threads)
        return {
            "model": self.model,
            "calibration": self.calibration,
            "settings": self.settings(),
            "device": self.device,
            "threads": self.threads,
            "axes": self.axes,
            "stack": self.stack,
            "dataset": self.dataset,
            "partial": self.partial,
            "channels": _parse_channels(self.channels) if self.channels else None,
            "allow_mismatch": self.allow_mismatch,
        }

    def settings(self) -> Settings:
        return Settings(
            samples=self.samples,
            seed=self.seed,
            tile=self.tile,
            origin=self.origin,
            stripes=self.stripes,
            keep_grain=self.keep_grain,
            context=self.context,
        )


@dataclass(frozen=True)
class FileFlags(InputFlags):
    fast: Fast = False
    save_samples: SaveSamples = 0
    preview: Preview = False
    overwrite: Overwrite = False
    format: Format = "zarr"
    dtype: DtypeOption = "float32"
    zarr_version: ZarrVersion = "0.4"
    low_priority: LowPriority = False

    def file_options(self) -> FileOptions:
        """The same holds for this one."""
        if self.low_priority:
            from structnoise_infer.priority import lower_priority

            lower_priority()
        return {
            **self.input_options(),
            "overwrite": self.overwrite,
            "preview": self.preview,
            "format": self.format,
            "zarr_version": self.zarr_version,
        }

    def settings(self) -> Settings:
        return replace(super().settings(), fast=self.fast, save_samples=self.save_samples, dtype=self.dtype)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of the command's parameter `flags`, a dataclass, as options of their own."""
    own = dict(inspect.signature(command).parameters)
    kind = own.pop("flags").annotation
    shared = inspect.signature(kind).parameters
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own.values(), *shared.values())]

    @wraps(command)
    def run(**given: Any) -> None:
        command(flags=kind(**{name: given.pop(name) for name in shared}), **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def _parse_channels(given: list[str]) -> dict[int, str | None]:
    channels: dict[int, str | None] = {}
    for text in given:
        found = re.fullmatch(r"(\d{1,7})(?:=(.+))?", text)
        if not found or int(found[1]) in channels:
            raise UsageError(f"--channel {text}: give each channel once, as N or N=MODEL, counted from 0.")
        channels[int(found[1])] = found[2]
    return channels
