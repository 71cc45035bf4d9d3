"""JPEG and BMP, through Pillow. Like a PNG, such a picture is decoded once, when it is opened."""

from pathlib import Path

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile

from structnoise_infer.arrays import Array
from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.limits import check_block, check_size
from structnoise_infer.images.metadata import rgb_channels
from structnoise_infer.images.stored import Stored


def read(path: Path, access: Access) -> list[Stored]:
    with path.open("rb") as file:
        kind = BmpImageFile if file.peek(2).startswith(b"BM") else JpegImageFile
        try:
            # Not Image.open, whose limit on pixels is lower than a stitched micrograph's size.
            image = kind(file)
            check_size(1, image.height, image.width)
            check_block((image.height, image.width, len(image.getbands())), 1)
            pixels = np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK") else image)
        except OSError as error:
            if "truncated" in str(error).lower():
                raise RefusalError(f"is cut short; {COPY_AGAIN}") from error
            raise
    return [picture(path, pixels, np.asarray(image) if image.mode == "P" else None)]


def picture(path: Path, pixels: Array, indices: Array | None) -> Stored:
    """A decoded picture. Its dots per inch are meant for a screen or a printer, so it has no steps."""
    if indices is not None and (pixels[..., :3] == pixels[..., :1]).all():
        pixels = pixels[..., 0].copy()
    channels = rgb_channels(pixels.shape[2]) if pixels.ndim == 3 and pixels.shape[2] > 2 else ()
    indexed = None if indices is None else Stored(indices, "YX", (path,))
    return Stored(pixels, "YXS"[: pixels.ndim], (path,), channels=channels, indexed=indexed)
