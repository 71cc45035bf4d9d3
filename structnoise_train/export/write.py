"""Turn trained networks into a frozen model, and prove it through the inference path before it is kept."""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.example import make_example, replay_example
from structnoise_infer.engine.filling import fit_interpolator
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import OutputError
from structnoise_infer.frozen.bundle import (
    CARD,
    DETECTOR,
    EXAMPLE,
    FLOAT16_TWINS,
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
from structnoise_train.export.float16 import float16_twin
from structnoise_train.loop.run import State
from structnoise_train.networks.ladder import Ladder

# Deep presets see further in theory than they were ever trained to, and tiles must fit in memory.
_MAX_HALO = 384
_DRAFT = "the new model"


def claim(out: Path, overwrite: bool) -> None:
    """Refuse, before any work, a destination whose content would be lost."""
    reserve(out, MODEL)
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise OutputError(
            f"{out}: holds a model already. Choose another --out, or replace it with --overwrite."
        )


def freeze_ladder(
    state: State,
    ladder: Ladder,
    norm: Normalisation,
    images: Sequence[Float32],
    training: Training,
    graphs: Mapping[str, bytes],
    reference: Callable[[Model], dict[str, Array]],
    *,
    blend: Blend | None = None,
    pattern: Float32 | None = None,
    kspace_decay: float | None = None,
) -> Bundle:
    """A detector's model, from its graphs and its standardised training `images`."""
    stride = ladder.encoder.stride
    halos = (ladder.encoder.halo(ladder.decoder.halo), ladder.decoder.halo)
    halo, decoder_halo = (min(round_up(reach, stride), _MAX_HALO) for reach in halos)
    manifest = Manifest(
        kind=ladder.kind if blend else "kspace" if kspace_decay else "pairs",
        inputs=Inputs(batch=ladder.encoder.largest_batch),
        created_with=versions(),
        normalisation=norm,
        geometry=Geometry(
            stride, halo, decoder_halo, sum(ladder.decoder.latents), ladder.encoder.pixel_bytes
        ),
        blend=blend,
        training=training,
        credit=state.credit,
        notes=state.notes,
        kspace_decay=kspace_decay,
    )
    detector = ladder.detector_arrays() | {"interpolator": fit_interpolator(images, np.random.default_rng(0))}
    return seal_model(
        manifest, graphs, detector | ({} if pattern is None else {"pattern": pattern}), reference
    )


def versions() -> dict[str, str]:
    return {"structnoise": __version__, **{name: version(name) for name in ("torch", "onnx")}}


def seal_model(
    manifest: Manifest,
    graphs: Mapping[str, bytes],
    detector: Mapping[str, Array],
    reference: Callable[[Model], dict[str, Array]] | None = None,
) -> Bundle:
    """Any kind of model, with its example, its reference statistics and its card."""
    twins = {twin: float16_twin(name, graphs[name]) for name, twin in FLOAT16_TWINS.items() if name in graphs}
    files = {**graphs, **twins, DETECTOR: pack_arrays(detector)}
    draft = Model(Bundle.seal(manifest, files, _DRAFT), device="cpu")
    files = files | {EXAMPLE: pack_arrays(make_example(draft))}
    return with_card(manifest, files | ({REFERENCE: pack_arrays(reference(draft))} if reference else {}))


def with_card(manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    pattern = Bundle.seal(manifest, files, _DRAFT).arrays(DETECTOR).get("pattern")
    card = _card(manifest, None if pattern is None else pattern.shape)
    return Bundle.seal(manifest, {**files, CARD: card.encode()}, _DRAFT)


def without_pattern(bundle: Bundle) -> Model:
    """The model for planes of any size whose fixed pattern has been removed."""
    detector = {name: array for name, array in bundle.arrays(DETECTOR).items() if name != "pattern"}
    return Model(
        Bundle.seal(bundle.manifest, {**bundle.files, DETECTOR: pack_arrays(detector)}, _DRAFT), device="cpu"
    )


def write_bundle(bundle: Bundle, out: Path) -> Manifest:
    """It gets its name only if it loads and replays its example."""
    with publishing(out, MODEL) as partial:
        bundle.write(partial)
        replay_example(Model(read_bundle(partial), device="cpu"))
    return bundle.manifest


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
