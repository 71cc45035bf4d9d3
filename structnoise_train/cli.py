"""The commands that need the `train` extra."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from structnoise_infer.cli import options
from structnoise_infer.cli.display import print_json, progress, say
from structnoise_infer.errors import StructnoiseError
from structnoise_infer.settings import Stripes

if TYPE_CHECKING:
    from structnoise_train.training import Observer, Outcome

app = typer.Typer()

Minutes = Annotated[float, typer.Option(metavar="M", help="The time to take, in all.")]
Preset = Annotated[
    str, typer.Option(metavar="NAME", help="compact, large (for a GPU) or paper (the published sizes).")
]
Noise = Annotated[
    str,
    typer.Option(
        metavar="KIND",
        help="The noise model: autoregressive, or the pixel-independent gaussian, mixture or histogram.",
    ),
]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu or cuda[:N].")]
Credit = Annotated[str, typer.Option(metavar="TEXT", help="Credit for the images, kept on the model's card.")]
Notes = Annotated[
    str, typer.Option(metavar="TEXT", help="The detector and its settings, kept on the model's card.")
]
Fallback = Annotated[
    bool,
    typer.Option(
        "--fallback/--no-fallback",
        help="If the trained model fails the gate, export the general one in its place.",
    ),
]
ModelOut = Annotated[Path, typer.Option("--out", metavar="MODEL", help="The model's folder.")]


@app.command()
def train(
    noisy: Annotated[
        list[str], typer.Argument(metavar="NOISY...", help="Noisy images: files, folders or globs.")
    ],
    out: ModelOut,
    calibration: Annotated[
        list[str] | None,
        typer.Option(metavar="DARKS", help="Frames with no specimen, at the same settings. May be repeated."),
    ] = None,
    repeats: Annotated[
        list[str] | None,
        typer.Option(metavar="FILES", help="Frames of one static scene, in their place. May be repeated."),
    ] = None,
    noise_model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file from `train-noise`, in their place.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Begin with a general model, such as `general`."),
    ] = None,
    flats: Annotated[
        list[str] | None, typer.Option(metavar="FILES", help="Evenly lit frames that give the gain.")
    ] = None,
    gain: Annotated[
        float | None,
        typer.Option(metavar="G", help="Noise variance per unit of signal. Default: found from the images."),
    ] = None,
    stripes: Annotated[
        Stripes, typer.Option(help="With images alone: what counts as noise, as in `denoise`.")
    ] = "auto",
    minutes: Minutes = 30,
    preset: Preset = "compact",
    noise: Noise = "autoregressive",
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="refined, or the published hdn, hdn3-6 or divnoising. Default: the preset's."
        ),
    ] = None,
    channel: options.Channel = None,
    axes: options.Axes = None,
    stack: options.Stack = False,
    dataset: options.Dataset = None,
    partial: options.Partial = False,
    seed: options.Seed = 0,
    device: Device = "auto",
    credit: Credit = "",
    notes: Notes = "",
    fallback: Fallback = True,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Learn the noise, train the denoiser and freeze both. Repeat the command to resume it.

    With no darks, repeats or noise model, the noise is found in the images.
    """
    with _session(minutes) as (left, observer):
        from structnoise_train import training
        from structnoise_train.config import configure

        config = configure(preset, noise=noise, method=method)
        outcome = training.train(
            noisy,
            out=out,
            calibration=calibration or (),
            repeats=repeats or (),
            noise_model=noise_model,
            start=start,
            flats=flats or (),
            gain=gain,
            stripes=stripes,
            minutes=left,
            observer=observer,
            config=config,
            channel=channel,
            axes=axes,
            stack=stack,
            dataset=dataset,
            partial=partial,
            seed=seed,
            device=device,
            overwrite=overwrite,
            credit=credit,
            notes=notes,
            fallback=fallback,
        )
    _show(outcome, json)


