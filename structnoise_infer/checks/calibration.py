"""The routine check: does a model's learned noise still describe these calibration frames?"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.catalog import load_model
from structnoise_infer.checks.comparing import OFFSET_TOLERANCE, Test, compare
from structnoise_infer.checks.darks import Direct, measure_direct, measure_scored, usable
from structnoise_infer.checks.history import PastCheck, append, read_history
from structnoise_infer.checks.page import render
from structnoise_infer.checks.reference import Reference, load_reference
from structnoise_infer.checks.stand_ins import from_lines, from_repeats, read_repeat_files, read_repeats
from structnoise_infer.checks.windows import Window, read_windows
from structnoise_infer.engine.model import Model
from structnoise_infer.errors import InputError, UsageError
from structnoise_infer.images import Image, Request, from_array, open_images
from structnoise_infer.images.grouping import plane_sources
from structnoise_infer.images.request import Frames, Reading
from structnoise_infer.images.windows import MIN_SIDE, require_channel, spread
from structnoise_infer.paths import PathLike, printable
from structnoise_infer.publishing import publishing, reserve
from structnoise_infer.report.markup import PAGE
from structnoise_infer.verdict import Verdict

MAX_PIXELS = 2**20
MIN_PIXELS = 4096
_MAX_WINDOWS = 256
_MAX_FILES = 64
# Wider than for the pooled frames, since each file is another chance of a false alarm.
_FILE_MISFIT = 1.4
_CONSEQUENCES = {"calibration", "innovation_rms", "whiteness"}
_DERIVED = "as in training, that noise was derived from differences between {}"
_HOW = {"repeats": "the frames, which must show one static scene", "rows": "rows", "columns": "columns"}
_MORE = "give more frames, or larger ones"


@dataclass(frozen=True)
class _Outcome:
    verdict: Verdict
    tests: tuple[Test, ...] = ()
    direct: Direct | None = None


def check(
    calibration: PathLike | Sequence[PathLike] | Array,
    model: PathLike | Model | None = None,
    *,
    channel: int | None = None,
    axes: str | None = None,
    stack: bool = False,
    dataset: str | None = None,
    partial: bool = False,
    origin: tuple[int, int] | None = None,
    report: PathLike | None = None,
    history: PathLike | None = None,
) -> Verdict:
    """Compare noise-only frames (files, folders, globs or an array) with what `model` learned.

    A model that learned from repeats takes repeats or darks, and one from images alone takes scans.
    At most MAX_PIXELS are read, and judged together and file by file. `report` names an HTML page to write.
    `history` names a file to append to; the report then shows the drift of this model's checks.
    Only the status "passed" means that the model fits.
    """
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{report}: a report is an HTML page; give a name that ends in .html.")
    if report is not None and history is not None and Path(report).resolve() == Path(history).resolve():
        raise UsageError(f"{report}: the report would replace the history. Give them different names.")
    if report is not None:
        reserve(Path(report), PAGE)
    past = [] if history is None else read_history(Path(history))
    model = model if isinstance(model, Model) else load_model(model, device="cpu")
    if model.manifest.training.noise_nll is None:
        raise UsageError(
            f"{model.bundle.source}: this model has learned no detector's noise to compare frames with. Give "
            "--model one that `train` made; `denoise` checks each scan with any model."
        )
    if model.manifest.training.noise_source in ("neighbours", "residual", "photons"):
        raise UsageError(
            f"{model.bundle.source}: this model saw no frames of noise alone, so there is nothing to compare "
            "frames with. `denoise` checks each scan with any model."
        )
    reference = load_reference(model)
    norm, source = model.manifest.normalisation, model.manifest.training.noise_source
    if isinstance(calibration, np.ndarray):
        names, images = ["an array"], [from_array(calibration, axes=axes)]
        if source == "repeats":
            parts = {"": from_repeats(norm, read_repeats(images, channel), MAX_PIXELS)}
        else:
            parts = {"": _read(model, images, 1, channel, origin)}
    else:
        given = [calibration] if isinstance(calibration, str | os.PathLike) else calibration
        frames: Frames = "darks" if source == "darks" and dataset is None else "projections"
        requests = plane_sources(
            [Path(path) for path in given], Reading(axes, dataset, partial, stack), frames
        )
        if not requests:
            raise InputError("no calibration frames were given.")
        names = [printable(str(request.path)) for request in requests]
        if source == "repeats":
            parts = {"": from_repeats(norm, read_repeat_files(requests, channel), MAX_PIXELS)}
        else:
            parts = _read_files(model, requests, channel, origin)

    outcome = _judge(model, reference, [window for windows in parts.values() for window in windows])
    verdict = outcome.verdict
    if verdict.status == "passed" and len(parts) > 1 and (problems := _odd_files(model, reference, parts)):
        verdict = Verdict("failed", problems, verdict.figures)
    if verdict.status == "failed" and source != "darks":
        verdict = replace(verdict, problems=(*verdict.problems, _DERIVED.format(_HOW[source])))
    record = PastCheck(
        time=datetime.now(UTC).replace(microsecond=0),
        model=printable(model.bundle.source),
        fingerprint=model.bundle.fingerprint,
        inputs=names,
        channel=channel,
        status=verdict.status,
        problems=verdict.problems,
        figures=verdict.figures,
    )
    if history is not None:
        append(Path(history), record)
    if report is not None:
        past = [old for old in past if (old.fingerprint, old.channel) == (record.fingerprint, channel)]
        with publishing(Path(report), PAGE) as page:
            page.write_bytes(render(record, outcome.tests, outcome.direct, reference.direct, past))
    return verdict


def _read_files(
    model: Model, requests: Sequence[Request], channel: int | None, origin: tuple[int, int] | None
) -> dict[str, list[Window]]:
    chosen = spread(len(requests), _MAX_FILES)
    parts = {}
    for number in chosen:
        with open_images(requests[number]) as images:
            windows = _read(model, images, len(chosen), channel, origin)
        first = number * _MAX_WINDOWS
        parts[printable(str(requests[number].path))] = [
            replace(window, frame=first + window.frame) for window in windows
        ]
    return parts


def _read(
    model: Model, images: Sequence[Image], shares: int, channel: int | None, origin: tuple[int, int] | None
) -> list[Window]:
    for image in images:
        require_channel(image, channel)
    pixels, most = MAX_PIXELS // shares, _MAX_WINDOWS // shares
    windows = read_windows(model, images, pixels=pixels, most=most, channel=channel, origin=origin)
    source = model.manifest.training.noise_source
    return (
        from_lines(model.manifest.normalisation, source, windows)
        if source in ("rows", "columns")
        else windows
    )


def _judge(model: Model, reference: Reference, windows: Sequence[Window]) -> _Outcome:
    windows = usable(windows, 1.5 * reference.direct.extreme)
    pixels = sum(int(np.isfinite(window.values).sum()) for window in windows)
    if pixels < MIN_PIXELS:
        problem = (
            f"only {pixels} usable pixels, where it takes {MIN_PIXELS} in frames of at least "
            f"{MIN_SIDE}×{MIN_SIDE} with few NaN; {_MORE}"
        )
        return _Outcome(Verdict("not checked", (problem,), {"pixels": pixels}))
    if all(window.flat for window in windows):
        return _Outcome(Verdict("failed", ("the frames are constant, with no noise",), {"pixels": pixels}))

    direct = measure_direct(windows)
    # A moved offset is reported once, and not again by every test of the noise model.
    shift = direct.summary.mean[0] - reference.direct.summary.mean[0]
    scored = measure_scored(model, windows, shift if abs(shift) > OFFSET_TOLERANCE / 2 else 0)
    comparison = compare(model.manifest.normalisation, reference, direct, scored)
    figures = {"frames": float(direct.summary.frames), "pixels": float(pixels)}
    for test in comparison.tests:
        found = {"": test.found, "_expected": test.expected, "_misfit": test.misfit}
        figures |= {test.key + suffix: float(value) for suffix, value in found.items()}
    failed = {test.key: test.problem for test in comparison.tests if not test.misfit <= 1}
    if "autocorrelation" in failed:
        # Noise of another structure has peaks wherever the learned noise is weak. They are no hum.
        failed.pop("hum", None)
    if failed.keys() & {"sd", "autocorrelation"}:
        # These follow from a plainer cause. The figures still hold them.
        failed = {key: text for key, text in failed.items() if key not in _CONSEQUENCES}
    if failed:
        verdict = Verdict("failed", tuple(failed.values()), figures)
    elif not comparison.sharp:
        problem = f"these frames, or the model's own calibration, are too few to show a gain of 1.2; {_MORE}"
        verdict = Verdict("not checked", (problem,), figures)
    else:
        verdict = Verdict("passed", (), figures)
    return _Outcome(verdict, comparison.tests, direct)


def _odd_files(model: Model, reference: Reference, parts: Mapping[str, Sequence[Window]]) -> tuple[str, ...]:
    """What differs in single files, which the others can drown."""
    problems = []
    for name, windows in parts.items():
        alone = _judge(model, reference, windows)
        # A constant file fails with no test.
        misfit = max((test.misfit for test in alone.tests), default=np.inf)
        if alone.verdict.status == "failed" and misfit > _FILE_MISFIT:
            problems.append(f"in {name}, {alone.verdict.problems[0]}")
    return tuple(problems)
