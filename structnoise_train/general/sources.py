"""The public images that the general model learns from. No benchmark's test image is among them."""

from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_train.sources import read_planes

SUMMARY = (
    "20 photographs, 4 pictures of cells, slices of a brain and of an embryo, and 400 procedural pictures"
)
CREDIT = """\
- The Kodak photographs: Eastman Kodak, released for unrestricted use.
- Fly cells: Broad Institute, in CellProfiler/examples, BSD-3-Clause.
- An Arabidopsis embryo: David Legland (INRAE) and co-authors, CC BY 4.0.
- The ICBM152 2009a T1 average: © 1993-2009 Louis Collins, McConnell Brain Imaging Centre, Montreal \
Neurological Institute, McGill University."""


def read_groups(clean: Path) -> list[list[Float32]]:
    """Planes in groups. A group that is listed twice is drawn from twice as often."""

    def planes(path: Path, channel: int | None = None) -> list[Float32]:
        # All are 8-bit. Saturated pixels are read as gaps, but belong to these pictures.
        found = read_planes([path], channel=channel, axes=None, most_pixels=2**26)
        return [np.nan_to_num(plane, nan=255) for plane in found]

    # The benchmarks test on every sixth photograph, and on the cells' actin channel and third field.
    photos = [
        np.mean([planes(clean / f"kodak/{number:02}.png", colour)[0] for colour in range(3)], axis=0)
        for number in range(1, 25)
        if number % 6 != 3
    ]
    # Binning takes the edge off the cells' own noise.
    cells = [
        planes(clean / f"cells/fly_01_POS{field}_{stain}.tif")[0].reshape(-1, 2, 500, 2).mean((1, 3))
        for field in ("002", "076")
        for stain in "DR"
    ]
    brain = np.stack(planes(clean / "mri/icbm152_t1.tif"))
    embryo = planes(clean / "plant/arabidopsis-embryo.tif")[25:80:3]
    return [photos] * 3 + [cells] * 2 + [[*brain[30:140:4], *brain.swapaxes(0, 1)[40:190:6]], embryo]
