"""Train and freeze a general model."""

from pathlib import Path

import numpy as np
import torch

from structnoise_infer.adaptive.periodograms import RADIUS
from structnoise_infer.bundle import WEIGHTS, pack_arrays
from structnoise_infer.filling import interpolator_for
from structnoise_infer.manifest import Normalisation, Training
from structnoise_infer.model import Model
from structnoise_train import team
from structnoise_train.clock import Clock, Observer
from structnoise_train.config import GENERAL
from structnoise_train.error_bars import Trial, fit_blend
from structnoise_train.freezing import claim, manifest_of, write_model
from structnoise_train.general.files import Files
from structnoise_train.general.sources import CREDIT, SUMMARY, read_groups
from structnoise_train.general.task import General, GeneralTask
from structnoise_train.graphs import export_ladder, export_reader
from structnoise_train.loop import Record, Trainer
from structnoise_train.run import RunFolder, choose_device

_FINISH_SECONDS, _BLEND_FILES = 90, 96


def train_general(
    clean: Path, *, out: Path, minutes: float, device: str = "auto", observer: Observer | None = None
) -> None:
    """Train on the public images under `clean`. The same call resumes from `<out>.run`."""
    clock, folder, chosen = Clock(minutes, observer), RunFolder.beside(out), choose_device(device)
    claim(out, overwrite=True)
    task = GeneralTask(GENERAL, Files(read_groups(clean), 0), chosen, 0)
    with team.joined(chosen):
        trainer = Trainer(task, GENERAL.schedule, folder.ladder, 0)
        clock.run_last(trainer, "general model", _FINISH_SECONDS)
        folder.write_log({"general": trainer.record})
        team.led(lambda: freeze_general(task, trainer.result(), trainer.record, out).manifest)


@torch.no_grad()
def freeze_general(task: GeneralTask, network: General, record: Record, out: Path) -> Model:
    trials = []
    for encoded, truth, _ in task.trials(network, _BLEND_FILES):
        error, variance = truth - encoded.estimate, network.variance(encoded.features, truth.shape)
        trials.append(Trial(encoded, torch.ones_like(truth).bool(), error.flatten(), variance.flatten()))
    training = Training(
        images=SUMMARY,
        calibration="",
        preset=GENERAL.name,
        noise_model="",
        noise_nll=None,
        steps=record.best_step,
        minutes=round(record.seconds / 60, 2),
        device=task.device.type,
        seed=0,
        noise_source="simulation",
    )
    # These stand in for a file's, so that the stored example can be run.
    norm = Normalisation(0.0, 0.0, 1.0, 0.0, -10.0, 10.0, keeps_offset=True)
    spectra = np.array([np.ones_like(RADIUS), (0.15 / (RADIUS + 0.01)) ** 3], np.float32)
    manifest = manifest_of(network, norm, fit_blend(network, trials, refine=True), training, CREDIT, "")
    weights = {
        name: values.half().cpu().numpy()
        for name, values in network.state_dict().items()
        if not name.startswith("reader.")
    }
    files = export_ladder(network) | export_reader(network.reader) | {WEIGHTS: pack_arrays(weights)}
    return write_model(
        out, manifest, files, {"spectra": spectra, "interpolator": interpolator_for(spectra.sum(0))}
    )
