"""One picture of a finished result: the input, the result, what was removed, and the sd."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.images import Image, open_images
from structnoise_infer.marks import PICTURE
from structnoise_infer.publishing import publishing
from structnoise_infer.results.record import Record

# Stripes vanish when a picture is shrunk, so a large plane is cropped instead.
_SIDE, _CHANNELS = 1024, 4


def preview_path(result: Path) -> Path:
    return result.with_name(re.sub(r"(?i)(\.ome)?\.\w+\Z", "", result.name) + ".preview.png")


def write_preview(image: Image, result: Path, record: Record) -> Path:
    """Draw the middle of the middle plane of each channel, as NAME.preview.png beside the result."""
    from structnoise_infer.report.sheet import sheet

    path = preview_path(result)
    box = [slice(start := max(0, (n - _SIDE) // 2), min(n, start + _SIDE)) for n in image.shape[-2:]]

    def middle(source: Image, channel: int) -> Float32:
        axes = zip(source.axes[:-2], source.shape, strict=False)
        return source.read(tuple(channel if axis == "C" else n // 2 for axis, n in axes), *box)

    with ExitStack() as stack:
        stored = list(stack.enter_context(open_images(result)))
        if record.variance and result.is_dir():
            stored[1:] = stack.enter_context(open_images(result / "variance"))
        rows = [
            _panels(
                f"channel {channel.index}: " * (image.channels > 1),
                middle(image, channel.index) - np.float32(channel.offset_removed),
                middle(stored[0], number),
                middle(stored[1], number) if record.variance else None,
            )
            for number, channel in enumerate(record.channels[:_CHANNELS])
        ]
    places = [
        f"{axis} {n // 2}" for axis, n in zip(image.axes[:-2], image.shape, strict=False) if axis != "C"
    ]
    places += [f"{axis} {span.start} to {span.stop - 1}" for axis, span in zip("YX", box, strict=True)]
    notes = [", ".join(places), f"stripes: {record.stripes}", f"fit check: {record.fit}"]
    if len(record.channels) > _CHANNELS:
        notes.append(f"the first {_CHANNELS} of {len(record.channels)} channels")
    with publishing(path, PICTURE) as partial:
        partial.write_bytes(sheet(rows, "; ".join(notes)))
    return path


def _panels(prefix: str, scan: Float32, mean: Float32, variance: Float32 | None) -> dict[str, Array]:
    from structnoise_infer.report.pictures import diverging, grey

    # Inf is as missing as NaN, and so is the 0 that an integer result holds there.
    scan, mean = (np.where(np.isfinite(scan), plane, np.float32("nan")) for plane in (scan, mean))
    # Padding has no variance, and must not set the contrast.
    shown = np.isfinite(scan) & np.isfinite(mean) & (True if variance is None else variance > 0)
    shown = shown if shown.any() else np.isfinite(scan)

    def bounds(plane: Float32, *percents: float) -> list[float]:
        return [float(one) for one in np.percentile(plane[shown] if shown.any() else [0], percents)]

    low, high = bounds(scan, 0.2, 99.8)
    low, high = min(low, *bounds(mean, 0.01)), max(high, *bounds(mean, 99.99))
    high, (limit,) = high if high > low else low + max(1, abs(low)), bounds(np.abs(scan - mean), 99.5)
    panels = {
        f"{prefix}input, {low:.4g} to {high:.4g}": grey(scan, low, high),
        "result, on the same scale": grey(mean, low, high),
        f"removed, -{limit:.3g} (blue) to {limit:.3g} (red)": diverging(scan - mean, limit or 1),
    }
    if variance is not None:
        (most,) = bounds(sd := np.sqrt(variance), 99.5)
        panels[f"sd, 0 to {most:.3g}"] = grey(sd, 0, most or 1)
    return panels
