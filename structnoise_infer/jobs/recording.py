"""What a result will say about itself."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from structnoise_infer.images import Image, fingerprint
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.remote.messages import VERSIONS
from structnoise_infer.jobs.streaming import Tally
from structnoise_infer.paths import printable
from structnoise_infer.results.record import Channel, Fit, Record, Source
from structnoise_infer.results.rounding import mean_type
from structnoise_infer.verdict import Verdict, worst

_CORNER = slice(256)
_PENDING = Fit("not checked", "", {})


def wanted_record(job: Job, image: Image, monitor: Monitor) -> Record:
    """All that is known before any work. It hashes the input."""
    bundles, settings = job.bundles_for(image), job.settings
    channels = tuple(
        Channel(
            index=index,
            name=printable(image.channel_names[index]) if image.channel_names else "",
            model=printable(bundle.source),
            model_sha256=bundle.fingerprint,
            offset_removed=bundle.manifest.normalisation.removed,
            fit=_PENDING,
            adapted=bundle.manifest.general,
        )
        for index, bundle in bundles.items()
    )
    return Record(
        container="OME-TIFF" if job.format == "tiff" else f"OME-Zarr {job.zarr_version}",
        versions=dict(VERSIONS),
        input=_source(job, image, monitor),
        samples=int(settings.draws),
        saved_samples=int(settings.save_samples),
        seed=int(settings.seed),
        origin=(int(settings.origin[0]), int(settings.origin[1])) if settings.origin else None,
        device=name_devices(job.devices),
        fit=_PENDING.status,
        channels=channels,
        channels_left_out=tuple(index for index in range(image.channels) if index not in bundles),
        variance=job.has_variance,
        calibration=(printable(job.darks.source), job.darks.sha256) if job.darks else None,
        stripes=settings.stripes,
        keep_grain=bool(settings.keep_grain),
        dtype=mean_type(image, settings),
        context=None if settings.context is None else int(settings.context),
    )


def final_record(wanted: Record, plan: Plan, tallies: Sequence[Tally]) -> Record:
    """With the fit check, the pixel counts, and the devices that really ran."""
    channels = tuple(
        replace(
            channel,
            offset_removed=plan.offset_removed(channel.index),
            fit=_fit(plan.verdicts[channel.index]),
            missing_pixels=tally.counts.missing,
            outlying_pixels=tally.counts.outlying,
            copied_pixels=tally.counts.copied,
            clipped_pixels=tally.clipped,
            context=context.planes if (context := plan.contexts.get(channel.index)) else 0,
            context_axis=context.axis if context else None,
        )
        for channel, tally in zip(wanted.channels, tallies, strict=True)
    )
    device = name_devices(device for tally in tallies for device in tally.devices)
    return replace(wanted, device=device, fit=worst(plan.verdicts.values()).status, channels=channels)


def name_devices(devices: Iterable[str]) -> str:
    return ", ".join(sorted(set(devices)))


def _source(job: Job, denoised: Image, monitor: Monitor) -> Source:
    image = denoised.as_recorded or denoised
    corner = image.read((0,) * (len(image.shape) - 2), _CORNER, _CORNER)
    return Source(
        path=printable(str(Path(image.path or "").absolute())),
        sha256=fingerprint(image, monitor.check),
        corner_sha256=hashlib.sha256(corner.tobytes()).hexdigest(),
        series=image.series,
        series_name=printable(image.name),
        axes=image.axes,
        axes_override=job.axes and job.axes.upper(),
        shape=image.shape,
        dtype=image.dtype.name,
        dataset=image.dataset and printable(image.dataset),
        slices=(image.request and len(image.request.slices)) or None,
        declared_planes=image.declared_planes,
        as_recorded=image is not denoised,
    )


def _fit(verdict: Verdict) -> Fit:
    figures = {
        name: float(value) if math.isfinite(value) else None for name, value in verdict.figures.items()
    }
    return Fit(verdict.status, verdict.message, figures)
