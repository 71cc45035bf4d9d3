"""The options, the progress bar and the messages that the training commands share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from structnoise_infer.cli import options
from structnoise_infer.cli.display import print_json, progress, say
from structnoise_infer.errors import StructnoiseError

if TYPE_CHECKING:
    from structnoise_train.training import Observer, Outcome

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


@dataclass(frozen=True)
class RunFlags:
    """Each is a keyword of the training functions, under the same name."""

    channel: options.Channel = None
    axes: options.Axes = None
    stack: options.Stack = False
    dataset: options.Dataset = None
    partial: options.Partial = False
    seed: options.Seed = 0
    device: Device = "auto"
    overwrite: options.Overwrite = False


@dataclass(frozen=True)
class ModelFlags(RunFlags):
    credit: Credit = ""
    notes: Notes = ""
    fallback: Fallback = True


def require_extra(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise StructnoiseError(
            f"this command needs {', '.join(missing)}. Install structnoise's `train` extra: "
            "pip install '.[train]' in its source folder."
        )


@contextmanager
def session(minutes: float) -> Iterator[tuple[float, Observer]]:
    """The minutes that importing torch has left, and an observer that shows a progress bar."""
    started = time.monotonic()
    require_extra("torch", "onnxscript", "scipy")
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


def leads() -> bool:
    """Under torchrun, only one process reports."""
    from structnoise_train.loop import ranks

    return ranks.rank() == 0


def show_outcome(outcome: Outcome, json: bool) -> None:
    if not leads():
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
