"""Which reader a path belongs to."""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from structnoise_infer.images.access import Access
from structnoise_infer.images.guard import RefusalError
from structnoise_infer.images.request import Request
from structnoise_infer.images.stored import Stored


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    signature_offset: int = 0
    # Its arrays have names, and its reader takes the request that chooses among them.
    has_datasets: bool = False


TIFF = Format(
    "TIFF",
    "tiff",
    (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".stk", ".qptiff"),
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
)
ZARR = Format("OME-Zarr", "ome_zarr")
DICOM = Format("DICOM", "dicom", (".dcm", ".dicom", ".ima"), (b"DICM",), 128)
# DICOM comes first because its free preamble may hold a TIFF header.
_FILE_FORMATS = (
    DICOM,
    TIFF,
    Format("PNG", "png", (".png",), (b"\x89PNG\r\n\x1a\n",)),
    Format("ND2", "nikon", (".nd2",), (b"\xda\xce\xbe\x0a",)),
    Format("CZI", "zeiss", (".czi",), (b"ZISRAWFILE",)),
    Format("LIF", "leica", (".lif",)),
    Format("MRC", "mrc", (".mrc", ".mrcs", ".map", ".rec", ".st", ".ali"), (b"MAP ",), 208),
    Format(
        "HDF5",
        "hdf5",
        (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".ims"),
        (b"\x89HDF\r\n\x1a\n",),
        has_datasets=True,
    ),
    Format("NumPy", "numpy_files", (".npy", ".npz"), (b"\x93NUMPY",), has_datasets=True),
    Format("NIfTI", "nifti", (".nii", ".nii.gz")),
    Format("JPEG", "pictures", (".jpg", ".jpeg"), (b"\xff\xd8\xff",)),
    Format("BMP", "pictures", (".bmp",)),
)


def is_zarr(path: Path) -> bool:
    marked = path.suffix.lower() == ".zarr" or any((path / n).is_file() for n in ("zarr.json", ".zgroup"))
    return marked and path.is_dir()


def format_by_name(path: Path) -> Format | None:
    return next((entry for entry in _FILE_FORMATS if path.name.lower().endswith(entry.suffixes)), None)


def stem_of(path: Path) -> str:
    # A DICOM file is often named by numbers and dots alone, and then has no suffix to drop.
    return re.sub(r"(?i)(?<=.)(\.ome|\.nii)?\.[a-z][a-z0-9]{1,4}\Z", "", path.name)


def format_of(path: Path) -> Format:
    """By content where the format has a signature, since files get renamed."""
    if not path.exists():
        raise RefusalError("no such file or folder")
    if is_zarr(path):
        return ZARR
    if not path.is_file():
        raise RefusalError("is a folder or a device, not an image; name the files in it")
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise RefusalError("is empty (0 bytes)")
    for entry in _FILE_FORMATS:
        if head.startswith(entry.signatures, entry.signature_offset):
            return entry
    if named := format_by_name(path):
        return named
    names = ", ".join(entry.name for entry in (ZARR, *_FILE_FORMATS))
    raise RefusalError(f"is not an image in a supported format ({names})")


def reader_of(found: Format) -> ModuleType:
    try:
        return import_module(f"{__package__}.readers.{found.module}")
    except ImportError as error:
        raise RefusalError(
            f'reading {found.name} needs the formats extra: pip install "structnoise[formats]" ({error})'
        ) from error


def read_file(request: Request, access: Access) -> list[Stored]:
    found = format_of(request.path)
    # Absolute, since pixels are read later, perhaps from another working directory.
    arguments = (request.path.absolute(), access, *[request] * found.has_datasets)
    arrays: list[Stored] = reader_of(found).read(*arguments)
    return arrays
