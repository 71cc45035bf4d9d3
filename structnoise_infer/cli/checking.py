"""The `check` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from structnoise_infer.cli import options
from structnoise_infer.cli.display import print_json, say
from structnoise_infer.errors import InputError, MismatchError

app = typer.Typer()


@app.command()
def check(
    calibration: Annotated[
        list[str],
        typer.Argument(help="Darks, or what the model learned its noise from: files, folders or globs."),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="The trained model to test. Needed unless STRUCTNOISE_MODEL or `models use` names one.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="F.html", help="Write the verdict and plots as one HTML page.")
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append to this file. The report then shows drift.")
    ] = None,
    channel: options.Channel = None,
    axes: options.Axes = None,
    stack: options.Stack = False,
    dataset: options.Dataset = None,
    partial: options.Partial = False,
    origin: options.Origin = None,
    json: options.Json = False,
) -> None:
    """Test whether a model's learned noise still describes calibration frames.

    Exits 0 if it does, 3 if it does not, and 1 if the frames are too few to tell.
    """
    from structnoise_infer import checks

    verdict = checks.check(
        calibration,
        model,
        channel=channel,
        axes=axes,
        stack=stack,
        dataset=dataset,
        partial=partial,
        origin=origin,
        report=report,
        history=history,
    )
    if json:
        print_json(asdict(verdict) | {"message": verdict.message, "report": report})
    if report is not None:
        say(f"report: {report}")
    if verdict.status != "passed":
        raise (MismatchError if verdict.status == "failed" else InputError)(verdict.message)
    figures = verdict.figures
    found = [
        f"{label} {figures[key]:.5g} (learned {figures[f'{key}_expected']:.5g})"
        for key, label in (("offset", "offset"), ("sd", "noise sd"))
        if key in figures
    ]
    say(f"passed: {verdict.message} {', '.join(found).capitalize()}.")
