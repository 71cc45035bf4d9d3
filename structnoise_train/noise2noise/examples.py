"""The pairs as the network sees them: read, checked, standardised and split for validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine import kspace
from structnoise_infer.errors import InputError
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.images.windows import spread
from structnoise_train.data.standardised import HELD_IMAGES, Frames, Split, finite_sample, split
from structnoise_train.detector.registration import registered
from structnoise_train.detector.symmetry import find_symmetries
from structnoise_train.noise2noise.matching import check_pairs

# Each repeat is paired with this many others.
_PARTNERS = 8


@dataclass(frozen=True)
class Examples:
    """`inputs` are standardised. So are `targets`, unless the inputs are compressed: then they are in knees.

    `noise` holds a few standardised differences of pairs. `decay` is that of undersampled k-space.
    """

    norm: Normalisation
    inputs: Split
    targets: Split
    noise: Frames
    decay: float | None

    def recorded(self, planes: Float32, targets: bool = False) -> Float32:
        """Inputs or `targets` in the input's units again."""
        norm = self.norm
        if targets and norm.knee:
            return planes * np.float32(norm.knee)
        return norm.expand(planes * np.float32(norm.scale) + np.float32(norm.level))


def crop_pairs(
    inputs: Frames, targets: Frames, rng: np.random.Generator, count: int, side: int
) -> tuple[Tensor, ...]:
    """The same crops of both: the inputs and their mask, then the targets and theirs."""
    seed = rng.integers(2**63)
    return tuple(
        part for one in (inputs, targets) for part in one.crops(np.random.default_rng(seed), count, side)
    )


def prepare_examples(
    inputs: list[Float32],
    targets: list[Float32],
    masks: Sequence[Float32],
    *,
    compress: bool,
    undersampled: bool,
    device: torch.device,
) -> Examples:
    """With no `targets`, the inputs are repeats. A mask is not 0 where a target lacks a pixel."""
    repeats = not targets
    if repeats and len(inputs) < 2:
        raise InputError("one stack must hold at least two repeats of a scene. Give more, or give targets.")
    targets = _masked(targets or inputs, masks)
    if check_pairs(inputs, targets[1:] + targets[:1] if repeats else targets):
        if repeats:
            inputs = [registered(plane, inputs[len(inputs) // 2]) for plane in inputs]
        targets = [registered(*pair) for pair in zip(targets, inputs, strict=True)]
    decay = _decay(inputs, targets) if undersampled else None

    typical = float(np.median(np.abs(finite_sample(targets, "targets"))))
    if compress and not typical:
        raise InputError(
            "most target pixels are 0, and the hdr loss is relative to them. Use another --loss."
        )
    bare = Normalisation(0.0, 0.0, 1.0, 0.0, 0.0, 0.0, knee=typical if compress else 0.0)
    inputs = [bare.compress(plane) for plane in inputs]
    noise = [
        (inputs[n] - bare.compress(targets[(n + repeats) % len(inputs)])) / np.float32(np.sqrt(2))
        for n in spread(len(inputs), max(4, 2**22 // inputs[0].size))
    ]
    values = finite_sample(inputs, "inputs")
    scale = float(
        np.sqrt(np.nanmean([np.nanmean(np.square(plane)) for plane in noise if np.isfinite(plane).any()]))
    )
    # Outliers are what these models remove, so the range leaves none of them out.
    level, low, high = float(values.mean()), float(values.min()), float(values.max())
    norm = Normalisation(0.0, level, scale, 0.0, low, high, keeps_offset=True, knee=bare.knee)

    inputs = [(plane - np.float32(level)) / np.float32(scale) for plane in inputs]
    centre, unit = (0.0, typical) if compress else (level, scale)
    targets = [(plane - centre) / unit for plane in targets]
    noise = [plane / np.float32(scale) for plane in noise]
    turns = ("identity", *find_symmetries(noise))
    first, second = (
        split(planes, HELD_IMAGES, turns, device, cut=not (repeats or undersampled))
        for planes in (inputs, targets)
    )
    if repeats:
        first, second = _partnered(first, second)
    return Examples(norm, first, second, Frames(noise, turns, device), decay)


def _masked(targets: list[Float32], masks: Sequence[Float32]) -> list[Float32]:
    if not masks:
        return targets
    masks = list(masks) * (len(targets) if len(masks) == 1 else 1)
    if [mask.shape for mask in masks] != [plane.shape for plane in targets]:
        raise InputError("the mask must have the targets' shape, or that of one of their planes.")
    return [np.where(mask == 0, plane, np.float32("nan")) for plane, mask in zip(targets, masks, strict=True)]


def _partnered(inputs: Split, targets: Split) -> tuple[Split, Split]:
    """Pair each repeat with others. The held-out ones are never a target in training."""
    count = len(inputs.train.planes)
    if count < 2:
        # Of two repeats none can be spared, so each serves one way round.
        pairs = [(inputs.train, targets.held), (inputs.held, targets.train)]
        return Split(inputs.all, pairs[0][0], pairs[1][0]), Split(targets.all, pairs[0][1], pairs[1][1])
    steps = [1 + step for step in spread(count - 1, _PARTNERS)]

    def frames(planes: Sequence[Float32]) -> Frames:
        return Frames(planes, inputs.all.turns, inputs.all.device)

    others = [targets.train.planes[(n + step) % count] for step in steps for n in range(count)]
    held = [*inputs.held.planes] * len(steps)
    return (
        Split(inputs.all, frames([*inputs.train.planes] * len(steps)), frames(held)),
        Split(targets.all, frames(others), frames([others[n % len(others)] for n in range(len(held))])),
    )


def _decay(inputs: Sequence[Float32], targets: Sequence[Float32]) -> float:
    """The decay at which as many frequencies are expected as were measured."""
    if len(inputs) < 3 or not all(np.isfinite(plane).all() for plane in (*inputs, *targets)):
        raise InputError("--kspace needs at least three planes, with no missing or saturated pixels.")
    planes = [inputs[n] for n in spread(len(inputs), 128) if inputs[n].any()]
    found: Array = np.sum([kspace.measured(plane)[1].sum() for plane in planes])

    def excess(decay: float) -> float:
        return float(sum(kspace.chances(plane.shape, decay).sum() for plane in planes) - found)

    decay = float(brentq(excess, 0.5, 100)) if excess(0.5) > 0 > excess(100) else None
    if decay is None or not all(kspace.is_undersampled(plane, decay) for plane in planes):
        raise InputError(
            "--kspace needs inputs whose frequencies were kept with a chance of exp(-decay |k|), and are 0 "
            "otherwise. These are not."
        )
    return decay
