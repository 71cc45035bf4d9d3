"""Train and freeze the general model."""

import copy
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from structnoise_infer.catalog import BUILT_IN_DEFAULT, read_model
from structnoise_infer.engine.example import synthetic_image
from structnoise_infer.errors import OutputError, UsageError
from structnoise_infer.frozen.bundle import WEIGHTS, Bundle, pack_arrays
from structnoise_infer.frozen.manifest import Geometry, Inputs, Manifest, Normalisation, Training
from structnoise_infer.stats.survey import survey
from structnoise_infer.tiling import round_up
from structnoise_train.config import Schedule
from structnoise_train.export.blend import blend_of
from structnoise_train.export.gate import failures_of
from structnoise_train.export.release import EXPORTED_ANYWAY, FELL_BACK
from structnoise_train.export.write import claim, seal_model, versions, with_card, write_bundle
from structnoise_train.general.comparison import compare
from structnoise_train.general.graphs import export_general, weights_in
from structnoise_train.general.network import HALO, LARGEST_BATCH, PIXEL_BYTES, STRIDE, General
from structnoise_train.general.sources import CREDIT, DRAWN, Pictures
from structnoise_train.general.task import GeneralTask
from structnoise_train.loop import ranks
from structnoise_train.loop.clock import Clock
from structnoise_train.loop.run import RunFolder, choose_device
from structnoise_train.loop.trainer import Record, Trainer
from structnoise_train.options import Observer

# The heads' outputs must be exact to a few hundredths of the unit, and Adam's steps on them add up.
# Files never run out, so nothing overfits and the last weights are always kept.
SCHEDULE = Schedule(
    "muon",
    6e-5,
    batch=60,
    cuda_batch=384,
    cuda_factor=2,
    clip=4,
    settle_steps=10**12,
    muon_factor=15,
    quick=("decoder.", "reader.field.", "encoder.variance_head."),
)
_FINISH_SECONDS, _DRAWS = 90, 12


def train_general(
    pictures: str | Path,
    *,
    out: str | Path,
    start: str | Path | None = "general",
    minutes: float = 30,
    schedule: Schedule = SCHEDULE,
    drawn: int = DRAWN,
    seed: int = 0,
    device: str = "auto",
    credit: str = CREDIT,
    overwrite: bool = False,
    fallback: bool = True,
    observer: Observer | None = None,
) -> Manifest:
    """Train the reader, the encoder and the decoder on files that are made up from clean pictures.

    `pictures` is an .npz of grey pictures; `drawn` procedural ones are added. Training continues from the
    model `start`, or with None begins anew. The same call resumes an unfinished run from `<out>.run`.
    If the model is worse than the built-in one, the manifest's `notes` say so, and with `fallback` that
    one is written instead.
    """
    clock, out, chosen = Clock(minutes, observer), Path(out).resolve(), choose_device(device)
    folder, earlier = RunFolder.beside(out), None if start is None else read_model(start)
    if earlier and earlier.manifest.kind != "general":
        raise UsageError(f"{start}: --from needs a general model of format 2, such as `general`.")
    if (folder.path / "run.json").exists():
        raise OutputError(f"{folder.path}: holds the run of a detector's model. Choose another --out.")
    claim(out, overwrite)
    with ranks.joined(chosen):
        ranks.led(lambda: Pictures(Path(pictures), folder.path / "drawn.npy", drawn).summary)
        task = GeneralTask(schedule, Pictures(Path(pictures), folder.path / "drawn.npy"), chosen, seed)
        if earlier:
            load_weights(task.network, earlier)
        # A run that continues must not meet the files of the runs before it again.
        steps = earlier.manifest.training.steps if earlier else 0
        trainer = Trainer(task, schedule, folder.path / f"general-{steps}.pt", seed + steps)
        clock.run_last(trainer, "general model", _FINISH_SECONDS)
        folder.write_log({"general": trainer.record})
        training = describe_training(task, trainer.record, seed, earlier)
        manifest = ranks.led(lambda: _release(task, trainer.result(), training, credit, out, fallback))
    if manifest.notes:
        clock.observer.note(manifest.notes)
    return manifest


def _release(
    task: GeneralTask, network: General, training: Training, credit: str, out: Path, fallback: bool
) -> Manifest:
    built_in, default = read_model(BUILT_IN_DEFAULT), copy.deepcopy(network)
    load_weights(default, built_in)
    failures = failures_of(compare(task, network, default))
    model = built_in if failures and fallback else freeze_general(task, network, training, credit)
    notes = " ".join([FELL_BACK if fallback else EXPORTED_ANYWAY, *failures]) if failures else ""
    return write_bundle(with_card(replace(model.manifest, notes=notes), model.files), out)


def load_weights(network: General, model: Bundle) -> None:
    stored = weights_in(model.files) | model.arrays(WEIGHTS)
    network.load_state_dict({name: torch.tensor(stored[name]) for name in network.state_dict()})


def describe_training(task: GeneralTask, record: Record, seed: int, earlier: Bundle | None) -> Training:
    """Steps and minutes add up over the runs that continue each other."""
    before = earlier.manifest.training if earlier else None
    return Training(
        images=task.pictures.summary,
        calibration="",
        preset="general",
        noise_model="",
        noise_nll=None,
        steps=record.best_step + (before.steps if before else 0),
        minutes=round(record.seconds / 60 + (before.minutes if before else 0), 2),
        device=task.device.type,
        seed=seed,
        noise_source="simulation",
    )


@torch.no_grad()
def freeze_general(task: GeneralTask, network: General, training: Training, credit: str) -> Bundle:
    # Rounded first, so that the graphs hold the very weights that training would continue from.
    weights = {name: values.half() for name, values in network.state_dict().items()}
    network.load_state_dict(weights)
    columns = []
    for judged in task.trials(network):
        draws = torch.stack([network.sample(judged.noise.features) for _ in range(_DRAWS)])
        error = -judged.error * (-judged.noise.log_variance / 2).exp()
        parts = error.clamp(-8, 8), torch.ones_like(error), draws.mean(0), draws.var(0)
        columns.append(torch.stack([part[judged.mask > 0] for part in parts]))
    # These stand in for a file's, so that the stored example can be run.
    norm = Normalisation(0.0, 0.0, 1.0, 0.0, -10.0, 10.0, keeps_offset=True)
    features = survey(synthetic_image(norm, (128, 128))[None], None, "auto").features
    graphs, guide = export_general(network, torch.from_numpy(features)[None])
    decoder = network.decoder
    manifest = Manifest(
        kind="general",
        inputs=Inputs(batch=LARGEST_BATCH),
        created_with=versions(),
        normalisation=norm,
        geometry=Geometry(STRIDE, HALO, round_up(decoder.halo, STRIDE), sum(decoder.latents), PIXEL_BYTES),
        blend=replace(blend_of(torch.cat(columns, 1)), mean_weight=0.0),
        training=training,
        credit=credit,
    )
    # The graphs hold most weights under their own names, and those are not stored twice.
    held, arrays = weights_in(graphs), {name: one.cpu().numpy() for name, one in weights.items()}
    rest = {name: one for name, one in arrays.items() if not np.array_equal(one, held.get(name, ()))}
    files = graphs | {WEIGHTS: pack_arrays(rest)}
    stored = {name: np.asarray(one.numpy(), np.float16) for name, one in guide.items()}
    return seal_model(manifest, files, stored)
