"""PNG. The format has no random access, so the image is decoded once, when it is opened."""

import struct
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import check_block, check_size
from structnoise_infer.images.readers.pictures import picture
from structnoise_infer.images.stored import Stored

_SAMPLES_BY_COLOUR_TYPE = {0: 1, 2: 3, 3: 4, 4: 2, 6: 4}
_PALETTE = 3


def read(path: Path, access: Access) -> list[Stored]:
    data = path.read_bytes()
    if not imagecodecs.png_check(data):
        raise RefusalError("is not a PNG file")
    if b"IEND" not in data:
        raise RefusalError("is cut short: its end mark is missing; copy it again")
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
    check_size(1, height, width)
    check_block((height, width, _SAMPLES_BY_COLOUR_TYPE[colour_type]), max(1, bits // 8))
    if b"\0\0\0\x08acTL" in data[: data.find(b"IDAT")]:
        raise RefusalError("is an animated PNG; save its frames as a TIFF stack")
    pixels = imagecodecs.png_decode(data)
    indices = np.asarray(PngImageFile(BytesIO(data))) if colour_type == _PALETTE else None
    return [picture(path, pixels, indices)]
