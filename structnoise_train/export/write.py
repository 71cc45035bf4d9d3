"""Turn trained networks into a frozen model, and prove it through the inference path before it is kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.checks import build_reference
from structnoise_infer.engine.example import make_example, replay_example
from structnoise_infer.engine.filling import fit_interpolator
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import OutputError
from structnoise_infer.frozen.bundle import (
    CARD,
    DETECTOR,
    EXAMPLE,
    MODEL,
    REFERENCE,
    Bundle,
    pack_arrays,
    read_bundle,
)
from structnoise_infer.frozen.manifest import Blend, Geometry, Inputs, Manifest, Normalisation, Training
from structnoise_infer.publishing import publishing, reserve
from structnoise_infer.tiling import round_up
from structnoise_infer.version import __version__
from structnoise_train.adaptive_ladder import AdaptiveLadder
from structnoise_train.data.standardised import Data, Split
from structnoise_train.export.graphs import export_ladder, export_noise
from structnoise_train.loop.run import State
from structnoise_train.loop.trainer import Record
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.noise import NoiseModel
from structnoise_train.unsupervised.error_bars import calibrate
from structnoise_train.unsupervised.noise_task import held_out_nll

# Deep presets see further in theory than they were ever trained to, and tiles must fit in memory.
_MAX_HALO = 384
_REFERENCE_PIXELS = 2**22


@dataclass(frozen=True)
class Trained:
    """Everything that a run has learned. `records` has the entries "noise" and "ladder"."""

    state: State
    data: Data
    images: Split
    noise: NoiseModel
    ladder: Ladder
    records: dict[str, Record]


@dataclass(frozen=True)
class Outcome:
    """`concerns` are the report's reasons to doubt the model."""

    model: Path
    report: Path
    log: Path
    manifest: Manifest
    concerns: tuple[str, ...]


def claim(out: Path, overwrite: bool) -> None:
    """Refuse, before any work, a destination whose content would be lost."""
    reserve(out, MODEL)
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise OutputError(
            f"{out}: holds a model already. Choose another --out, or replace it with --overwrite."
        )


def freeze(trained: Trained, out: Path) -> Model:
    """Calibrate, export and write a detector's model."""
    data, ladder, state = trained.data, trained.ladder, trained.state
    images, config = trained.images.all.planes, state.recipe.config
    blend = calibrate(ladder, data, trained.images, state.recipe)
    training = Training(
        images=describe_planes(images),
        calibration=describe_planes(data.darks.all.planes),
        preset=config.name + (", from a general model" if state.recipe.start else ""),
        noise_model=config.noise.suited_to(data.detector.source).kind,
        noise_nll=round(held_out_nll(trained.noise, data.darks.held), 4),
        steps=trained.records["ladder"].best_step,
        minutes=round(sum(record.seconds for record in trained.records.values()) / 60, 2),
        device=data.darks.train.device.type,
        seed=state.recipe.seed,
        noise_source=data.detector.source,
    )
    detector: dict[str, Array] = {"interpolator": fit_interpolator(images, np.random.default_rng(0))}
    if data.detector.pattern is not None:
        detector["pattern"] = data.detector.pattern
    if isinstance(ladder, AdaptiveLadder):
        detector["spectra"] = np.array([ladder.filters.noise, ladder.filters.signal])

    def reference(draft: Model) -> dict[str, Array]:
        return build_reference(
            draft,
            data.in_input_units(data.darks.held.planes, 0),
            data.in_input_units(_spread(images), data.norm.level),
            all_darks=data.in_input_units(_spread(data.darks.all.planes), 0),
        )

    manifest = manifest_of(ladder, data.norm, blend, training, state.credit, state.notes)
    return write_model(
        out, manifest, export_ladder(ladder) | export_noise(trained.noise), detector, reference
    )


def manifest_of(
    ladder: Ladder, norm: Normalisation, blend: Blend | None, training: Training, credit: str, notes: str
) -> Manifest:
    stride = ladder.encoder.stride
    halos = (ladder.encoder.halo(ladder.decoder.halo), ladder.decoder.halo)
    halo, decoder_halo = (min(round_up(reach, stride), _MAX_HALO) for reach in halos)
    return Manifest(
        kind="banded" if isinstance(ladder, AdaptiveLadder) else "detector" if blend else "pairs",
        inputs=Inputs(),
        created_with=versions(),
        normalisation=norm,
        geometry=Geometry(
            stride, halo, decoder_halo, sum(ladder.decoder.latents), ladder.encoder.pixel_bytes
        ),
        blend=blend,
        training=training,
        credit=credit,
        notes=notes,
    )


def versions() -> dict[str, str]:
    return {"structnoise": __version__, **{name: version(name) for name in ("torch", "onnx")}}


def write_model(
    out: Path,
    manifest: Manifest,
    graphs: Mapping[str, bytes],
    detector: Mapping[str, Array],
    reference: Callable[[Model], dict[str, Array]] | None = None,
) -> Model:
    """Write any kind of model. Return it as it loads from `out`, on the CPU."""
    card = _card(manifest, detector["pattern"].shape if "pattern" in detector else None)
    files = {**graphs, DETECTOR: pack_arrays(detector), CARD: card.encode()}
    draft = Model(Bundle.seal(manifest, files, str(out)), device="cpu")
    files = files | {EXAMPLE: pack_arrays(make_example(draft))}
    if reference:
        files[REFERENCE] = pack_arrays(reference(draft))
    with publishing(out, MODEL) as partial:
        Bundle.seal(manifest, files, str(out)).write(partial)
        model = Model(read_bundle(partial), device="cpu")
        replay_example(model)
    return model


def _spread(planes: Sequence[Float32]) -> Sequence[Float32]:
    """Evenly spaced planes: enough for statistics, and at least 16 where there are so many."""
    step = min(sum(plane.size for plane in planes) // _REFERENCE_PIXELS, len(planes) // 16)
    return planes[:: max(1, step)]


def describe_planes(planes: Sequence[Float32]) -> str:
    shapes = {plane.shape for plane in planes}
    size = "×".join(map(str, shapes.pop())) if len(shapes) == 1 else "several sizes"
    return f"{len(planes)} planes of {size}"


def _card(manifest: Manifest, pattern_shape: Sequence[int] | None) -> str:
    training = manifest.training
    scored = f"{training.noise_model}; held-out NLL {training.noise_nll} nats a pixel"
    facts = {
        "images": training.images,
        "noise from": training.noise_origin,
        **manifest.detector_facts(pattern_shape),
        **({} if training.noise_nll is None else {"noise model": scored}),
        "training": f"preset {training.preset}, {training.steps} steps, {training.minutes} minutes on "
        f"{training.device}, seed {training.seed}",
    }
    sections = [
        "# A structnoise model",
        "It adapts to each file. A model that is trained on your detector does better."
        if manifest.general
        else "It is right only for the detector, the settings and the kind of specimen that it learned.",
        "\n".join(f"- **{name}:** {fact}" for name, fact in facts.items()),
        *(
            f"## {title}\n\n{text}"
            for title, text in (("Notes", manifest.notes), ("Credit", manifest.credit))
            if text
        ),
    ]
    return "\n\n".join(sections) + "\n"
