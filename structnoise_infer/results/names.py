"""Where each input's result goes."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from structnoise_infer.errors import OutputError, UsageError
from structnoise_infer.images.formats import stem_of
from structnoise_infer.images.request import Request
from structnoise_infer.results.record import Format

_ENDINGS = {"zarr": ".ome.zarr", "tiff": ".ome.tif"}
_FORMAT_BY_SUFFIX = {".zarr": "zarr", ".tif": "tiff", ".tiff": "tiff"}


def names_result(out: Path | None, format: Format) -> bool:
    """Whether `out` is the result itself, rather than a folder for results."""
    implied = _FORMAT_BY_SUFFIX.get(out.suffix.lower()) if out else None
    if implied not in (None, format):
        raise UsageError(f"{out}: that name needs --format {implied}; or give a folder.")
    return implied is not None


class Names:
    """The results of one batch. No two share a name, and none touches an input."""

    def __init__(self, requests: Sequence[Request], out: Path | None, format: Format) -> None:
        inputs = [request.path for request in requests]
        self._out, self._ending = out, _ENDINGS[format]
        self._named = out if names_result(out, format) else None
        if self._named and len(inputs) > 1:
            raise UsageError(f"{out}: names one result, but there are {len(inputs)} inputs. Give a folder.")
        self._inputs = {_identity(path) for request in requests for path in request.paths}
        self._holders = {
            above for one in {path.parent for path in self._inputs} for above in (one, *one.parents)
        }
        self._taken: dict[Path, Path] = {}
        self._stems = {request.path: _stem(request) for request in requests}
        self._places: dict[Path, Path] = {}
        for path in inputs:
            self._extend(path, "")
            if self._places[path] in self._inputs:
                self._extend(path, ".denoised")
        self._tell_apart(lambda path: path.suffix[1:])
        self._tell_apart(lambda path: path.resolve().parent.name)
        self._tell_apart(lambda path: hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:8])

    def target(self, path: Path, series: int, count: int) -> Path:
        """The result of one of the `count` series of `path`."""
        if self._named and count > 1:
            raise OutputError(f"{path}: holds {count} series, and --out names one result. Give a folder.")
        part = f".series{series}" if count > 1 else ""
        target = self._named or self._folder(path) / f"{self._stems[path]}{part}{self._ending}"
        identity = _identity(target)
        used = (identity, identity.with_name(f"{identity.name}.partial"))
        if self._inputs.intersection((*used, *identity.parents)) or self._holders.intersection(used):
            raise OutputError(f"{target}: would write to an input. Choose another place with --out.")
        if (first := self._taken.setdefault(identity, path)) != path:
            raise OutputError(f"{target}: is already the result of {first}. Rename {path}.")
        return target

    def _folder(self, path: Path) -> Path:
        return self._out or _with_name(path).parent

    def _tell_apart(self, mark: Callable[[Path], str]) -> None:
        """Add its mark to each stem that clashes, where the marks differ."""
        places = self._places
        crowd = Counter(places.values())
        marks = {path: mark(path) for path, place in places.items() if crowd[place] > 1}
        alike = Counter((places[path], text.casefold()) for path, text in marks.items())
        for path, text in marks.items():
            if alike[places[path], text.casefold()] < crowd[places[path]]:
                self._extend(path, f"_{text}")

    def _extend(self, path: Path, text: str) -> None:
        self._stems[path] += text
        self._places[path] = _identity(self._folder(path) / f"{self._stems[path]}{self._ending}")


def _with_name(path: Path) -> Path:
    """A store can be given as "." or ".."."""
    return path.resolve() if path.name in ("", "..") else path


def _stem(request: Request) -> str:
    named = _with_name(request.path)
    return named.name if request.slices else stem_of(named)


def _identity(path: Path) -> Path:
    """Case is ignored everywhere, since a share may ignore it where the system does not."""
    return Path(os.path.realpath(path).casefold())
