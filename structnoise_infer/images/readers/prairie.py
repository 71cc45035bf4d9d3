"""The time step of a Prairie View (Bruker) recording, which lies in an XML file beside its OME-TIFFs."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from structnoise_infer.images.metadata import even_interval, number, stated_steps
from structnoise_infer.images.stored import Stored


def with_prairie(stored: Stored, member: Path) -> Stored:
    """`member` is named like `scan_Cycle00001_Ch1_000001.ome.tif`, and the XML file is then `scan.xml`."""
    scan, found, _ = member.name.rpartition("_Cycle")
    log = member.with_name(f"{scan}.xml")
    if not found or "T" in stored.steps or "T" not in stored.axes or not log.is_file():
        return stored
    times = []
    try:
        for _, element in ElementTree.iterparse(log):
            if element.tag == "Frame":
                times.append(number(element.get("absoluteTime") or element.get("relativeTime")))
                element.clear()
    except ElementTree.ParseError:
        return stored  # A crash leaves the file unclosed. The pixels are sound without it.
    sizes = dict(zip(stored.axes, stored.pixels.shape, strict=True))
    volumes = [time for time in times[:: sizes.get("Z", 1)] if time is not None]
    interval = even_interval(volumes) if len(volumes) == sizes["T"] else None
    return replace(stored, steps=stated_steps(T=(interval, "s")) | stored.steps)
