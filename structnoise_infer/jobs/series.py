"""From one image of a file to its result: skip it, refuse it, or write it."""

import math
import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from structnoise_infer.errors import InputError, MismatchError, OutputError
from structnoise_infer.images import Image
from structnoise_infer.jobs.checking import check_fit
from structnoise_infer.jobs.growth import has_grown, hash_pixels
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Inline, Pool
from structnoise_infer.jobs.pyramid import VarianceRatios
from structnoise_infer.jobs.recording import final_record, wanted_record
from structnoise_infer.jobs.streaming import fill_store
from structnoise_infer.ownership import claim
from structnoise_infer.publishing import publish, writing
from structnoise_infer.results.draft import Draft
from structnoise_infer.results.existing import RESULTS, lost_files, read_record
from structnoise_infer.results.ome_tiff import tiff_bytes, write_tiff
from structnoise_infer.results.ome_zarr import describe
from structnoise_infer.results.record import Record, Source
from structnoise_infer.results.store import Store
from structnoise_infer.results.turning import turn, turned_layout

_QUICK_HASH_PIXELS = 2**18
_NOT_IN_OME = ("float16", "int64", "uint64")


def denoise_series(
    job: Job, pool: Pool, image: Image, target: Path, unchanged: Callable[[], bool], monitor: Monitor
) -> tuple[Record, bool]:
    """The record of the result at `target`, and whether it was written now.

    `unchanged` tells whether the input is still as it was before it was opened.
    """
    monitor.report(image.label, 0)
    plan = Plan.of(job, image)
    if job.format == "tiff" and plan.layout.dtype in _NOT_IN_OME:
        raise OutputError(
            f"{image.label}: is {plan.layout.dtype}, which an OME-TIFF cannot hold. Leave out --dtype input "
            "or --format tiff."
        )
    if image.as_recorded and job.darks:
        raise InputError(
            f"{image.label}: with these --axes its planes cut across the frames, so dark frames do not show "
            "their noise. Leave out --calibration."
        )
    recorded = image.as_recorded or image
    hasher = Inline() if math.prod(image.shape) <= _QUICK_HASH_PIXELS else ThreadPoolExecutor(1)
    with hasher, ExitStack() as stack, writing(target):
        stack.callback(monitor.stop)
        # Only a comparison with earlier work waits for the input's hash.
        wanted = hasher.submit(wanted_record, job, image, monitor)
        grown = cache(lambda old: has_grown(old, wanted.result().input, recorded, monitor.check))
        look = partial(_finished, job, target, wanted, grown)
        if finished := look():
            return finished, False
        draft = Draft(target, hasher.submit(lambda: _key(job, wanted.result())), monitor.check)
        with draft.locked(lambda: monitor.report(f"{target}: waiting for another process that writes it", 0)):
            if finished := look():
                return finished, False
            plan = check_fit(pool, job, plan, image, monitor)
            try:
                record = _write(job, pool, plan, image, draft, wanted, monitor)
                if not unchanged():
                    raise InputError(f"{image.label}: changed while it was read. Wait until it is written.")
                # Hours may have passed, so look again at what would be replaced.
                look()
                store = draft.turned if image.as_recorded else draft.store
                publish(draft.tiff if job.format == "tiff" else store, target, RESULTS[job.format])
            except BaseException as error:
                # A share that drops out is worth resuming from; an input that is damaged is not.
                bad_input = isinstance(error, InputError) and not isinstance(error.__cause__, OSError)
                if bad_input or not draft.has_work:
                    draft.discard()
                draft.discard_copies()
                raise
            draft.discard()
    return record, True


def _key(job: Job, wanted: Record) -> bytes:
    """Stricter than the test for a finished result, so that resuming mixes no versions or devices."""
    return msgspec.json.encode(
        (wanted.identity(), wanted.versions, wanted.device, job.settings.tile, job.zarr_version)
    )


def _finished(
    job: Job, target: Path, pending: Future[Record], grown: Callable[[Source], bool]
) -> Record | None:
    """The record at `target` if it is the wanted result. Raises if something there must stay."""
    found = read_record(target)
    if found is None:
        return None
    wanted = pending.result()
    differences = found.differences(wanted)
    if differences:
        problem = f"holds a result that differs in {', '.join(differences)}"
    elif lost := lost_files(target, found):
        problem = f"is damaged: {len(lost):,} of its files are missing or cut short, such as {lost[0]}"
    elif found.fit == "failed" and not job.allow_mismatch:
        message = next(channel.fit.message for channel in found.channels if channel.fit.status == "failed")
        raise MismatchError(f"{target}: was written with --allow-mismatch: {message}")
    else:
        return found
    if not (job.overwrite or (job.replace_grown and differences == ["input"] and grown(found.input))):
        raise OutputError(
            f"{target}: {problem}. Replace it with --overwrite, or choose another place with --out."
        )
    claim(target, RESULTS[job.format])
    return None


def _write(
    job: Job, pool: Pool, plan: Plan, image: Image, draft: Draft, wanted: Future[Record], monitor: Monitor
) -> Record:
    """Complete the draft, and return its record."""
    layout = plan.layout
    done = draft.resume()
    turned = turned_layout(layout, image.swapped_axis) if image.as_recorded else None
    needed = layout.nbytes - draft.saved_bytes + (turned.nbytes if turned else 0)
    needed += tiff_bytes(turned or layout) if job.format == "tiff" else 0
    _check_space(draft.store.parent, needed, image)

    scaled = layout.variance and len((turned or layout).levels) > 1
    tasks = [VarianceRatios(plan, channel, bool(turned)) for channel in plan.manifests if scaled]
    ratios = list(pool.map(tasks, image, monitor))
    store = Store(draft.store, layout, job.zarr_version, monitor.check, ratios)
    tallies = fill_store(pool, plan, image, store, draft, done, monitor)
    draft.flush()
    record = final_record(wanted.result(), plan, tallies)
    if turned and image.as_recorded:
        computed, store = store, Store(draft.turned, turned, job.zarr_version, monitor.check, ratios)
        turn(computed, store, image.swapped_axis)
        image = image.as_recorded
    if job.replace_grown:
        digest = hash_pixels(image, record.input, monitor.check)
        record = replace(record, input=replace(record.input, pixels_sha256=digest))
    if job.format == "tiff":
        write_tiff(draft.tiff, store, image, record)
    else:
        if plan.adaptations:
            store.write_noise({index: one.noise_spectrum for index, one in plan.adaptations.items()})
        means, variances = ([tally.range_of(n) for tally in tallies] for n in range(2))
        describe(store, image, record, means, variances)
    return record


def _check_space(folder: Path, needed: int, image: Image) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OutputError(
            f"{folder}: has {free / 1e6:,.1f} MB free, and the result of {image.label} needs up to "
            f"{needed / 1e6:,.1f} MB. Free some space, or choose another place with --out."
        )
