"""How the outcomes of `denoise` and `watch` are shown."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from structnoise_infer.cli.display import say
from structnoise_infer.paths import printable
from structnoise_infer.verdict import notes_on

if TYPE_CHECKING:
    from structnoise_infer.images.finding import LeftOut
    from structnoise_infer.jobs.batch import Batch
    from structnoise_infer.jobs.job import Outcome
    from structnoise_infer.results.record import Record

TRAIN_YOUR_OWN = (
    "A model trained on your detector will do better: "
    "structnoise train SCANS --calibration DARKS --minutes 10 --out NAME"
)


def adapted(outcome: Outcome) -> bool:
    """Whether a general model made the result."""
    return outcome.record is not None and any(channel.adapted for channel in outcome.record.channels)


def report(outcome: Outcome) -> None:
    """One line for the outcome, and one for each thing that a user should know about its result."""
    record = outcome.record
    if record is None:
        say(f"error: {outcome.error}")
        return
    if outcome.status == "skipped":
        say(f"{outcome.input}: skipped, since {outcome.output} is up to date (fit check: {record.fit})")
    else:
        offsets = ", ".join(f"{channel.offset_removed:.6g}" for channel in record.channels)
        method = f"{record.samples} samples" if record.samples else "fast"
        method += f", {record.dtype}" * (record.dtype != "float32")
        say(
            f"{outcome.input}: wrote {outcome.output} ({method}, {record.device}, {outcome.seconds:.1f} s; "
            f"offset removed: {offsets}; fit check: {record.fit})"
        )
    if outcome.preview:
        say(f"  preview: {outcome.preview}")
    for note in _notes(record):
        say(f"  {note}")


def report_left_out(left_out: LeftOut) -> None:
    say(f"{left_out.path}: left out, since it {left_out.reason}")


def _notes(record: Record) -> Iterator[str]:
    gap = "NaN" if record.dtype.startswith("float") else "0"
    source = record.input
    if source.slices:
        yield f"{source.slices:,} files read as {source.axes} {source.shape}"
    if source.declared_planes:
        taken = f"the result is {source.axes} {source.shape}"
        yield f"warning: the input declares {source.declared_planes:,} planes and is not whole; {taken}"
    if not record.variance:
        yield "no variance: a model that was trained on pairs has no posterior"
    if record.channels_left_out:
        yield f"channels left out: {', '.join(map(str, record.channels_left_out))}"
    for channel in record.channels:
        where = f"channel {channel.index}: " if len(record.channels) > 1 else ""
        if (sd := channel.fit.figures.get("noise_sd")) is not None:
            yield f"{where}estimated noise: an sd of about {_rounded(sd)}"
        if (sd := channel.fit.figures.get("pattern_sd")) is not None:
            yield f"{where}fixed pattern removed: an sd of {_rounded(sd)}"
        if channel.context:
            yield f"{where}planes used on each side along {channel.context_axis}: {channel.context}"
        elif record.context:
            yield f"{where}no neighbouring planes were used, since there are none that help"
        yield from (where + note for note in notes_on(channel.fit.figures))
        if channel.fit.status != "passed":
            yield f"warning: {where}{channel.fit.message}"
        if channel.missing_pixels:
            yield f"{where}NaN or Inf pixels, which are {gap} in the result: {channel.missing_pixels:,}"
        if channel.outlying_pixels:
            yield f"{where}saturated or outlying pixels, which are not denoised: {channel.outlying_pixels:,}"
        if channel.copied_pixels:
            yield f"{where}constant or padding pixels, which are copied: {channel.copied_pixels:,}"
        if channel.clipped_pixels:
            yield f"warning: {where}pixels clipped to fit {record.dtype}: {channel.clipped_pixels:,}"


def _rounded(value: float) -> str:
    """Two digits, and no exponent for ordinary counts."""
    return f"{float(f'{value:.2g}'):g}"


def summarise(outcomes: Batch) -> None:
    """What was left out, and a table in plain columns, which reads the same in a terminal and in a log."""
    # The results of this very batch have had their line.
    named = {path for outcome in outcomes for path in (outcome.output, outcome.preview)}
    left_out = [one for one in outcomes.left_out if one.path not in named]
    for one in left_out:
        report_left_out(one)
    if len(outcomes) + len(left_out) < 2:
        return
    lines = [f"{'status':10}{'fit check':13}{'seconds':>8}  {'series':>6}  input"]
    for outcome in outcomes:
        fit = outcome.record.fit if outcome.record else "failed" if outcome.status == "mismatch" else "-"
        seconds = f"{outcome.seconds:.1f}" if outcome.record else "-"
        series = "-" if outcome.series is None else outcome.series
        lines.append(f"{outcome.status:10}{fit:13}{seconds:>8}  {series:>6}  {outcome.input}")
    counts = Counter([*(outcome.status for outcome in outcomes), *["left out"] * len(left_out)])
    say("\n".join(["", *lines, ", ".join(f"{count} {status}" for status, count in counts.items())]))


def as_json(outcome: Outcome) -> dict[str, object]:
    def text(value: object) -> str | None:
        return None if value is None else printable(str(value))

    return {
        "input": text(outcome.input),
        "series": outcome.series,
        "status": outcome.status,
        "output": text(outcome.output),
        "preview": text(outcome.preview),
        "error": text(outcome.error),
        "seconds": round(outcome.seconds, 3),
        "record": outcome.record,
    }


def left_out_as_json(left_out: LeftOut) -> dict[str, object]:
    """With the keys of an outcome, so that a script that reads the lines of `watch` finds them all."""
    return dict.fromkeys(("series", "output", "preview", "error", "record")) | {
        "input": printable(str(left_out.path)),
        "status": "left out",
        "reason": printable(left_out.reason),
        "seconds": 0.0,
    }
