"""An endless stream of batches. Each file is surveyed whole, as in inference, and trained on in crops."""

from collections import deque
from collections.abc import Iterator
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from structnoise_infer.arrays import Float32
from structnoise_infer.stats.periodograms import Periodograms
from structnoise_infer.stats.survey import survey
from structnoise_train.general.canvas import Rng, between
from structnoise_train.general.scenes import draw_scene
from structnoise_train.general.sources import Pictures

# Many crops are long: only its ends tell a line of the specimen from a stripe.
CROPS = (
    *((128, 128), (256, 64), (224, 224), (128, 128), (96, 96), (384, 96)),
    *((128, 128), (96, 320), (32, 32), (192, 128), (128, 128), (64, 64), (320, 160)),
)
# Reading a file's spectra takes as long as encoding this many pixels.
_READING_PIXELS = 4500
_FILE_PIXELS, _CROPS_A_FILE, _SHUFFLED_BATCHES = 2**18, 4, 5
_REHEARSED_BATCHES = 40


class Batch(NamedTuple):
    """`planes` stacks the noisy image, a mask, the truth and the structured noise, in the survey's unit.

    `true_shares` are the noise's and the signal's periodograms over `base`.
    """

    planes: Tensor
    features: Tensor
    brightness_gain: Tensor
    true_shares: Tensor
    base: Tensor

    def to(self, device: torch.device) -> Batch:
        return Batch(*(part.to(device, non_blocking=True) for part in self))


class Batches(IterableDataset[Batch]):
    """Each takes about as long as `pixels` pixels."""

    def __init__(self, pictures: Pictures, pixels: int, seed: int) -> None:
        self.pictures, self.pixels, self.seed = pictures, pixels, seed

    def __iter__(self) -> Iterator[Batch]:
        worker = info.id if (info := get_worker_info()) else 0
        rng = np.random.default_rng([self.seed, worker])
        waiting: dict[tuple[int, int], list[list[Float32]]] = {shape: [] for shape in CROPS}
        for shape in cycle(np.roll(CROPS, -worker, 0).tolist()):
            pool, count = (
                waiting[tuple(shape)],
                max(1, round(self.pixels / (np.prod(shape) + _READING_PIXELS))),
            )
            # Crops of one file are spread over several batches.
            while len(pool) < count + min(_SHUFFLED_BATCHES * count, 32):
                pool += draw_crops(rng, shape, self.pictures)
            yield collate([pool.pop(rng.integers(len(pool))) for _ in range(count)])


def rehearsed(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Each batch comes again later, in reverse order and turned by 180°, which leaves its spectra alone."""
    recent: deque[Batch] = deque(maxlen=_REHEARSED_BATCHES)
    for batch in batches:
        recent.append(batch)
        yield batch
        if len(recent) == recent.maxlen:
            planes, *others = (part.flip(0) for part in recent[0])
            yield Batch(planes.flip(2, 3), *others)


def collate(crops: list[list[Float32]]) -> Batch:
    return Batch(*(torch.from_numpy(np.array(part, np.float32)) for part in zip(*crops, strict=True)))


def draw_crops(rng: Rng, crop: tuple[int, int], pictures: Pictures) -> list[list[Float32]]:
    """A few crops of one new file, each as the parts of a `Batch`."""
    scene = draw_scene(rng, _file_shape(rng, crop), pictures.draw)
    if np.isfinite(scene.noisy).mean() < 0.2 or np.nanmin(scene.noisy) == np.nanmax(scene.noisy):
        return []
    found = survey(scene.noisy, scene.darks, scene.stripes)
    planes = np.array([scene.noisy, scene.truth, scene.structured])
    planes[:2] -= found.level
    planes = (planes.mT if found.turned else planes) / np.float32(found.unit)
    present = np.isfinite(planes[0])
    parts = planes[0] - planes[1], np.where(present, planes[1], np.float32("nan"))
    true_shares = np.array([Periodograms.of(part).mean for part in parts]) / found.base
    # A plane of a long stack may lie far from the file's level, and its noise may be another.
    planes[:2] += np.float32(
        rng.normal(0, between(rng, 0.3, 10)) / found.brightness_gain * (rng.random() < 0.06)
    )
    planes *= np.float32(between(rng, 0.6, 1.7) if rng.random() < 0.15 else 1)
    stacked = np.where(present, [planes[0], np.ones_like(planes[0]), planes[1], planes[2]], 0)
    gain = np.full((1, 1, 1), found.brightness_gain, np.float32)
    return [
        [one, found.features, gain, true_shares, found.base[None]]
        for one in _cut(rng, stacked, crop)
        if one[1].mean() > 0.15
    ]


def _file_shape(rng: Rng, crop: tuple[int, int]) -> tuple[int, int, int]:
    """A stack of frames of about the crop's size, or one or two larger frames."""
    if rng.random() < (0.9 if max(crop) <= 64 else 0.45):
        height, width = (
            side - int(rng.integers(20 * side // 64 if side < 64 else 32)) * (rng.random() < 0.35)
            for side in crop
        )
        most = min(64, _FILE_PIXELS // (height * width))
        return (1 if rng.random() < 0.25 else round(between(rng, 2, most))), height, width
    height, width = (max(side, int(rng.choice([192, 256, 256, 384, 448]))) for side in crop)
    return 1 + (height * width <= 2**16 and rng.random() < 0.4), height, width


def _cut(rng: Rng, planes: Float32, crop: tuple[int, int]) -> Iterator[Float32]:
    """Crops of (parts, planes, H, W) that do not overlap, padded with zeros."""
    starts = [
        range(int(rng.integers(length % side + 1)) * (length > side), max(1, length - side + 1), side)
        for length, side in zip(planes.shape[2:], crop, strict=True)
    ]
    places = list(product(range(planes.shape[1]), *starts))
    for number in rng.permutation(len(places))[:_CROPS_A_FILE]:
        plane, top, left = places[number]
        part = planes[:, plane, top : top + crop[0], left : left + crop[1]]
        yield np.pad(part, [(0, 0), (0, crop[0] - part.shape[1]), (0, crop[1] - part.shape[2])])
