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
from structnoise_infer.images.stored import Step, stated_steps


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
        _check_present(holder)
        if holder.suffix.lower() in (".ome", ".xml"):
            xml = holder.read_text("utf-8-sig")
        else:
            entry, xml = holder, embedded_xml(holder) or ""
        root = ElementTree.fromstring(xml)

    # A file knows itself by its UUID, so it may have been renamed.
    names = {
        uuid.attrib["FileName"]
        for uuid in root.iterfind(".//{*}TiffData/{*}UUID[@FileName]")
        if uuid.text != root.get("UUID")
    }
    files = {entry, holder, *(_beside(holder, name) for name in names)}
    if path not in files:
        raise RefusalError(f"takes its metadata from {holder.name}, which does not list it; was it renamed?")
    return Ome(xml, entry, tuple(sorted(files)), root.findall("{*}Image/{*}Pixels"))


def embedded_xml(path: Path) -> str | None:
    with tifffile.TiffFile(path, is_lsm=False, is_scanimage=False) as tiff:
        return tiff.ome_metadata


def _beside(path: Path, name: str) -> Path:
    return path.parent / os.path.normpath(name)


def _check_present(member: Path) -> None:
    if not member.is_file():
        raise RefusalError(f"is part of a multi-file OME-TIFF whose file {member.name} is missing")


def check_declared(ome: Ome) -> None:
    """Run before tifffile builds its series, for which it makes a list as long as the header claims."""
    for member in ome.files:
        _check_present(member)
    for pixels in ome.images:
        planes = math.prod(int(pixels.attrib[f"Size{axis}"]) for axis in "TCZ")
        check_size(planes, int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"]))
        for data in pixels.iterfind("{*}TiffData"):
            check_limit(int(data.get("PlaneCount", data.get("NumPlanes", 0))), MAX_PLANES, "planes")


def ome_steps(pixels: Element) -> dict[str, Step]:
    return stated_steps(
        T=(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")),
        **{
            axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "ZYX"
        },
    )


def ome_channel_names(pixels: Element) -> tuple[str, ...]:
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    return names if any(names) else ()