@app.command()
def train_pairs(
    inputs: Annotated[
        str,
        typer.Argument(
            metavar="INPUTS", help="Noisy images, or repeats of one scene: a file, folder or glob."
        ),
    ],
    out: ModelOut,
    targets: Annotated[
        str | None,
        typer.Argument(metavar="TARGETS", help="The same scenes again, noisy or clean, in the same order."),
    ] = None,
    loss: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="l2 (noise of mean 0), l1 (outliers), l0 (mostly outliers) or hdr (long tails).",
        ),
    ] = "l2",
    mask: Annotated[
        str | None, typer.Option(metavar="FILE", help="An image that is not 0 where a target lacks a pixel.")
    ] = None,
    kspace: Annotated[
        bool,
        typer.Option("--kspace", help="The inputs are undersampled MRI; keep their measured frequencies."),
    ] = False,
    minutes: Minutes = 30,
    preset: Preset = "compact",
    channel: options.Channel = None,
    axes: options.Axes = None,
    stack: options.Stack = False,
    dataset: options.Dataset = None,
    partial: options.Partial = False,
    seed: options.Seed = 0,
    device: Device = "auto",
    credit: Credit = "",
    notes: Notes = "",
    fallback: Fallback = True,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train from two recordings of each scene (Noise2Noise). The model gives no variance."""
    with _session(minutes) as (left, observer):
        from structnoise_train import training
        from structnoise_train.config import configure

        outcome = training.train_pairs(
            inputs,
            targets or (),
            out=out,
            loss=loss,
            mask=mask or (),
            kspace=kspace,
            minutes=left,
            observer=observer,
            config=configure(preset),
            channel=channel,
            axes=axes,
            stack=stack,
            dataset=dataset,
            partial=partial,
            seed=seed,
            device=device,
            overwrite=overwrite,
            credit=credit,
            notes=notes,
            fallback=fallback,
        )
    _show(outcome, json)


@app.command()
def train_noise(
    calibration: Annotated[
        list[str],
        typer.Argument(metavar="DARKS...", help="Frames with no specimen: files, folders or globs."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write, for `train --noise-model`.")],
    repeats: Annotated[
        bool, typer.Option("--repeats", help="The frames are repeats of one static scene.")
    ] = False,
    minutes: Minutes = 3,
    preset: Preset = "compact",
    noise: Noise = "autoregressive",
    channel: options.Channel = None,
    axes: options.Axes = None,
    stack: options.Stack = False,
    dataset: options.Dataset = None,
    partial: options.Partial = False,
    seed: options.Seed = 0,
    device: Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Learn the noise alone, to share between several denoisers."""
    with _session(minutes) as (left, observer):
        from structnoise_train import training
        from structnoise_train.config import configure

        nll = training.train_noise(
            calibration,
            out=out,
            repeats=repeats,
            minutes=left,
            observer=observer,
            config=configure(preset, noise=noise),
            channel=channel,
            axes=axes,
            stack=stack,
            dataset=dataset,
            partial=partial,
            seed=seed,
            device=device,
            overwrite=overwrite,
        )
    if not _leads():
        return
    say(f"Wrote {out}. Held-out NLL: {nll:.3f} nats per standardised pixel.")
    if json:
        print_json({"noise_model": out, "noise_nll": nll})


@app.command()
def train_general(
    pictures: Annotated[Path, typer.Argument(help="An .npz file of clean, grey pictures.")],
    out: ModelOut,
    start: Annotated[
        str, typer.Option("--from", metavar="MODEL", help="The general model to continue from, or `scratch`.")
    ] = "general",
    minutes: Minutes = 30,
    seed: options.Seed = 0,
    device: Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Train the general model on, with made-up specimens and detectors. Repeat the command to resume it."""
    with _session(minutes) as (left, observer):
        from structnoise_train import training

        manifest = training.train_general(
            pictures,
            out=out,
            start=None if start == "scratch" else start,
            minutes=left,
            seed=seed,
            device=device,
            overwrite=overwrite,
            observer=observer,
        )
    if _leads():
        say(f"Wrote {out}, which has now had {manifest.training.steps:,} steps.")


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="The MODEL.run folder that `train` left.")],
    out: ModelOut,
    device: Device = "auto",
    fallback: Fallback = True,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Freeze the best weights of a training run, finished or not."""
    _require_extra("torch", "onnxscript", "scipy")
    from structnoise_train import training

    _show(training.export(run, out=out, device=device, overwrite=overwrite, fallback=fallback), json)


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
    _require_extra("scipy", "PIL")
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
    _require_extra("scipy")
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


def _require_extra(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise StructnoiseError(
            f"this command needs {', '.join(missing)}. Install structnoise's `train` extra: "
            "pip install '.[train]' in its source folder."
        )


@contextmanager
def _session(minutes: float) -> Iterator[tuple[float, "Observer"]]:
    """The minutes that importing torch has left, and an observer that shows a progress bar."""
    started = time.monotonic()
    _require_extra("torch", "onnxscript", "scipy")
    from structnoise_train.training import Observer

    # A value out of range stays as it is, to be refused.
    remaining = max(minutes - (time.monotonic() - started) / 60, minutes / 2) if minutes > 0 else minutes
    with progress() as show:

        def advance(stage: str, done: float) -> None:
            left = max(0, round(60 * minutes * (1 - done)))
            show(f"{stage}, {left // 60}:{left % 60:02} left", min(done, 1))

        try:
            yield remaining, Observer(advance, say)
        except KeyboardInterrupt:
            say("Stopped. Repeat the command to resume.")
            raise


def _leads() -> bool:
    """Under torchrun, only one process reports."""
    from structnoise_train.loop import ranks

    return ranks.rank() == 0


def _show(outcome: "Outcome", json: bool) -> None:
    if not _leads():
        return
    nll = outcome.manifest.training.noise_nll
    what = "a copy of the general model to " if outcome.fell_back else ""
    say(
        f"Wrote {what}{outcome.model}."
        + ("" if nll is None else f" Held-out NLL of the noise: {nll:.3f} nats.")
    )
    for concern in outcome.concerns:
        say(f"warning: {concern}")
    say(f"Look at {outcome.report} before you trust it.")
    if json:
        print_json(outcome)
