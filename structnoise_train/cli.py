"""The commands that need the `train` extra."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from structnoise_infer.cli import options
from structnoise_infer.cli.display import print_json, progress, say
from structnoise_infer.errors import StructnoiseError

if TYPE_CHECKING:
    from structnoise_train.training import Outcome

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
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Learn the noise, train the denoiser and freeze both. Repeat the command to resume it.

    With no darks, repeats or noise model, the noise is found in the images, and must run along one axis.
    """
    with _training(locals()) as (training, shared):
        outcome = training.train(
            noisy,
            calibration=calibration or (),
            repeats=repeats or (),
            noise_model=noise_model,
            start=start,
            flats=flats or (),
            gain=gain,
            **shared,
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
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train from two recordings of each scene (Noise2Noise). The model gives no variance."""
    with _training(locals()) as (training, shared):
        outcome = training.train_pairs(
            inputs, targets or (), loss=loss, mask=mask or (), kspace=kspace, **shared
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
    with _training(locals()) as (training, shared):
        nll = training.train_noise(calibration, repeats=repeats, **shared)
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
    with _training(locals()) as (training, shared):
        manifest = training.train_general(pictures, start=None if start == "scratch" else start, **shared)
    if _leads():
        say(f"Wrote {out}, which has now had {manifest.training.steps:,} steps.")


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="The MODEL.run folder that `train` left.")],
    out: ModelOut,
    device: Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Freeze the best weights of a training run, finished or not."""
    _require_extra("torch", "onnxscript", "scipy")
    from structnoise_train import training

    _show(training.export(run, out=out, device=device, overwrite=overwrite), json)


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
        typer.echo(f"{name:15} {'-' if value is None else round(value, 3)}")


def _require_extra(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise StructnoiseError(
            f"this command needs {', '.join(missing)}. Install structnoise's `train` extra: "
            "pip install '.[train]' in its source folder."
        )


@contextmanager
def _training(flags: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The library, and the arguments that its training functions share, under a progress bar."""
    started, minutes = time.monotonic(), flags["minutes"]
    _require_extra("torch", "onnxscript", "scipy")
    from structnoise_train import training
    from structnoise_train.config import configure

    names = ("out", "seed", "device", "overwrite", "credit", "notes")
    reading = ("channel", "axes", "stack", "dataset", "partial")
    shared = {name: flags[name] for name in (*names, *reading) if name in flags}
    if "preset" in flags:
        shared["config"] = configure(
            flags["preset"], **{name: flags[name] for name in ("noise", "method") if name in flags}
        )
    # Importing torch counts against the time too. A value out of range stays as it is, to be refused.
    shared["minutes"] = (
        max(minutes - (time.monotonic() - started) / 60, minutes / 2) if minutes > 0 else minutes
    )
    with progress() as show:

        def advance(stage: str, done: float) -> None:
            left = max(0, round(60 * minutes * (1 - done)))
            show(f"{stage}, {left // 60}:{left % 60:02} left", min(done, 1))

        try:
            yield training, shared | {"observer": training.Observer(advance, say)}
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
    say(f"Wrote {outcome.model}." + ("" if nll is None else f" Held-out NLL of the noise: {nll:.3f} nats."))
    for concern in outcome.concerns:
        say(f"warning: {concern}")
    say(f"Look at {outcome.report} before you trust it.")
    if json:
        print_json(outcome)
