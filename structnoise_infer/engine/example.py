"""A model's stored example: a made-up input and what each graph gave for it at export."""

from collections.abc import Mapping

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.sampling import Draws, denoise_standardised, encode
from structnoise_infer.errors import ModelError
from structnoise_infer.frozen.bundle import EXAMPLE, NOISE, READER
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.settings import Settings
from structnoise_infer.stats.periodograms import GRID, Periodograms, describe
from structnoise_infer.stats.survey import survey
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_infer.tiling import Tile, whole

TOLERANCE = 0.01
"""In noise sd. Rounding differs between devices by far less."""

# Odd sides are a multiple of no stride, so the padding is replayed too.
_SHAPE = (37, 51)
_MIDDLE = slice(GRID // 2 - 8, GRID // 2 + 8)
_SETTINGS = Settings(samples=4, seed=1)


def make_example(model: Model) -> dict[str, Array]:
    """The inputs and expected outputs. All are standardised, so a fixed pattern plays no part."""
    inputs = {
        "image": synthetic_image(model.manifest.normalisation, _SHAPE),
        "noise": scmos_noise(np.random.default_rng(1), _SHAPE),
    }
    return inputs | _outputs(model, inputs)


def synthetic_image(norm: Normalisation, shape: tuple[int, int]) -> Float32:
    """A made-up noisy picture within the trained range, in standardised units."""
    low, high = ((value - norm.level) / norm.scale for value in (norm.low, norm.high))
    rng = np.random.default_rng(0)
    picture = tissue(rng, shape)
    signal = low + (high - low) * (0.2 + 0.5 * (picture - picture.min()) / np.ptp(picture))
    return np.asarray(np.clip(signal + 0.3 * scmos_noise(rng, shape), low, high), np.float32)


def replay_example(model: Model) -> float:
    """Run the stored example on the model's device, and return the largest difference in noise sd."""
    source, stored = model.bundle.source, model.bundle.arrays(EXAMPLE)
    damaged = f"{source}: {EXAMPLE} is not an example of this model. Export the model again."
    if not all(name in stored and stored[name].ndim == 2 for name in ("image", "noise")):
        raise ModelError(damaged)
    largest = 0.0
    for name, found in _outputs(model, stored).items():
        if name not in stored or stored[name].shape != found.shape:
            raise ModelError(damaged)
        # The noise graph's scores have no bound on noise unlike its own, and rounding grows with them.
        unit = np.maximum(1, np.abs(stored[name])) if name.startswith("noise_") else 1
        with np.errstate(invalid="ignore"):
            difference = float(np.max(np.abs(found - stored[name]) / unit))
        if not difference <= TOLERANCE:
            raise ModelError(
                f"{source}: on {model.device}, the example's {name} is off by {difference:.3g} noise sd "
                f"(the limit is {TOLERANCE}). Do not use this model here; `structnoise doctor` tests "
                "the devices."
            )
        largest = max(largest, difference)
    return largest


def _readings(model: Model, image: Float32) -> dict[str, Float32]:
    if model.manifest.kind == "wiener":
        return {"shares": np.exp(model.read(describe(Periodograms.of([image]), None)[0])["log_shares"][0])}
    found = model.read(survey(image[None], None, "auto").features)
    # The kernels are large, and their middles show any fault.
    return found | {"kernels": found["kernels"][..., _MIDDLE, _MIDDLE]}


def _outputs(model: Model, inputs: Mapping[str, Array]) -> dict[str, Float32]:
    image = inputs["image"]
    one_pass = denoise_standardised(model, image, Settings(fast=True))
    outputs = {"one_pass_mean": one_pass.mean}
    if one_pass.variance is not None:
        sampled = denoise_standardised(model, image, _SETTINGS)
        assert sampled.variance is not None
        # The raw sample is of the image as it is stored, so this undoes the engine's turn.
        upright = image.T if model.turned else image
        (encoded,) = encode(
            model, [upright], [Tile(whole(upright.shape), whole(upright.shape))], sampled=True
        )
        outputs |= {
            "one_pass_sd": np.sqrt(one_pass.variance),
            "mean": sampled.mean,
            "sd": np.sqrt(sampled.variance),
            # A blend may give the decoder next to no weight, so one raw sample is compared as well.
            "deviation": encoded.decode(Draws(0, 0, range(1)), whole(image.shape)).total,
        }
    if NOISE in model.bundle.files:
        scores = model.score_noise(inputs["noise"])
        outputs |= {"noise_nll": scores.nll, "noise_innovation": scores.innovation}
    if READER in model.bundle.files:
        outputs |= _readings(model, image)
    return outputs
