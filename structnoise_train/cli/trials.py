"""The commands for trials with a known truth."""

from pathlib import Path
from typing import Annotated

import typer

from structnoise_infer.cli import options
from structnoise_infer.cli.display import print_json, say
from structnoise_train.cli.shared import require_extra

app = typer.Typer()


@app.command()
def simulate(
    clean: Annotated[
        list[str], typer.Argument(metavar="CLEAN...", help="Clean images: files, folders or globs.")
    ],
    recipe: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="scmos, ct, stripes, gaussian, brown, poisson, bernoulli, text, impulse, hdr or kspace.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="FOLDER", help="The folder for noisy.tif, second.tif, truth.tif and the rest."),
    ],
    size: Annotated[
        int | None, typer.Option(metavar="N", help="Cut the images into squares of this side.")
    ] = None,
    calibration_frames: Annotated[
        int, typer.Option(metavar="N", help="How many frames of noise alone.")
    ] = 64,
    axes: options.Axes = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Add a known kind of noise to clean images."""
    require_extra("scipy", "PIL")
    from structnoise_train import simulate as library

    made = library.simulate(
        clean, recipe, out, seed=seed, calibration_frames=calibration_frames, size=size, axes=axes
    )
    written = (made.noisy, made.second, made.truth, made.calibration, made.mask)
    say(f"Wrote {', '.join(path.name for path in written if path)} in {out}.")
    if json:
        print_json(made)


@app.command()
def evaluate(
    result: Annotated[Path, typer.Argument(help="A store that `denoise` wrote.")],
    truth: Annotated[Path, typer.Argument(help="The same images without noise.")],
    axes: options.Axes = None,
    json: options.Json = False,
) -> None:
    """Score a result, and its variance, against the truth."""
    require_extra("scipy")
    from dataclasses import asdict

    from structnoise_train import evaluate as library

    scores = library.evaluate(result, truth, axes=axes)
    if json:
        print_json(scores)
        return
    for name, value in asdict(scores).items():
        if name != "regions":
            typer.echo(f"{name:15} {'-' if value is None else round(value, 3)}")
    for one in scores.regions or ():
        size = f"{one.rows}×{one.columns} means"
        typer.echo(f"{size:15} coverage90 {one.coverage90:.2f}, variance_ratio {one.variance_ratio:.2f}")
