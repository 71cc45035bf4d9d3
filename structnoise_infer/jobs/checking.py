"""The fit check of an image, as a task."""

from dataclasses import dataclass, replace
from math import prod

from structnoise_infer.adaptive.adapting import FRAME_TILE, adapt
from structnoise_infer.adaptive.calibration import Calibration
from structnoise_infer.adaptive.stack_pattern import may_show_pattern
from structnoise_infer.checks import check_scan
from structnoise_infer.checks.scan import MAX_PIXELS
from structnoise_infer.engine.resources import Resources
from structnoise_infer.errors import MismatchError
from structnoise_infer.images import Image
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Models, Pool
from structnoise_infer.neighbours.trial import find_context

# For each pixel of the fit check's sample, and of a stack's mean.
_CHECK_BYTES, _FRAME_BYTES = 100, 30
_DENOISED = "it is a result of structnoise, and error bars from it would be far too small"
_DENOISED_ADVICE = "Give the noisy scan."


def check_fit(pool: Pool, job: Job, plan: Plan, image: Image, monitor: Monitor) -> Plan:
    """The plan with the check's findings. Raises MismatchError if a channel fails, unless that is allowed."""
    (checked,) = pool.map([CheckFit(plan, job.allow_mismatch, job.darks)], image, monitor)
    return checked


@dataclass(frozen=True)
class CheckFit:
    plan: Plan
    allow_mismatch: bool
    darks: Calibration | None

    @property
    def nbytes(self) -> int:
        layout, manifests = self.plan.layout, self.plan.manifests.values()
        sample, frame = _CHECK_BYTES * min(4 * MAX_PIXELS, prod(layout.shape)), prod(layout.shape[-2:])
        if not (may_show_pattern(layout.shape, layout.axes) and any(one.general for one in manifests)):
            return sample
        network = max(one.geometry.pixel_bytes for one in manifests)
        return sample + _FRAME_BYTES * frame + network * min(frame, FRAME_TILE**2)

    def run(self, models: Models, image: Image, resources: Resources) -> Plan:
        verdicts, adaptations, contexts = {}, {}, {}
        settings, channels = self.plan.settings, self.plan.manifests
        for index in channels:
            resources.check()
            where = image.label + (f", channel {index}" if image.channels > 1 else "")
            try:
                if (model := models(index)).needs_adapting:
                    darks = self.darks.for_channel(index, image, len(channels)) if self.darks else None
                    adaptations[index] = adapt(model, image, index, settings, darks, resources)
                    verdict = adaptations[index].verdict
                else:
                    channel = index if "C" in image.axes else None
                    verdict = check_scan(
                        model, image, channel=channel, origin=settings.origin, map=resources.map
                    )
            except MismatchError as error:
                raise MismatchError(f"{where}: {error}") from error
            if image.is_result:
                verdict = replace(verdict, status="failed", problems=(_DENOISED,), advice=_DENOISED_ADVICE)
            if verdict.status == "failed" and not self.allow_mismatch:
                raise MismatchError(f"{where}: {verdict.message} --allow-mismatch gives a marked result.")
            verdicts[index] = verdict
            model = model.adapted(adaptations[index]) if index in adaptations else model
            if context := find_context(model, image, index, settings, resources.map):
                contexts[index] = context
        return replace(self.plan, verdicts=verdicts, adaptations=adaptations, contexts=contexts)
