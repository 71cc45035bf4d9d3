"""The OME metadata that turns a store's chunks into images."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import msgspec

from structnoise_infer.images import Image
from structnoise_infer.paths import printable
from structnoise_infer.results.record import KEY, Record
from structnoise_infer.results.store import Store

type Ranges = Sequence[tuple[float, float]]
"""The lowest and highest value of each channel."""

_AXIS_TYPES = {"T": "time", "C": "channel"}
_COLOURS = ("00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF")


def describe(store: Store, image: Image, record: Record, means: Ranges, variances: Ranges) -> None:
    """Write all metadata. The root's comes last, so that no viewer opens an unfinished store."""
    if record.saved_samples:
        store.write_group("samples", {})
    for group in reversed(store.layout.images):
        ome: dict[str, Any] = {"multiscales": [_multiscale(store, image, group or "mean")]}
        if any(map(any, image.channel_details)):
            ome["omero"] = _omero(image, record, group, variances if group == "variance" else means)
        attributes = ome if store.version == "0.4" else {"ome": {"version": store.version, **ome}}
        store.write_arrays(group)
        store.write_group(group, attributes if group else attributes | {KEY: msgspec.to_builtins(record)})


def _multiscale(store: Store, image: Image, name: str) -> dict[str, Any]:
    axes = [
        {"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space")}
        | ({"unit": image.units[axis]} if axis in image.units else {})
        for axis in image.axes
    ]
    steps = [image.scales.get(axis, 1.0) for axis in image.axes]
    starts = [image.translation.get(axis, 0.0) for axis in image.axes]
    datasets = []
    for level in range(len(store.layout.levels)):
        factors = [2**level if axis in "YX" else 1 for axis in image.axes]
        pairs = list(zip(steps, factors, strict=True))
        transforms = [{"type": "scale", "scale": [step * factor for step, factor in pairs]}]
        if level or any(starts):
            # Coordinates name a pixel's centre, which binning moves.
            shift = [
                start + step * (factor - 1) / 2 for start, (step, factor) in zip(starts, pairs, strict=True)
            ]
            transforms.append({"type": "translation", "translation": shift})
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    version = {"version": store.version} if store.version == "0.4" else {}
    return {**version, "name": name, "type": "mean", "axes": axes, "datasets": datasets}


def _omero(image: Image, record: Record, group: str, ranges: Ranges) -> dict[str, Any]:
    """The format demands a colour, so a channel that has none gets one that tells it from the others."""
    colours = cycle(_COLOURS if len(record.channels) > 1 else ["FFFFFF"])
    entries = []
    for channel, (low, high), colour in zip(record.channels, ranges, colours, strict=False):
        details = image.channel_details[channel.index]
        stated = {
            "label": printable(details.name),
            "excitationWave": details.excitation,
            "emissionWave": details.emission,
            "inverted": details.inverted and group != "variance",
        }
        window = {"min": low, "max": high, "start": low, "end": high}
        entries.append(
            {"color": details.colour or colour, "active": True, "window": window}
            | {key: value for key, value in stated.items() if value}
        )
    return {"channels": entries}
