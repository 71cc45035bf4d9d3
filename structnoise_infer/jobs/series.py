"""From one image of a file to its result: skip it, refuse it, or write it."""

import hashlib
import math
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from structnoise_infer import runtime
from structnoise_infer.checks.verdict import Verdict, worst
from structnoise_infer.errors import InputError, MismatchError, OutputError
from structnoise_infer.images import Image, fingerprint
from structnoise_infer.jobs.job import Job, label
from structnoise_infer.jobs.streaming import fill_store
from structnoise_infer.paths import printable
from structnoise_infer.publishing import publish, remove, writing
from structnoise_infer.results.draft import Draft
from structnoise_infer.results.existing import read_record, refuse_additions
from structnoise_infer.results.layout import Layout
from structnoise_infer.results.ome_tiff import tiff_bytes, write_tiff
from structnoise_infer.results.ome_zarr import describe
from structnoise_infer.results.record import Channel, Fit, Record, Source
from structnoise_infer.results.store import Store
from structnoise_infer.version import __version__

_CORNER = slice(256)
_PENDING = Verdict("not checked", (), {})


def denoise_series(
    job: Job, image: Image, target: Path, unchanged: Callable[[], bool]
) -> tuple[Record, bool]:
    """The record of the result at `target`, and whether it was written now.

    `unchanged` tells whether the input is still as it was before it was opened.
    """
    job.progress(label(image), 0)
    pending = dict.fromkeys(job.models_for(image), _PENDING)
    source = _source(job, image)
    wanted = _record(job, image, source, pending)
    with writing(target):
        if finished := _finished(job, target, wanted):
            return finished, False
        draft = Draft(target)
        with draft.locked(lambda: job.progress(f"{target}: waiting for another process that writes it", 0)):
            if finished := _finished(job, target, wanted):
                return finished, False
            record = _record(job, image, source, job.check_fit(image))
            try:
                record = _write(job, image, draft, record)
                if not unchanged():
                    raise InputError(f"{label(image)}: changed while it was read. Wait until it is written.")
                # Hours may have passed, so look again at what would be replaced.
                _finished(job, target, wanted)
                publish(draft.tiff if job.format == "tiff" else draft.store, target)
            except BaseException as error:
                # A share that drops out is worth resuming from; an input that is damaged is not.
                bad_input = isinstance(error, InputError) and not isinstance(error.__cause__, OSError)
                if bad_input or not draft.has_work:
                    draft.discard()
                remove(draft.tiff)
                raise
            draft.discard()
    return record, True


def _finished(job: Job, target: Path, wanted: Record) -> Record | None:
    """The record at `target` if it is the wanted result. Raises if something there must stay."""
    found = read_record(target)
    if found is None:
        return None
    differences = found.differences(wanted)
    if not differences:
        if found.fit == "failed" and not job.allow_mismatch:
            message = next(
                channel.fit.message for channel in found.channels if channel.fit.status == "failed"
            )
            raise MismatchError(f"{target}: was written with --allow-mismatch: {message}")
        return found
    grown = job.replace_grown and differences == ["input"] and _has_grown(found.input, wanted.input)
    if not (job.overwrite or grown):
        raise OutputError(
            f"{target}: holds a result that differs in {', '.join(differences)}. "
            "Replace it with --overwrite, or choose another place with --out."
        )
    refuse_additions(target)
    return None


def _has_grown(old: Source, new: Source) -> bool:
    same_start = (old.path, old.corner_sha256, old.shape[-2:]) == (
        new.path,
        new.corner_sha256,
        new.shape[-2:],
    )
    return same_start and math.prod(new.shape) >= math.prod(old.shape)


def _write(job: Job, image: Image, draft: Draft, record: Record) -> Record:
    """Complete the draft, and return `record` with its pixel counts."""
    shape = tuple(
        len(record.channels) if a == "C" else n for a, n in zip(image.axes, image.shape, strict=True)
    )
    layout = Layout(image.axes, shape, record.saved_samples)
    store = Store(draft.store, layout, job.zarr_version)
    # Stricter than the test for a finished result, so that one store never mixes devices or versions.
    key = record.identity(), record.versions, record.device, job.settings.tile, job.zarr_version
    done = draft.resume(msgspec.json.encode(key))
    needed = layout.nbytes - draft.saved_bytes + (tiff_bytes(layout) if job.format == "tiff" else 0)
    _check_space(draft.store.parent, needed, image)

    tallies = fill_store(job, image, store, draft, done)
    channels = (
        replace(channel, missing_pixels=tally.missing, outlying_pixels=tally.outlying)
        for channel, tally in zip(record.channels, tallies, strict=True)
    )
    record = replace(record, channels=tuple(channels))
    if job.format == "tiff":
        write_tiff(draft.tiff, store, image, record)
    else:
        means, variances = ([tally.range_of(n) for tally in tallies] for n in range(2))
        describe(store, image, record, means, variances)
    return record


def _check_space(folder: Path, needed: int, image: Image) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OutputError(
            f"{folder}: has {free / 1e6:,.1f} MB free, and the result of {label(image)} needs up to "
            f"{needed / 1e6:,.1f} MB. Free some space, or choose another place with --out."
        )


def _source(job: Job, image: Image) -> Source:
    corner = image.read((0,) * (len(image.shape) - 2), _CORNER, _CORNER)
    return Source(
        path=printable(str(Path(image.path or "").absolute())),
        sha256=fingerprint(image),
        corner_sha256=hashlib.sha256(corner.tobytes()).hexdigest(),
        series=image.series,
        series_name=printable(image.name),
        axes=image.axes,
        axes_override=job.axes and job.axes.upper(),
        shape=image.shape,
        dtype=image.dtype.name,
    )


def _record(job: Job, image: Image, source: Source, verdicts: Mapping[int, Verdict]) -> Record:
    models, settings = job.models_for(image), job.settings
    channels = tuple(
        Channel(
            index=index,
            name=printable(image.channel_names[index]) if image.channel_names else "",
            model=printable(model.bundle.source),
            model_sha256=model.bundle.fingerprint,
            offset_removed=model.manifest.normalisation.removed,
            fit=_fit(verdicts[index]),
        )
        for index, model in models.items()
    )
    return Record(
        container="OME-TIFF" if job.format == "tiff" else f"OME-Zarr {job.zarr_version}",
        versions={"structnoise": __version__, "onnxruntime": runtime.VERSION, "numpy": np.__version__},
        input=source,
        samples=int(settings.draws),
        saved_samples=int(settings.save_samples),
        seed=int(settings.seed),
        origin=(int(settings.origin[0]), int(settings.origin[1])) if settings.origin else None,
        device=", ".join(dict.fromkeys(model.device for model in models.values())),
        fit=worst(verdicts.values()).status,
        channels=channels,
        channels_left_out=tuple(index for index in range(image.channels) if index not in models),
    )


def _fit(verdict: Verdict) -> Fit:
    figures = {
        name: float(value) if math.isfinite(value) else None for name, value in verdict.figures.items()
    }
    return Fit(verdict.status, verdict.message, figures)
