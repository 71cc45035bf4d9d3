"""HDF5, through h5py: the Data Exchange and NeXus layouts for tomography, Imaris, and any named dataset."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import COPY_AGAIN, RefusalError
from structnoise_infer.images.metadata import Step, stated_steps
from structnoise_infer.images.readers.hdf5_pixels import dataset_array, open_file, text
from structnoise_infer.images.readers.imaris import is_imaris, read_imaris
from structnoise_infer.images.request import Frames, Request, choose_dataset
from structnoise_infer.images.shortfall import missing_planes
from structnoise_infer.images.stored import Stored
from structnoise_infer.images.views import Cropped, Joined

_EXCHANGE = {"projections": "exchange/data", "flats": "exchange/data_white", "darks": "exchange/data_dark"}
_EXCHANGE_DETECTOR = "measurement/instrument/detector"
_IMAGE_KEYS = {"projections": 0, "flats": 1, "darks": 2}


def read(path: Path, access: Access, request: Request) -> list[Stored]:
    try:
        file = access.enter_context(open_file(path))
    except OSError as error:
        if "truncated file" in str(error):
            raise RefusalError(f"is cut short: it ends before its header says; {COPY_AGAIN}") from error
        raise
    # --dataset names the scan. Its darks and flats are where the layout keeps them.
    if request.dataset is None or request.frames != "projections":
        if _EXCHANGE["projections"] in file:
            return [_exchange(path, access, file, _EXCHANGE[request.frames])]
        if entries := _nxtomo_entries(file):
            return [_nxtomo(path, access, entry, request.frames) for entry in entries]
    if request.dataset is None and is_imaris(file):
        return [read_imaris(path, access, file)]
    name = (request.dataset or choose_dataset(_shapes(file), None)).strip("/")
    if name in _EXCHANGE.values():
        return [_exchange(path, access, file, name)]
    return [dataset_array(path, access, _dataset(file, name), name)]


def _shapes(file: h5py.File) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}

    def note(name: str, member: object) -> None:
        if isinstance(member, h5py.Dataset) and member.shape and member.dtype.kind in "buifc":
            shapes[name] = member.shape

    file.visititems(note)
    return shapes


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    found, link = file.get(name), file.get(name, getlink=True)
    if found is None and isinstance(link, h5py.ExternalLink):
        raise RefusalError(f"keeps its pixels in {link.filename}, which is missing")
    return found if isinstance(found, h5py.Dataset) else file[choose_dataset(_shapes(file), name)]


def _exchange(path: Path, access: Access, file: h5py.File, name: str) -> Stored:
    dataset = _dataset(file, name)
    stored = dataset_array(path, access, dataset, name)
    # The detector's own pixel size is not the specimen's where there are optics between them.
    sizes = {axis: file.get(f"{_EXCHANGE_DETECTOR}/actual_pixel_size_{axis.lower()}") for axis in "YX"}
    steps = _steps(sizes)
    if text(dataset.attrs.get("axes")).startswith("y:"):
        # Stored as sinograms, whose rows are angles.
        steps = {"Z" if axis == "Y" else axis: step for axis, step in steps.items()}
    return replace(stored, steps=steps)


def _nxtomo_entries(file: h5py.File) -> list[h5py.Group]:
    entries = [entry for entry in file.values() if isinstance(entry, h5py.Group)]
    entries += [one for entry in entries for one in entry.values() if isinstance(one, h5py.Group)]
    return [entry for entry in entries if text(entry.get("definition")) == "NXtomo"]


def _nxtomo(path: Path, access: Access, entry: h5py.Group, frames: Frames) -> Stored:
    """One dataset holds the projections, flats and darks, and `image_key` tells them apart."""
    detector = entry["instrument/detector"]
    name = f"{detector.name}/data".strip("/")
    stored = dataset_array(path, access, _dataset(entry.file, name), name)
    keys, (count, *frame) = np.ravel(detector["image_key"]), stored.pixels.shape
    if len(keys) < count:
        raise RefusalError(f"has {count:,} frames and {len(keys):,} image keys; name {name} with --dataset")
    chosen = np.flatnonzero(keys == _IMAGE_KEYS[frames])
    if not len(chosen):
        raise RefusalError(f"holds no {frames} in {name}")
    runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)
    parts = [Cropped(stored.pixels, (len(run), *frame), int(run[0])) for run in runs]
    corners = [(int(np.searchsorted(chosen, run[0])), *[0] * len(frame)) for run in runs]
    written = np.flatnonzero(stored.shortfall.held) if stored.shortfall else np.arange(count)
    return replace(
        stored,
        pixels=Joined(parts, corners),
        steps=_steps({axis: detector.get(f"{axis.lower()}_pixel_size") for axis in "YX"}),
        shortfall=missing_planes(np.isin(chosen, written)),
        dataset=f"{name} ({frames})",
    )


def _steps(sizes: dict[str, h5py.Dataset | None]) -> dict[str, Step]:
    return stated_steps(
        **{
            axis: (str(np.ravel(size)[0]), text(size.attrs.get("units")))
            for axis, size in sizes.items()
            if size is not None and len(np.unique(size)) == 1
        }
    )
