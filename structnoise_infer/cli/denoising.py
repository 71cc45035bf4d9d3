"""The `denoise` and `watch` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from structnoise_infer.cli import display, options, outcomes
from structnoise_infer.cli.flags import FileFlags, with_flags

if TYPE_CHECKING:
    from structnoise_infer.images.finding import LeftOut
    from structnoise_infer.jobs.job import Outcome

app = typer.Typer()


@app.command()
@with_flags
def denoise(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, folders or globs.")],
    flags: FileFlags,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="A folder, or for one input a name ending in .zarr. Default: beside the input.",
        ),
    ] = None,
    workers: Annotated[int, typer.Option(metavar="N", help="Compute on up to this many GPUs.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on this Dask cluster.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Denoise images, and write each one's mean and variance as OME-Zarr."""
    chosen = flags.file_options()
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
@with_flags
def watch(
    folder: Annotated[Path, typer.Argument(readable=False, help="The folder that the instrument writes to.")],
    flags: FileFlags,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where results go. Default: beside the inputs.")
    ] = None,
    settle: Annotated[
        float, typer.Option(metavar="SECONDS", help="Seconds for which a file must not have changed.")
    ] = 10.0,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="Seconds between looks at the folder.")
    ] = 2.0,
    json: Annotated[
        bool, typer.Option("--json", help="Write each outcome to stdout as a JSON line.")
    ] = False,
) -> None:
    """Denoise files as an instrument finishes them, until Ctrl-C."""
    chosen = flags.file_options()
    import msgspec

    from structnoise_infer.jobs.watch import watch as watch_folder

    advised = False

    def report(outcome: Outcome) -> None:
        nonlocal advised
        outcomes.report(outcome)
        if outcomes.adapted(outcome) and not advised:
            display.say(outcomes.TRAIN_YOUR_OWN)
            advised = True
        if json:
            typer.echo(msgspec.json.encode(outcomes.as_json(outcome)))
        if display.console().is_terminal:
            chosen["progress"]("waiting for files", 0)

    def report_left_out(left_out: LeftOut) -> None:
        outcomes.report_left_out(left_out)
        if json:
            typer.echo(msgspec.json.encode(outcomes.left_out_as_json(left_out)))

    display.say(f"watching {folder}; stop with Ctrl-C")
    with display.progress() as chosen["progress"]:
        watch_folder(
            folder,
            out,
            on_outcome=report,
            on_left_out=report_left_out,
            settle=settle,
            interval=interval,
            **chosen,
        )
