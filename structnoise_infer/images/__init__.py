"""Lazy planes, axes and pixel sizes from any supported file or array."""

from structnoise_infer.images.finding import find_images, list_folder
from structnoise_infer.images.grouping import find_inputs
from structnoise_infer.images.hashing import fingerprint
from structnoise_infer.images.image import Image
from structnoise_infer.images.opening import from_array, open_images
from structnoise_infer.images.request import Request

__all__ = [
    "Image",
    "Request",
    "find_images",
    "find_inputs",
    "fingerprint",
    "from_array",
    "list_folder",
    "open_images",
]
