"""Save a stack of counts in each format whose reader `speed.py` times, and read all of it back."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import imagecodecs
import mrcfile
import nibabel
import numpy as np
import PIL.Image
import pydicom
import tifffile

from structnoise_infer.arrays import Array
from structnoise_infer.images import Request, open_images

Saver = Callable[[Path, Array], Request]


def read_all(requests: list[Request]) -> None:
    for request in requests:
        with open_images(request) as (image,):
            for index in np.ndindex(image.shape[:-2]):
                image.read(index)


def one_file(suffix: str, write: Callable[[Path, Array], object]) -> Saver:
    def save(stem: Path, stack: Array) -> Request:
        write(stem.with_suffix(suffix), stack)
        return Request(stem.with_suffix(suffix))

    return save


def slices(write: Callable[[Path, Array, int], object]) -> Saver:
    def save(folder: Path, stack: Array) -> Request:
        folder.mkdir()
        paths = tuple(folder / str(number) for number in range(len(stack)))
        for number, path in enumerate(paths):
            write(path, stack[number], number)
        return Request(folder, slices=paths)

    return save


def sinograms(save: Saver) -> Saver:
    return lambda stem, stack: replace(save(stem, stack), axes="YZX")


def tiff(compression: str | None) -> Saver:
    return one_file(".tif", partial(tifffile.imwrite, photometric="minisblack", compression=compression))


def write_hdf5(compression: str | None, path: Path, stack: Array) -> None:
    with h5py.File(path, "w") as file:
        chunks = (1, *stack.shape[1:]) if compression else None
        file.create_dataset("exchange/data", data=stack, chunks=chunks, compression=compression)


def write_dicom(path: Path, plane: Array, depth: int) -> None:
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    dataset.ImageOrientationPatient, dataset.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, depth]
    dataset.set_pixel_data(plane, "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


def write_nifti(path: Path, stack: Array) -> None:
    nibabel.Nifti1Image(stack.T, np.eye(4)).to_filename(path)


def write_bytes(path: Path, stack: Array) -> None:
    PIL.Image.fromarray(np.uint8(stack[0] * (255 / stack.max()))).save(path)


STACKS: dict[str, Saver] = {
    "TIFF": tiff(None),
    "LZW TIFF": tiff("lzw"),
    "zlib TIFF": tiff("zlib"),
    "TIFF slices": slices(lambda path, plane, _: tifffile.imwrite(path, plane)),
    "MRC": one_file(".mrc", mrcfile.write),
    "DICOM series": slices(write_dicom),
    "HDF5": one_file(".h5", partial(write_hdf5, None)),
    "gzip HDF5": one_file(".h5", partial(write_hdf5, "gzip")),
    ".npy": one_file(".npy", np.save),
    "compressed .npz": one_file(".npz", np.savez_compressed),
    ".nii": one_file(".nii", write_nifti),
    ".nii.gz": one_file(".nii.gz", write_nifti),
}
PICTURES: dict[str, Saver] = {
    "PNG": one_file(".png", lambda path, stack: imagecodecs.imwrite(path, stack[0])),
    "JPEG": one_file(".jpg", write_bytes),
    "BMP": one_file(".bmp", write_bytes),
}
SINOGRAMS = {
    f"{kind}, as sinograms": sinograms(STACKS[kind]) for kind in ("HDF5", "gzip HDF5", "TIFF slices")
}
READERS = STACKS | PICTURES | SINOGRAMS
