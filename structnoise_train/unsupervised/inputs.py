"""From a recipe's files to surveyed, standardised data."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from structnoise_infer.arrays import Float32
from structnoise_infer.errors import UsageError
from structnoise_train.data.sources import MAX_DARK_PIXELS, MAX_IMAGE_PIXELS, hash_planes, read_recipe_planes
from structnoise_train.data.standardised import Data, prepare_data
from structnoise_train.detector import StandIns, survey, survey_images, survey_lines, survey_repeats
from structnoise_train.detector.darks import ClippedDarksError
from structnoise_train.loop.checkpoint import SavedNoise, load_noise_model
from structnoise_train.loop.run import State
from structnoise_train.options import Recipe

_CLIPPED = (
    "The dark frames are clipped at their lowest value, so the noise is taken from the images, and no offset "
    "is removed"
)


@dataclass(frozen=True)
class Inputs:
    """A recipe's pixels. `frames` are darks, or `repeats`, and may be none."""

    recipe: Recipe
    images: list[Float32]
    frames: list[Float32]
    repeats: bool
    flats: list[Float32]
    saved: SavedNoise | None

    @classmethod
    def read(cls, recipe: Recipe) -> Inputs:
        saved = None if recipe.noise_model is None else load_noise_model(Path(recipe.noise_model))
        if saved is None:
            # With no images beside them, --dataset can only mean these frames.
            is_dark = recipe.calibration and (recipe.noisy or recipe.dataset is None)
            paths = recipe.calibration or recipe.repeats
            frames = read_recipe_planes(recipe, paths, MAX_DARK_PIXELS, "darks" if is_dark else "projections")
        else:
            frames = [plane.numpy() for plane in saved.frames]
        repeats = saved.repeats if saved else bool(recipe.repeats)
        if recipe.flats and (repeats or not frames):
            raise UsageError(
                "--flats give the gain only together with dark frames. Leave them out, or give --gain."
            )
        images = read_recipe_planes(recipe, recipe.noisy, MAX_IMAGE_PIXELS)
        flats = read_recipe_planes(recipe, recipe.flats, MAX_DARK_PIXELS, "flats")
        return cls(recipe, images, frames, repeats, flats, saved)

    def prepare(self, device: torch.device, earlier: State | None = None) -> tuple[Data, str]:
        """The data, and a hash of the pixels. It changes the planes in place.

        An `earlier` run on the same pixels keeps its units and its source of noise, for its weights.
        """
        digest = hash_planes([*self.frames, *self.images, *self.flats])
        earlier = earlier if earlier and earlier.data_hash == digest else None
        norm = earlier.normalisation if earlier else None
        if self.repeats:
            found = survey_repeats(self.frames, self.images, gain=self.recipe.gain)
            return prepare_data(found.detector, found.darks, self.images, device, norm, found.derived), digest
        notes: tuple[str, ...] = ()
        if self.frames:
            try:
                detector = survey(self.frames, self.images, flats=self.flats, gain=self.recipe.gain)
            except ClippedDarksError:
                if not self.images:
                    raise
                notes = (_CLIPPED,)
            else:
                if earlier and not norm:
                    # Runs of the first release measured their unit on darks less the pattern itself.
                    detector = replace(detector, fitted=None)
                return prepare_data(detector, self.frames, self.images, device, norm), digest
        found = self._from_images(earlier)
        detector = replace(found.detector, notes=(*notes, *found.detector.notes))
        return prepare_data(detector, found.darks, self.images, device, norm), digest

    def _from_images(self, earlier: State | None) -> StandIns:
        # Runs of the first release name no source, and knew only lines.
        if earlier and earlier.noise_source in (None, "rows", "columns"):
            return survey_lines(self.images, gain=self.recipe.gain)
        return survey_images(
            self.images, gain=self.recipe.gain, stripes=self.recipe.stripes, lines=not earlier
        )


def describe(data: Data) -> list[str]:
    """What the survey found, as sentences."""
    norm, detector = data.norm, data.detector
    noise = f"noise sd {norm.scale:.4g}, shot-noise gain {norm.gain:.4g}"
    if detector.source == "darks":
        found = (
            f"offset {norm.offset:.4g}, {noise}, {'no' if detector.pattern is None else 'a'} fixed pattern"
        )
    elif detector.source == "photons":
        found = f"a photon counter, with {norm.gain:.4g} a photon. No offset will be removed"
    else:
        origins = {
            "repeats": "the repeats",
            "neighbours": "neighbouring planes",
            "residual": "what the general model removes",
        }
        origin = origins.get(detector.source, f"the images, along their {detector.source}")
        found = f"from {origin}: {noise}, at a lowest level of {norm.offset:.4g}. No offset will be removed"
    return [f"Detector: {found}. Device: {data.darks.all.device}.", *detector.notes]
