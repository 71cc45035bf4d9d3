"""The commands that train and export."""

from pathlib import Path
from typing import Annotated

import typer

from structnoise_infer.cli import options
from structnoise_infer.cli.display import print_json, say
from structnoise_infer.cli.flags import with_flags
from structnoise_infer.settings import Stripes
from structnoise_train.cli.shared import (
    Device,
    Fallback,
    Minutes,
    ModelFlags,
    ModelOut,
    Noise,
    Preset,
    RunFlags,
    leads,
    require_extra,
    session,
    show_outcome,
)

app = typer.Typer()


@app.command()
@with_flags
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
    json: options.Json = False,
    *,
    flags: ModelFlags,
) -> None:
    """Learn the noise, train the denoiser and freeze both. Repeat the command to resume it.

    With no darks, repeats or noise model, the noise is found in the images.
    """
    with session(minutes) as (left, observer):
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
            **vars(flags),
        )
    show_outcome(outcome, json)


@app.command()
@with_flags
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
    json: options.Json = False,
    *,
    flags: ModelFlags,
) -> None:
    """Train from two recordings of each scene (Noise2Noise). The model gives no variance."""
    with session(minutes) as (left, observer):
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
            **vars(flags),
        )
    show_outcome(outcome, json)


@app.command()
@with_flags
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
    json: options.Json = False,
    *,
    flags: RunFlags,
) -> None:
    """Learn the noise alone, to share between several denoisers."""
    with session(minutes) as (left, observer):
        from structnoise_train import training
        from structnoise_train.config import configure

        nll = training.train_noise(
            calibration,
            out=out,
            repeats=repeats,
            minutes=left,
            observer=observer,
            config=configure(preset, noise=noise),
            **vars(flags),
        )
    if not leads():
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
    fallback: Fallback = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Train the general model on, with made-up specimens and detectors. Repeat the command to resume it."""
    with session(minutes) as (left, observer):
        from structnoise_train import training

        manifest = training.train_general(
            pictures,
            out=out,
            start=None if start == "scratch" else start,
            minutes=left,
            seed=seed,
            device=device,
            overwrite=overwrite,
            fallback=fallback,
            observer=observer,
        )
    if leads():
        say(f"Wrote {out}, which has had {manifest.training.steps:,} steps.")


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
    require_extra("torch", "onnxscript", "scipy")
    from structnoise_train import training

    show_outcome(training.export(run, out=out, device=device, overwrite=overwrite, fallback=fallback), json)
