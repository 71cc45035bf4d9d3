"""The OME-XML of an OME-TIFF: which files belong to it, and what it declares about each image."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.limits import MAX_PLANES, check_limit, check_size
from structnoise_infer.images.metadata import (
    Channel,
    Step,
    even_interval,
    hex_colour,
    in_unit,
    number,
    placed,
    positive,
    stated_steps,
)

_MEMBERS = ".//{*}TiffData/{*}UUID[@FileName]"


@dataclass(frozen=True)
class Ome:
    """`entry` is the TIFF from which the set is opened; `images` are the XML's Pixels elements."""

    xml: str
    entry: Path
    files: tuple[Path, ...]
    images: list[Element]


def read_ome(path: Path, xml: str | None) -> Ome | None:
    """The metadata of the set that `path`, which holds `xml`, belongs to. None if it is no OME-TIFF."""
    if xml is None:
        return None
    root = ElementTree.fromstring(xml)
    entry = holder = path
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        holder = _beside(path, pointer.attrib["MetadataFile"])
        if not holder.is_file():
            raise RefusalError(missing_member(holder))
        if holder.suffix.lower() in (".ome", ".xml"):
            xml = holder.read_text("utf-8-sig")
        else:
            entry, xml = holder, embedded_xml(holder) or ""
        root = ElementTree.fromstring(xml)
    elif len(own := {uuid.text or "" for uuid in root.iterfind(_MEMBERS)}) == 1 and not root.get("UUID"):
        # Micro-Manager does not say which UUID is the file's own. If there is only one, it can be no other.
        root.set("UUID", own.pop())
        xml = ElementTree.tostring(root, "unicode")

    # A file knows itself by its UUID, so it may have been renamed.
    names = {uuid.attrib["FileName"] for uuid in root.iterfind(_MEMBERS) if uuid.text != root.get("UUID")}
    files = {entry, holder, *(_beside(holder, name) for name in names)}
    if path not in files:
        raise RefusalError(f"takes its metadata from {holder.name}, which does not list it; was it renamed?")
    return Ome(xml, entry, tuple(sorted(files)), root.findall("{*}Image/{*}Pixels"))


def embedded_xml(path: Path) -> str | None:
    with tifffile.TiffFile(path, is_lsm=False, is_scanimage=False) as tiff:
        return tiff.ome_metadata


def _beside(path: Path, name: str) -> Path:
    return path.parent / os.path.normpath(name)


def missing_member(member: Path) -> str:
    return f"is part of a multi-file OME-TIFF whose file {member.name} is missing"


def images_with_pixels(ome: Ome) -> list[Element]:
    """Those for which tifffile makes a series: it passes over an image none of whose files is there."""
    absent = {file.name for file in ome.files if not file.is_file()}

    def is_there(data: Element) -> bool:
        uuid = data.find("{*}UUID")
        return uuid is None or Path(uuid.get("FileName", "")).name not in absent

    return [pixels for pixels in ome.images if any(map(is_there, pixels.iterfind("{*}TiffData")))]


def check_declared(ome: Ome) -> None:
    """Run before tifffile builds its series, for which it makes a list as long as the header claims."""
    for pixels in ome.images:
        planes = math.prod(int(pixels.attrib[f"Size{axis}"]) for axis in "TCZ")
        check_size(planes, int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"]))
        for data in pixels.iterfind("{*}TiffData"):
            check_limit(int(data.get("PlaneCount", data.get("NumPlanes", 0))), MAX_PLANES, "planes")


def ome_steps(pixels: Element) -> dict[str, Step]:
    steps = stated_steps(
        T=_interval(pixels),
        **{
            axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "ZYX"
        },
    )
    first = pixels.find("{*}Plane[@TheZ='0'][@TheC='0'][@TheT='0']")
    if first is None:
        return steps
    # A position without a unit is in the stage's own frame of reference, whose scale is unknown.
    starts = {
        axis: in_unit(first.get(f"Position{axis}"), first.get(f"Position{axis}Unit"), step.unit)
        for axis, step in steps.items()
    }
    return placed(steps, **starts)


def _interval(pixels: Element) -> tuple[float | None, str]:
    if stated := positive(pixels.get("TimeIncrement")):
        return stated, pixels.get("TimeIncrementUnit", "s")
    planes = pixels.findall("{*}Plane[@TheZ='0'][@TheC='0'][@DeltaT]")
    times = {int(plane.attrib["TheT"]): number(plane.get("DeltaT")) for plane in planes}
    known = {frame: time for frame, time in sorted(times.items()) if time is not None}
    units = {plane.get("DeltaTUnit", "s") for plane in planes}
    return (even_interval(list(known.values()), list(known)), units.pop()) if len(units) == 1 else (None, "s")


def ome_channels(pixels: Element) -> tuple[Channel, ...]:
    return tuple(map(_channel, pixels.iterfind("{*}Channel")))


def _channel(stated: Element) -> Channel:
    rgba = number(stated.get("Color"))
    excitation, emission = (
        positive(in_unit(stated.get(f"{kind}Wavelength"), stated.get(f"{kind}WavelengthUnit", "nm"), "nm"))
        for kind in ("Excitation", "Emission")
    )
    colour = None if rgba is None else hex_colour((int(rgba) % 2**32).to_bytes(4)[:3])
    return Channel(stated.get("Name", ""), colour, excitation, emission)
