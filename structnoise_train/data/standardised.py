"""Training data as the networks see it: standardised, split for validation, and cut into crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError
from structnoise_infer.frozen.manifest import Normalisation
from structnoise_infer.stats.derived import Derived
from structnoise_train.data.sources import MIN_SIDE
from structnoise_train.detector import TRANSFORMS, Detector

ALL_TURNS = tuple(TRANSFORMS)
_HELD_DARKS, HELD_IMAGES = 1 / 8, 1 / 12
_MAX_HELD_PIXELS = 2**22


class Frames:
    """Planes of any sizes, in which NaN marks a gap. `turns` are the transforms that crops may undergo."""

    def __init__(self, planes: Sequence[Float32], turns: Sequence[str], device: torch.device) -> None:
        self.planes, self.turns, self.device = planes, turns, device
        sizes = np.array([plane.size for plane in planes])
        self.pixels, self._ends = int(sizes.sum()), np.cumsum(sizes)
        self.side = min(min(plane.shape) for plane in planes)

    def crops(self, rng: np.random.Generator, count: int, side: int) -> tuple[Tensor, Tensor]:
        """Random (count, 1, side, side) crops with gaps set to 0, and their masks."""
        crops = np.empty((count, 1, side, side), np.float32)
        chosen = np.searchsorted(self._ends, rng.integers(self.pixels, size=count), "right").tolist()
        for crop, index, (y, x, turn) in zip(crops, chosen, rng.random((count, 3)), strict=True):
            plane = self.planes[index]
            top, left = int(y * (plane.shape[0] - side + 1)), int(x * (plane.shape[1] - side + 1))
            transform = TRANSFORMS[self.turns[int(turn * len(self.turns))]]
            crop[0] = transform(plane[top : top + side, left : left + side])
        values = torch.from_numpy(crops).to(self.device)
        return values.nan_to_num(0), values.isfinite().float()

    def windows(self, count: int, side: int) -> Float32:
        """The same (count, H, W) crops at every call, of at most `side`, with NaN for gaps."""
        crops, mask = self.crops(np.random.default_rng(0), count, min(side, self.side))
        return crops.masked_fill(mask == 0, torch.nan)[:, 0].cpu().numpy()

    def patches(self, rng: np.random.Generator, pixels: int, side: int) -> list[tuple[Tensor, Tensor]]:
        """Batches of crops, of at most `side`, that hold about `pixels` in all."""
        side = min(side, self.side)
        count, batch = -(-pixels // side**2), max(1, 2**16 // side**2)
        return [self.crops(rng, min(batch, count - first), side) for first in range(0, count, batch)]


@dataclass(frozen=True)
class Split:
    """Every plane, and the disjoint parts to train and to validate on."""

    all: Frames
    train: Frames
    held: Frames


@dataclass(frozen=True)
class Data:
    """`images` is None when only the noise is learned.

    Without dark frames, `darks` are stand-ins. `repeats` is (2, pixels): deviations from the repeats' mean,
    and the standardised signal under each.
    """

    detector: Detector
    norm: Normalisation
    darks: Split
    images: Split | None
    repeats: Tensor | None = None

    def shot(self, signal: Tensor) -> Tensor:
        """The variance that a standardised signal adds to its pixels."""
        norm = self.norm
        return (signal * norm.scale + norm.level).clamp(min=0) * (norm.gain / norm.scale**2)

    def shot_noise(self, signal: Tensor) -> Tensor:
        if not self.norm.gain:
            return torch.zeros_like(signal)
        quantum = self.norm.gain / self.norm.scale
        photons = self.shot(signal) / quantum**2
        return quantum * (torch.poisson(photons) - photons)

    def recorded(self, planes: Float32, dark: bool = False) -> Float32:
        """In input units again, but for any fixed pattern. The level is not taken from a `dark`."""
        norm = self.norm
        return np.asarray(planes * np.float32(norm.scale) + np.float32(norm.offset + (not dark) * norm.level))

    def standardised(self, planes: Float32) -> Float32:
        return np.asarray(
            (planes - np.float32(self.norm.offset + self.norm.level)) / np.float32(self.norm.scale)
        )


def prepare_data(
    detector: Detector,
    darks: list[Float32],
    images: list[Float32],
    device: torch.device,
    norm: Normalisation | None = None,
    repeats: Derived | None = None,
) -> Data:
    """Standardise the planes, in place, and split them. The `norm` is measured, unless it is given."""
    pattern = np.float32(0) if detector.pattern is None else detector.pattern
    for plane in darks:
        # The pattern holds some of each dark's own noise, and none of an image's.
        plane[:] = detector.fitted.held_out(plane) if detector.fitted else plane - pattern
        plane -= np.float32(detector.offset)
    for plane in images:
        plane -= np.float32(norm.offset if norm else detector.offset)
        plane -= pattern
    norm = norm or _normalisation(detector, darks, images)
    level, scale = norm.level, norm.scale
    for plane in darks:
        plane /= np.float32(scale)
    floor, ceiling = norm.limits
    for plane in images:
        plane -= np.float32(level)
        plane /= np.float32(scale)
        plane[(plane < floor) | (plane > ceiling)] = np.nan

    turns = ("identity", *detector.symmetries)
    return Data(
        detector,
        norm,
        # A pattern is known only under whole frames, so darks that have one are never cut.
        split(darks, _HELD_DARKS, turns, device, cut=detector.pattern is None),
        split(images, HELD_IMAGES, turns, device, cut=True) if images else None,
        None if repeats is None else _pixel_pairs(repeats, norm).to(device),
    )


def _normalisation(detector: Detector, darks: list[Float32], images: list[Float32]) -> Normalisation:
    scale = float(np.sqrt(np.mean(np.square(finite_sample(darks, "calibration frames")))))
    values = finite_sample(images, "noisy images") if images else np.array([-scale, scale])
    low, high = np.percentile(values, [0.01, 99.99]).tolist()
    # However rare a photon is, it is no outlier.
    high = max(high, low + detector.gain)
    level = float(np.clip(values, low, high).mean())
    offset, gain, white = float(detector.offset), float(detector.gain), float(detector.white)
    return Normalisation(
        offset, level, scale, gain, low, high, keeps_offset=detector.source != "darks", white=white
    )


def _pixel_pairs(repeats: Derived, norm: Normalisation) -> Tensor:
    present = np.isfinite(repeats.noise)
    pairs = np.stack([repeats.noise[present], repeats.levels[present] - np.float32(norm.offset + norm.level)])
    return torch.from_numpy(pairs / np.float32(norm.scale))


def finite_sample(planes: Sequence[Float32], what: str) -> Array:
    # An odd step does not lock on to the columns of frames whose width is a power of two.
    step = sum(plane.size for plane in planes) // 2**22 | 1
    values = np.concatenate([plane.ravel()[::step] for plane in planes])
    present: Array = values[np.isfinite(values)].astype(np.float64)
    if len(present) < len(values) / 2:
        raise InputError(f"most pixels of the {what} are NaN, infinite or saturated.")
    if present.min() == present.max():
        raise InputError(f"the {what} are constant, so there is nothing to learn.")
    return present


def split(
    planes: Sequence[Float32], share: float, turns: Sequence[str], device: torch.device, cut: bool
) -> Split:
    if len(planes) * share >= 0.5 or (not cut and len(planes) > 1):
        count = max(1, round(min(len(planes) * share, _MAX_HELD_PIXELS / planes[0].size)))
        chosen = {int((number + 0.5) * len(planes) / count) for number in range(count)}
        train = [plane for index, plane in enumerate(planes) if index not in chosen]
        held = [planes[index] for index in sorted(chosen)]
    else:
        # Too few planes to spare one: hold out the bottom of the last.
        last = planes[-1]
        rows = max(round(share * len(planes) * len(last)), min(64, len(last) // 3), MIN_SIDE)
        if len(last) - rows < MIN_SIDE:
            raise InputError(
                f"{len(planes)} planes of {len(last)} rows are too few to train and validate on."
            )
        train, held = [*planes[:-1], last[:-rows]], [last[-rows:]]
    return Split(*(Frames(part, turns, device) for part in (planes, train, held)))
