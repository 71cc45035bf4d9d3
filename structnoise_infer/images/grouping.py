"""From the files that were found to inputs: which of them are the slices of one stack."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from structnoise_infer.errors import InputError
from structnoise_infer.images.finding import LeftOut, list_inputs, natural_order
from structnoise_infer.images.formats import DICOM, format_of, is_zarr, reader_of, stem_of
from structnoise_infer.images.guard import guarded, without_warnings
from structnoise_infer.images.request import Frames, Reading, Request

_SEPARATORS = "_-. "


def find_inputs(
    inputs: Sequence[str | Path],
    *,
    stack: bool = False,
    axes: str | None = None,
    dataset: str | None = None,
    partial: bool = False,
) -> list[Request]:
    """What `denoise` makes of files, folders and globs, for `open_images`: files, stacks and DICOM series."""
    return list_requests(inputs, Reading(axes, dataset, partial, stack))[0]


def list_requests(inputs: Sequence[str | Path], reading: Reading) -> tuple[list[Request], list[LeftOut]]:
    """The same, with what was left out."""
    listing = list_inputs(inputs)
    # The files that are named outright belong together, since a shell expands a glob into such a list.
    sources: dict[Path | None, list[Path]] = defaultdict(list)
    for path in listing.images:
        sources[listing.found_in.get(path)].append(path)
    stacks: list[Request] = []
    for source, paths in sources.items():
        series, rest = _dicom_series(paths)
        for members in filter(lambda members: len(members) > 1, [*series, *[rest] * reading.stack]):
            slices = tuple(sorted(members, key=natural_order))
            # Unlike Path's, this test says no to a glob that Windows finds malformed.
            is_folder = source is not None and len(members) == len(paths) and os.path.isdir(source)  # noqa: PTH112
            stacks.append(reading.request(source if source and is_folder else _shared_name(slices), slices))
    clashes = Counter([*(stack.path for stack in stacks), *listing.images])
    stack_of: dict[Path, Request] = {}
    for stack in stacks:
        first = stack.slices[0]
        named = (
            replace(stack, path=first.with_name(f"{stem_of(first)}_stack"))
            if clashes[stack.path] > 1
            else stack
        )
        stack_of |= dict.fromkeys(stack.slices, named)
    requests = (stack_of.get(path) or reading.request(path) for path in listing.images)
    return list({request.path: request for request in requests}.values()), listing.left_out


def plane_sources(inputs: Sequence[str | Path], reading: Reading, frames: Frames) -> list[Request]:
    """For what pools the planes of all its inputs, and so need not join slices unless it is told to."""
    requests = (
        list_requests(inputs, reading)[0]
        if reading.stack
        else map(reading.request, list_inputs(inputs).images)
    )
    return [replace(request, frames=frames) for request in requests]


def _dicom_series(paths: Sequence[Path]) -> tuple[list[list[Path]], list[Path]]:
    """The files of each series, and the files that are of none."""
    found: dict[Hashable, list[Path]] = defaultdict(list)
    for path in paths:
        key = None
        # A file that cannot be read stays an input of its own, and is then reported as failed.
        with suppress(InputError), guarded(path):
            if len(paths) > 1 and not is_zarr(path) and format_of(path) is DICOM:
                with without_warnings():
                    key = reader_of(DICOM).series_key(path)
        found[key].append(path)
    rest = found.pop(None, [])
    return list(found.values()), rest


def _shared_name(slices: Sequence[Path]) -> Path:
    """`run/cam1_z007_raw.tif` and its like are called `run/cam1_z_raw`. No such file exists."""
    folders = {path.parent for path in slices}
    folder = (
        slices[0].parent
        if len(folders) == 1
        else Path(os.path.commonpath([one.absolute() for one in folders]))
    )
    stems = [stem_of(path) for path in slices]
    start = os.path.commonprefix(stems)  # noqa: RUF071
    end = os.path.commonprefix([stem[len(start) :][::-1] for stem in stems])[::-1]  # noqa: RUF071
    name = re.sub(r"\d+\Z", "", start).rstrip(_SEPARATORS) + re.sub(r"\A\d+", "", end)
    return folder / (name.strip(_SEPARATORS) or "stack")
