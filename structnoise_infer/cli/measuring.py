"""The `measure` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from structnoise_infer.cli import display
from structnoise_infer.cli.flags import InputFlags, with_flags

app = typer.Typer()


@app.command()
@with_flags
def measure(
    scan: Annotated[Path, typer.Argument(readable=False, help="The noisy scan.")],
    labels: Annotated[
        Path, typer.Argument(readable=False, help="A label image: one plane for all, or one for each.")
    ],
    flags: InputFlags,
    out: Annotated[
        Path | None, typer.Option(metavar="F.csv", readable=False, help="Default: standard output.")
    ] = None,
    background: Annotated[
        int | None, typer.Option(metavar="N", help="Subtract this label's mean; 0 is all that is unlabelled.")
    ] = None,
    ratio: Annotated[
        tuple[int, int] | None, typer.Option(metavar="A B", help="Divide channel A by B, counted from 0.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier table.")] = False,
) -> None:
    """Write the mean of each label in each plane, with its sd and 90% interval, as CSV."""
    chosen = flags.input_options()
    from structnoise_infer.measuring.regions import Measurement, measurements
    from structnoise_infer.measuring.table import csv_lines, write_csv

    def rows() -> Iterator[Measurement]:
        with display.progress() as chosen["progress"]:
            yield from measurements(scan, labels, background=background, ratio=ratio, **chosen)

    if out:
        write_csv(rows(), out, overwrite=overwrite)
        display.say(f"{scan}: wrote {out}")
    else:
        # Not while a progress bar holds the terminal.
        typer.echo("".join(csv_lines(rows())), nl=False)
