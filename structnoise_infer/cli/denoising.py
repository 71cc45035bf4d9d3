"""The `denoise` and `watch` commands."""

import os
import re
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from structnoise_infer.cli import display, options, outcomes
from structnoise_infer.errors import UsageError
from structnoise_infer.settings import DEFAULT_SAMPLES, Dtype, Settings, Stripes

if TYPE_CHECKING:
    from structnoise_infer.images.finding import LeftOut
    from structnoise_infer.jobs.job import Options, Outcome

app = typer.Typer()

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


@app.command()
def denoise(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, folders or globs.")],
    model: options.Model = None,
    calibration: Calibration = None,
    stripes: StripesOption = "auto",
    keep_grain: KeepGrain = False,
    preview: Preview = False,
    samples: Samples = None,
    fast: Fast = False,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="A folder, or for one input a name ending in .zarr. Default: beside the input.",
        ),
    ] = None,
    seed: options.Seed = Settings.seed,
    device: options.Device = "auto",
    tile: Tile = Settings.tile,
    axes: options.Axes = None,
    stack: options.Stack = False,
    dataset: options.Dataset = None,
    partial: options.Partial = False,
    channels: Channels = None,
    origin: options.Origin = None,
    save_samples: SaveSamples = 0,
    allow_mismatch: AllowMismatch = False,
    overwrite: Overwrite = False,
    format: Format = "zarr",
    dtype: DtypeOption = "float32",
    zarr_version: ZarrVersion = "0.4",
    threads: Threads = 0,
    workers: Annotated[
        int, typer.Option(metavar="N", help="Processes, which take the GPUs in turn or share out the cores.")
    ] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on this Dask cluster.")
    ] = None,
    low_priority: LowPriority = False,
    json: options.Json = False,
) -> None:
    """Denoise images, and write each one's mean and variance as OME-Zarr."""
    chosen = _prepare(locals())
    from structnoise_infer.jobs.batch import denoise_batch

    with display.progress() as chosen["progress"]:
        found = denoise_batch(
            inputs, out, on_outcome=outcomes.report, workers=workers, scheduler=scheduler, **chosen
        )
    outcomes.summarise(found)
    if any(map(outcomes.adapted, found)):
        display.say(outcomes.TRAIN_YOUR_OWN)
    if json:
        results, left_out = map(outcomes.as_json, found), map(outcomes.left_out_as_json, found.left_out)
        display.print_json({"results": list(results), "left_out": list(left_out)})
    raise typer.Exit(min((outcome.error.exit_code for outcome in found if outcome.error), default=0))


@app.command()
def watch(
    folder: Annotated[Path, typer.Argument(readable=False, help="The folder that the instrument writes to.")],
    model: options.Model = None,
    calibration: Calibration = None,
    stripes: StripesOption = "auto",
    keep_grain: KeepGrain = False,
    preview: Preview = False,
    samples: Samples = None,
    fast: Fast = False,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where results go. Default: beside the inputs.")
    ] = None,
    settle: Annotated[
        float, typer.Option(metavar="SECONDS", help="Seconds for which a file must not have changed.")
    ] = 10.0,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="Seconds between looks at the folder.")
    ] = 2.0,
    seed: options.Seed = Settings.seed,
    device: options.Device = "auto",
    tile: Tile = Settings.tile,
    axes: options.Axes = None,
    stack: Annotated[
        bool, typer.Option("--stack", help="Read each subfolder of slices as one volume or movie.")
    ] = False,
    dataset: options.Dataset = None,
    partial: options.Partial = False,
    channels: Channels = None,
    origin: options.Origin = None,
    save_samples: SaveSamples = 0,
    allow_mismatch: AllowMismatch = False,
    overwrite: Overwrite = False,
    format: Format = "zarr",
    dtype: DtypeOption = "float32",
    zarr_version: ZarrVersion = "0.4",
    threads: Threads = 0,
    low_priority: LowPriority = False,
    json: Annotated[
        bool, typer.Option("--json", help="Write each outcome to stdout as a JSON line.")
    ] = False,
) -> None:
    """Denoise files as an instrument finishes them, until Ctrl-C."""
    chosen = _prepare(locals())
    import msgspec

    from structnoise_infer.jobs import watch as watching

    advised = False

    def report(outcome: "Outcome") -> None:
        nonlocal advised
        outcomes.report(outcome)
        if outcomes.adapted(outcome) and not advised:
            display.say(outcomes.TRAIN_YOUR_OWN)
            advised = True
        if json:
            typer.echo(msgspec.json.encode(outcomes.as_json(outcome)))
        if display.console().is_terminal:
            chosen["progress"]("waiting for files", 0)

    def report_left_out(left_out: "LeftOut") -> None:
        outcomes.report_left_out(left_out)
        if json:
            typer.echo(msgspec.json.encode(outcomes.left_out_as_json(left_out)))

    display.say(f"watching {folder}; stop with Ctrl-C")
    with display.progress() as chosen["progress"]:
        watching.watch(
            folder,
            out,
            on_outcome=report,
            on_left_out=report_left_out,
            settle=settle,
            interval=interval,
            **chosen,
        )


def _prepare(flags: dict[str, Any]) -> "Options":
    """Turn the flags that both commands share into options, and set the process up before numpy loads."""
    settings = Settings(**{field.name: flags[field.name] for field in fields(Settings)})
    if flags["threads"]:
        os.environ["OPENBLAS_NUM_THREADS"] = str(flags["threads"])
    if flags["low_priority"]:
        from structnoise_infer.priority import lower_priority

        lower_priority()
    return {
        "model": flags["model"],
        "calibration": flags["calibration"],
        "settings": settings,
        "device": flags["device"],
        "threads": flags["threads"],
        "axes": flags["axes"],
        "stack": flags["stack"],
        "dataset": flags["dataset"],
        "partial": flags["partial"],
        "channels": parse_channels(flags["channels"]) if flags["channels"] else None,
        "allow_mismatch": flags["allow_mismatch"],
        "overwrite": flags["overwrite"],
        "preview": flags["preview"],
        "format": flags["format"],
        "zarr_version": flags["zarr_version"],
    }


def parse_channels(given: list[str]) -> dict[int, str | None]:
    channels: dict[int, str | None] = {}
    for text in given:
        found = re.fullmatch(r"(\d{1,7})(?:=(.+))?", text)
        if not found or int(found[1]) in channels:
            raise UsageError(f"--channel {text}: give each channel once, as N or N=MODEL, counted from 0.")
        channels[int(found[1])] = found[2]
    return channels
