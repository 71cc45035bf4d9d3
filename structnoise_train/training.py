"""Every way to train, and `export`."""

from pathlib import Path

from structnoise_infer.errors import InputError
from structnoise_infer.publishing import reserve
from structnoise_infer.report.markup import PAGE
from structnoise_train.export.release import Outcome
from structnoise_train.export.write import claim
from structnoise_train.general.training import train_general
from structnoise_train.loop.run import Run, RunFolder, choose_device
from structnoise_train.noise2noise.training import Noise2Noise, train_pairs
from structnoise_train.options import Observer
from structnoise_train.unsupervised.training import Unsupervised, draw_noise, train, train_noise

__all__ = [
    "Observer",
    "Outcome",
    "draw_noise",
    "export",
    "train",
    "train_general",
    "train_noise",
    "train_pairs",
]


def export(
    run: str | Path, *, out: str | Path, device: str = "auto", overwrite: bool = False, fallback: bool = True
) -> Outcome:
    """Freeze the best weights of a run, finished or not. Its input files must still be where they were."""
    folder, out = RunFolder(Path(run)), Path(out).resolve()
    state = folder.read()
    if not folder.ladder.exists():
        raise InputError(f"{run}: this run has no denoiser yet. Repeat its `train` command to carry on.")
    claim(out, overwrite)
    reserve(folder.report, PAGE)
    method = (Noise2Noise if state.recipe.loss else Unsupervised)(state.recipe, choose_device(device), state)
    if method.state.data_hash != state.data_hash:
        raise InputError(f"{run}: the input files have changed since this run. Train again.")
    return method.export(Run(state, folder, out, fallback))
