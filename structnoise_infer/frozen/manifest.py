"""The one schema of a frozen model's manifest.json."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import ModelError
from structnoise_infer.frozen import format1
from structnoise_infer.frozen.error_field import ErrorField

FORMAT_VERSION = 2

Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Pixels = Annotated[int, Meta(ge=0, le=4096)]
# A plain name, so that a manifest cannot point outside its model.
FileName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]
Lines = Literal["rows", "columns"]
NoiseSource = Literal[
    "darks", "repeats", "rows", "columns", "neighbours", "residual", "photons", "pairs", "simulation"
]
Kind = Literal["detector", "banded", "general", "wiener", "pairs", "kspace"]
"""A `detector` model was trained for one detector; a `banded` one too, but from a general model, whose
filters split its input. A `general` model adapts to each file; `wiener` is that of format 1. `pairs` models
have no posterior, and a `kspace` one completes undersampled planes."""


class Normalisation(Struct, frozen=True, omit_defaults=True):
    """All in input units. The networks see (input - offset - level) / scale.

    `offset` is the darks' mean, which results lack. `scale` is the darks' sd. `gain` is the noise
    variance that one unit of signal adds. `low` and `high` bound the training images, less the offset.
    With `keeps_offset` no darks were seen: `offset` is only the level at which the noise has the sd `scale`.
    If there is a gain too, `white` is the variance of the noise's white part at that level.
    With a `knee`, the input is compressed first, and the other fields are in the compressed units.
    """

    offset: float
    level: float
    scale: Positive
    gain: Annotated[float, Meta(ge=0)]
    low: float
    high: float
    keeps_offset: bool = False
    white: Annotated[float, Meta(ge=0)] = 0.0
    knee: Annotated[float, Meta(ge=0)] = 0.0

    def compress(self, values: Float32) -> Float32:
        """Linear below the knee, and logarithmic above it."""
        return self.knee * np.arcsinh(values / self.knee) if self.knee else values

    def expand(self, values: Float32) -> Float32:
        with np.errstate(over="ignore"):
            return self.knee * np.sinh(values / self.knee) if self.knee else values

    @property
    def removed(self) -> float:
        """What results lack of the input's level."""
        return 0.0 if self.keeps_offset else self.offset

    @property
    def limits(self) -> tuple[float, float]:
        """The values, as the networks see them, past which a pixel is passed through undenoised."""
        span = self.high - self.low
        return (self.low - span - self.level) / self.scale, (self.high + span - self.level) / self.scale


class Geometry(Struct, frozen=True):
    """Sides are multiples of `stride`. A halo is the context, in pixels, that a graph needs on each side.

    `pixel_bytes` is about the memory that encoding takes for each pixel of a window.
    """

    stride: Annotated[int, Meta(ge=1, le=512)]
    halo: Pixels
    decoder_halo: Pixels
    latents: Annotated[int, Meta(ge=1, le=4096)]
    pixel_bytes: Annotated[int, Meta(ge=1, le=2**14)] = 192


class Inputs(Struct, frozen=True):
    """What the encoder takes: at most `batch` windows a run, each of so many `planes` and `channels`."""

    planes: int = 1
    channels: int = 1
    batch: Annotated[int, Meta(ge=1)] = 1
    precision: str = "float32"


class Blend(Struct, frozen=True, omit_defaults=True):
    """How the ladder's samples and the one-pass estimate make a result: see `moments`.

    With `plain` the result is the ladder's samples and their moments, as in the published HDN.
    """

    mean_weight: Share
    variance_weight: Share
    spread_gain: Annotated[float, Meta(ge=0)]
    field: ErrorField | None = None
    plain: bool = False


class Training(Struct, frozen=True):
    """Where a model came from. `noise_nll` is in nats per standardised pixel, on held-out darks.

    Unless `noise_source` is "darks", `calibration` describes their stand-ins. Models that learned from
    "pairs" or from a "simulation" have no noise model.
    """

    images: str
    calibration: str
    preset: str
    noise_model: str
    noise_nll: float | None
    steps: int
    minutes: float
    device: str
    seed: int
    noise_source: NoiseSource = "darks"

    @property
    def noise_origin(self) -> str:
        """Where the noise came from, in words."""
        if self.noise_source == "darks":
            return f"dark frames: {self.calibration}"
        if self.noise_source == "pairs":
            return f"pairs of recordings, with {self.calibration}; the model has no posterior"
        if self.noise_source == "simulation":
            return "a random family; the model adapts to each file"
        if self.noise_source == "photons":
            return "the noisy images alone, as counts of photons"
        source = {
            "repeats": "repeats of a static scene",
            "neighbours": "differences of neighbouring planes",
            "residual": "what the general model removes from the noisy images",
        }.get(self.noise_source, f"the noisy images alone, as noise along their {self.noise_source}")
        return f"{source}, which gave {self.calibration}; no offset or fixed pattern was measured"


class Manifest(Struct, frozen=True, kw_only=True):
    """Only models with a posterior have a `blend`, and only the kind "kspace" has a `kspace_decay`."""

    format_version: int = FORMAT_VERSION
    kind: Kind
    inputs: Inputs
    created_with: dict[str, str]
    normalisation: Normalisation
    geometry: Geometry
    blend: Blend | None
    training: Training
    credit: str = ""
    notes: str = ""
    kspace_decay: Positive | None = None
    files: dict[FileName, str] = {}

    @property
    def general(self) -> bool:
        """Whether each file's own normalisation takes the place of this one."""
        return self.kind in ("general", "wiener")

    def detector_facts(self, pattern_shape: Sequence[int] | None) -> dict[str, str]:
        """What the model expects of its input, in words. A general model expects nothing."""
        if self.general:
            return {}
        norm = self.normalisation
        low, high = norm.expand(np.array([norm.low, norm.high], np.float32) + norm.offset)
        noise = f"sd {norm.scale:.4g} at a level of {norm.offset:.4g}, shot-noise gain {norm.gain:.4g}"
        return {
            "trained range": f"{low:.6g} to {high:.6g}",
            **({"noise": noise} if self.blend else {}),
            "offset removed": f"{norm.removed:.6g}",
            "fixed pattern": "×".join(map(str, pattern_shape or ())) or "none",
        }


class _Version(Struct):
    format_version: int


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def decode(text: bytes, source: str) -> Manifest:
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{source}: the model has format {version}, and this structnoise reads up to "
                f"{FORMAT_VERSION}. Upgrade structnoise."
            )
        fields = msgspec.json.decode(text)
        manifest = msgspec.convert(format1.upgrade(fields) if version == 1 else fields, Manifest)
        if (manifest.blend is None) != (manifest.kind in ("pairs", "kspace")) or (
            (manifest.kspace_decay is None) == (manifest.kind == "kspace")
        ):
            raise msgspec.DecodeError(f"its fields are not those of the kind {manifest.kind}")
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"{source}: manifest.json is damaged ({error}). Copy the model again.") from error
    if (inputs := manifest.inputs) != Inputs(batch=inputs.batch):
        raise ModelError(
            f"{source}: the model takes {inputs.planes} planes of {inputs.channels} channels in "
            f"{inputs.precision}, which this structnoise cannot give it. Upgrade structnoise."
        )
    return manifest
