"""ScanImage TIFFs, from version 3 on. Pages run through the channels, then frames, slices and volumes."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import TiffFile, TiffPage, matlabstr2py

from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.metadata import (
    COLOURS,
    Channel,
    even_interval,
    even_spacing,
    number,
    positive,
    stated_steps,
)
from structnoise_infer.images.readers.tiff_damage import broken_list, page_count
from structnoise_infer.images.readers.tiff_metadata import with_resolution
from structnoise_infer.images.readers.tiff_pixels import Location, locate, page_array
from structnoise_infer.images.shortfall import flawed
from structnoise_infer.images.stored import Stored

# Before 2016, ScanImage went on writing a classic TIFF past the reach of its offsets.
_CLASSIC_BYTES = 2**31
_SETTING = re.compile(r"^(?:scanimage\.)?(?:SI\d?\.|state\.)?([\w.]+) ?= ?(.*)$", re.MULTILINE)
_TIMESTAMP = re.compile(r"(?:frameTimestamps_sec|Frame Timestamp\(s\)) *= *(\S+)")


class _Settings:
    """Each version has its own name for a setting."""

    def __init__(self, page: TiffPage) -> None:
        self._texts = dict(_SETTING.findall(f"{page.software}\n{page.description}".replace("\r", "\n")))

    def get(self, *names: str) -> Any:
        return next((matlabstr2py(self._texts[name]) for name in names if name in self._texts), None)

    def count(self, *names: str) -> int | None:
        """None also for Inf, which stands for 'no limit'."""
        value = positive(self.get(*names))
        return int(value) if value else None

    def entries(self, *names: str) -> list[Any]:
        value = self.get(*names)
        return [] if value is None else list(np.ravel(np.array(value, object)))


class _Plan(NamedTuple):
    """How the saved frames of one channel are arranged, and how many scanned frames each averages."""

    sizes: dict[str, int]
    averaged: int


def read_scanimage(tiff: TiffFile, path: Path, access: Access) -> Stored:
    first = tiff.pages.first
    settings = _Settings(first)
    overlong = not tiff.is_bigtiff and tiff.filehandle.size >= _CLASSIC_BYTES
    pages, times = (_evenly_spaced(tiff, path), []) if overlong else _listed(tiff, path)
    channels = _channels(settings)
    plan = _plan(settings, -(-len(pages) // len(channels)))
    sizes = {axis: size for axis, size in (plan.sizes | {"C": len(channels)}).items() if size > 1}
    shape, axes = (*sizes.values(), *first.shape), "".join(sizes) + first.axes
    stored = with_resolution(page_array(access, shape, axes, first, pages, palette=False), first)

    interval = None
    if "T" in sizes:
        stride = math.prod(shape[axes.index("T") + 1 : len(sizes)])
        stamps = [time for time in times[::stride][: sizes["T"]] if time is not None]
        rate = positive(settings.get("hRoiManager.scanFrameRate", "scanFrameRate", "acq.frameRate"))
        # A stage that moves between slices takes a time that no setting gives.
        if stamps:
            interval = even_interval(stamps)
        elif rate and (stride == len(channels) or _is_fast(settings)):
            interval = stride // len(channels) * plan.averaged / rate
    steps = stated_steps(T=(interval, "s"), Z=(_slice_step(settings), "µm")) | stored.steps
    stored = replace(stored, steps=steps, channels=channels)
    flaw = None if overlong else broken_list(tiff)
    return flawed(stored, flaw) if flaw else stored


def _listed(tiff: TiffFile, path: Path) -> tuple[list[Location], list[float | None]]:
    pages, times = [], []
    for at in range(page_count(tiff)):
        page = tiff.pages.get(at, cache=False).aspage()
        if page.shape != tiff.pages.first.shape:
            raise RefusalError(f"page {at + 1} is {page.shape} and the first is {tiff.pages.first.shape}")
        pages.append(locate(page, path))
        stamp = _TIMESTAMP.search(page.description)
        times.append(number(stamp[1]) if stamp else None)
    return pages, times


def _evenly_spaced(tiff: TiffFile, path: Path) -> list[Location]:
    first, second, third = (locate(tiff.pages.get(at).aspage(), path) for at in range(3))
    start, stride = int(first.offsets[0]), int(second.offsets[0] - first.offsets[0])
    if len(first.offsets) > 1 or third.offsets[0] != start + 2 * stride:
        raise RefusalError("is a classic TIFF past 2 GB whose pages are not evenly spaced; split it")
    # A last page that has begun is listed, so that a cut in it is found.
    offsets = range(start, tiff.filehandle.size, stride)
    return [first._replace(offsets=np.array([offset])) for offset in offsets]


def _channels(settings: _Settings) -> tuple[Channel, ...]:
    saved = settings.entries("hChannels.channelSave", "channelsSave")
    if not saved:
        return (Channel(),) * (settings.count("acq.numberOfChannelsSave") or 1)
    names = dict(enumerate(settings.entries("hChannels.channelName"), 1))
    colours = dict(enumerate(settings.entries("hChannels.channelMergeColor", "channelsMergeColor"), 1))
    return tuple(Channel(str(names.get(n, "")), COLOURS.get(str(colours.get(n)))) for n in saved)


def _is_fast(settings: _Settings) -> bool:
    return bool(settings.get("hFastZ.enable", "fastZEnable"))


def _plan(settings: _Settings, frames: int) -> _Plan:
    """For a file of `frames` frames in each channel. Sizes that come to more mean that it was stopped."""
    scanned = settings.count("hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames")
    averaged = settings.count("hScan2D.logAverageFactor", "acqNumAveragedFrames", "acq.numAvgFramesSave")
    averaged = averaged or (scanned if settings.get("acq.averaging") else None) or 1
    per_slice = scanned and max(1, scanned // averaged)
    names = (
        "hStackManager.actualNumSlices",
        "hStackManager.numSlices",
        "stackNumSlices",
        "acq.numberOfZSlices",
    )
    slices = (settings.get("hStackManager.enable") is not False and settings.count(*names)) or 1
    per_file = settings.count("hScan2D.logFramesPerFile", "loggingFramesPerFile", "acq.framesPerFile")
    before = ((settings.count("frameNumberAcquisition", "frameNumbers") or 1) - 1) // averaged
    is_part = per_file is not None and (before > 0 or frames in (per_file, per_file // averaged))
    movie = _Plan({"T": frames}, averaged)

    if slices == 1:
        expected = 0 if is_part or _is_fast(settings) else per_slice or 0
        return _Plan({"T": max(frames, expected)}, averaged)
    if _is_fast(settings):
        # The frames during which the focus flies back are saved too, after the last slice.
        flyback = settings.count("hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames") or 0
        discards = settings.get("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames")
        stated = settings.count("hStackManager.numFramesPerVolumeWithFlyback", "hFastZ.numFramesPerVolume")
        if averaged > 1 or (stated and per_slice and per_slice > 1 and stated >= slices * per_slice):
            return movie
        per_slice, slices = 1, stated or slices + flyback * bool(discards)
    if per_slice is None:
        return movie
    volume = slices * per_slice
    # A part of a split recording can begin or end within a volume. Its frames are then only a sequence.
    if is_part and (before % volume or frames % volume):
        return movie
    volumes = -(-frames // volume)
    sizes = {"T": volumes, "Z": slices} if per_slice == 1 else {"R": volumes, "Z": slices, "T": per_slice}
    return _Plan(sizes, averaged)


def _slice_step(settings: _Settings) -> float | None:
    depths = list(dict.fromkeys(settings.entries("hStackManager.zs")))
    names = "hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize", "stackZStepSize"
    step = even_spacing(depths) if len(depths) > 1 else number(settings.get(*names, "acq.zStepSize"))
    return step and abs(step)
