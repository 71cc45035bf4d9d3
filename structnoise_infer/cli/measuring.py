"""The `measure` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from structnoise_infer.cli import denoising, display, options
from structnoise_infer.settings import Settings

app = typer.Typer()


@app.command()
def measure(
    scan: Annotated[Path, typer.Argument(readable=False, help="The noisy scan.")],
    labels: Annotated[
        Path, typer.Argument(readable=False, help="A label image: one plane for all, or one for each.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="F.csv", readable=False, help="Default: standard output.")
    ] = None,
    background: Annotated[
        int | None, typer.Option(metavar="N", help="Subtract this label's mean; 0 is all that is unlabelled.")
    ] = None,
    ratio: Annotated[
        tuple[int, int] | None, typer.Option(metavar="A B", help="Divide channel A by B, counted from 0.")
    ] = None,
    model: options.Model = None,
    calibration: denoising.Calibration = None,
    stripes: denoising.StripesOption = "auto",
    keep_grain: denoising.KeepGrain = False,
    samples: denoising.Samples = None,
    seed: options.Seed = Settings.seed,
    device: options.Device = "auto",
    tile: denoising.Tile = Settings.tile,
    axes: options.Axes = None,
    channels: denoising.Channels = None,
    origin: options.Origin = None,
    allow_mismatch: denoising.AllowMismatch = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier table.")] = False,
    threads: denoising.Threads = 0,
) -> None:
    """Write the mean of each label in each plane, with its sd and 90% interval, as CSV."""
    from structnoise_infer.measuring.regions import Measurement, measurements
    from structnoise_infer.measuring.table import csv_lines, write_csv

    settings = Settings(
        samples=samples, seed=seed, tile=tile, origin=origin, stripes=stripes, keep_grain=keep_grain
    )

    def rows() -> Iterator[Measurement]:
        with display.progress() as progress:
            yield from measurements(
                scan,
                labels,
                background=background,
                ratio=ratio,
                model=model,
                calibration=calibration,
                settings=settings,
                device=device,
                threads=threads,
                axes=axes,
                channels=denoising.parse_channels(channels) if channels else None,
                allow_mismatch=allow_mismatch,
                progress=progress,
            )

    if out:
        write_csv(rows(), out, overwrite=overwrite)
        display.say(f"{scan}: wrote {out}")
    else:
        # Not while a progress bar holds the terminal.
        typer.echo("".join(csv_lines(rows())), nl=False)
