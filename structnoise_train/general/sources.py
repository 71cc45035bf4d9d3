"""The clean pictures that scenes are cut from, public or drawn. None is a benchmark's test image."""

from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError
from structnoise_infer.images.guard import guarded
from structnoise_infer.publishing import publishing
from structnoise_train.general.canvas import Rng
from structnoise_train.general.drawing import draw_picture

DRAWN = 1500
CREDIT = """\
- The Kodak photographs: Eastman Kodak, released for unrestricted use.
- Fly cells, and 27 further micrographs: Broad Institute, in CellProfiler/examples, BSD-3-Clause.
- An Arabidopsis embryo: David Legland (INRAE) and co-authors, CC BY 4.0.
- The ICBM152 2009a T1 average: © 1993-2009 Louis Collins, McConnell Brain Imaging Centre, Montreal \
Neurological Institute, McGill University.
- astronaut, brick, camera, cell, chelsea, coffee, grass, gravel, hubble_deep_field and text, from \
scikit-image: its contributors and NASA, CC0 or in the public domain."""

_PUBLIC_SHARE = 0.42
# By the start of a picture's name. The slices of one volume are many and alike.
_WEIGHTS = {"micro": 1.3, "slice": 0.2}


class Pictures:
    """`public` is an .npz of grey pictures. The drawn ones are made once, and kept in `cache`."""

    def __init__(self, public: Path, cache: Path, drawn: int = DRAWN) -> None:
        with guarded(public), np.load(public) as stored:
            found = dict(stored)
        if not found or any(one.ndim != 2 or min(one.shape) < 16 for one in found.values()):
            raise InputError(f"{public}: must hold grey pictures, each of at least 16×16 pixels.")
        self.public = [_scaled(one) for one in found.values()]
        weights = np.array([_WEIGHTS.get(name.partition("_")[0], 1) for name in found])
        self.shares = weights / weights.sum()
        if not cache.exists():
            pictures = np.array([_scaled(draw_picture(np.random.default_rng(n))) for n in range(drawn)])
            with publishing(cache) as partial, partial.open("wb") as stream:
                np.save(stream, pictures)
        self._cache = cache

    @property
    def drawn(self) -> Array:
        """Mapped at each use, so that a loader's workers share the pictures and are not sent copies."""
        mapped: Array = np.load(self._cache, mmap_mode="r")
        return mapped

    @property
    def summary(self) -> str:
        return f"{len(self.public)} public pictures and {len(self.drawn)} procedural ones"

    def draw(self, rng: Rng) -> Array:
        """A picture with values from 0 to 1."""
        if rng.random() < _PUBLIC_SHARE:
            return self.public[int(rng.choice(len(self.public), p=self.shares))]
        drawn = self.drawn
        return np.array(drawn[rng.integers(len(drawn))])


def _scaled(picture: Array) -> Array:
    values = picture.astype(np.float32)
    return np.asarray((values - values.min()) / (np.ptp(values) or 1), np.float16)
