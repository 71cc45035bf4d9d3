"""Planes as 8-bit pictures. A NaN pixel is drawn in green, which neither scale holds."""

from base64 import b64encode
from html import escape

import imagecodecs
import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.report.markup import Html, figure

_MISSING = (90, 160, 90)


def grey(plane: Array, low: float, high: float) -> Array:
    """(H, W, 3) pixels, black at `low` and white at `high`."""
    return _colour(plane, low, high, [(0, 0, 0), (255, 255, 255)])


def diverging(plane: Array, limit: float) -> Array:
    """(H, W, 3) pixels: blue at `-limit`, white at 0 and red at `limit`."""
    return _colour(plane, -limit, limit, [(33, 102, 172), (255, 255, 255), (178, 24, 43)])


def png(pixels: Array) -> bytes:
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def picture(pixels: Array, caption: str, width: int = 230) -> Html:
    """A figure that holds `pixels`, from `grey` or `diverging`, shown `width` wide."""
    source = f"data:image/png;base64,{b64encode(png(pixels)).decode()}"
    return figure(Html(f'<img src="{source}" width="{width}" alt="{escape(caption)}">'), caption)


def _colour(plane: Array, low: float, high: float, colours: list[tuple[int, int, int]]) -> Array:
    stops = np.linspace(low, high, len(colours))
    pixels = np.stack([np.interp(plane, stops, channel) for channel in zip(*colours, strict=True)], axis=-1)
    pixels[np.isnan(plane)] = _MISSING
    return pixels.round().astype(np.uint8)
