"""Labelled pictures side by side, as one PNG."""

import io
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from structnoise_infer.arrays import Array
from structnoise_infer.marks import SEAL, SOFTWARE, seal_of

_LEAST_SIDE, _LEAST_WIDTH, _MARGIN, _LETTERS = 384, 330, 10, 16


def sheet(rows: Sequence[Mapping[str, Array]], title: str = "") -> bytes:
    """Each row maps labels to (H, W, 3) pixels. Small pictures are enlarged, by whole pixels."""
    shapes = [pixels.shape for row in rows for pixels in row.values()]
    height, width = (max(shape[axis] for shape in shapes) for axis in (0, 1))
    zoom, line = -(-_LEAST_SIDE // max(height, width)), _LETTERS + _MARGIN
    across, down = max(width * zoom, _LEAST_WIDTH) + _MARGIN, height * zoom + line + _MARGIN
    top = _MARGIN + line * bool(title)
    font = ImageFont.load_default(_LETTERS)
    across = max(across, *(int(font.getlength(label)) + _MARGIN for row in rows for label in row))
    page = Image.new("RGB", (_MARGIN + across * max(map(len, rows)), top + down * len(rows)), "white")
    pen = ImageDraw.Draw(page)
    pen.text((_MARGIN, _MARGIN), title, "black", font)
    for y, row in enumerate(rows):
        for x, (label, pixels) in enumerate(row.items()):
            left, upper = _MARGIN + x * across, top + y * down
            pen.text((left, upper), label, "black", font)
            page.paste(Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1)), (left, upper + line))
    notes, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text(*SOFTWARE)
    notes.add_text(SEAL, seal_of(page.tobytes()))
    page.save(buffer, "PNG", pnginfo=notes, compress_level=3)
    return buffer.getvalue()
