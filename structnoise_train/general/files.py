"""Made-up files: a few frames of one picture, as one random detector would record them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from structnoise_infer.arrays import Float32
from structnoise_train.general.drawing import add_structure, draw_picture
from structnoise_train.general.noises import Rng, between, record

_DRAWN_SHARE, _DRAWN = 0.45, 400
_CLEAN_SHARE, _EMPTY_SHARE, _FAINT_SHARE, _DARKS_SHARE = 0.06, 0.05, 0.12, 0.25
_SHIFTED_SHARE, _STRIPED_SHARE, _STRUCTURED_SHARE = 0.12, 0.3, 0.55
_MOST_PIXELS = 2**18


@dataclass(frozen=True)
class File:
    """Each is (frames, H, W). Most files have no darks.

    The frames lie `shift` above the median of the file that they stand for, whose brightness may vary widely.
    """

    signal: Float32
    noise: Float32
    darks: Float32
    shift: np.float32


class Files:
    """`groups` holds the planes of each clean input. Every group is drawn from equally often."""

    def __init__(self, groups: Sequence[Sequence[Float32]], seed: int) -> None:
        self.groups, self.seed = groups, seed
        self._drawn: dict[int, Float32] = {}

    def make(self, rng: Rng) -> File:
        shape = _shape(rng)
        signal = self._frames(rng, shape)
        kind = rng.random()
        if kind < _EMPTY_SHARE:
            signal[:] = 0
        faint = kind > 1 - _FAINT_SHARE
        # The commonest fault, and the one that takes longest to learn.
        striped = rng.random() < _STRIPED_SHARE
        strength = between(rng, 0.01, 0.1) if faint else between(rng, 0.3 if striped else 0.1, 2)
        if _EMPTY_SHARE <= kind < _EMPTY_SHARE + _CLEAN_SHARE:
            strength = between(rng, 0.001, 0.01)
        shift = np.float32(rng.normal(0, between(rng, 0.3, 20)) * (rng.random() < _SHIFTED_SHARE))
        darks = shape[0] * (rng.random() < _DARKS_SHARE)
        return File(signal, *record(rng, signal, darks, strength, striped), shift)

    def _frames(self, rng: Rng, shape: tuple[int, int, int]) -> Float32:
        """Turned, scaled and toned parts of one picture, with sd about 1."""
        count, height, width = shape
        picture = self._picture(rng)
        zoom = between(rng, 0.5, 2.2)
        source = torch.from_numpy(np.ascontiguousarray(picture))[None, None]
        if zoom > 1.2:
            source = F.avg_pool2d(source, 2, 1)
        square = rng.random() < 0.5
        angles = rng.integers(4, size=count) * np.pi / 2 if square else rng.uniform(0, 7, count)
        size = np.array(source.shape[:1:-1])
        cos, sin = zoom * np.cos(angles), zoom * np.sin(angles)
        shifts = rng.uniform(-1, 1, (2, count)) * np.maximum(size - zoom * max(height, width), 0)[:, None]
        matrices = np.array([[cos * width, -sin * height, shifts[0]], [sin * width, cos * height, shifts[1]]])
        mapping = torch.from_numpy(matrices / size[:, None, None]).permute(2, 0, 1).float()
        grid = F.affine_grid(mapping, [count, 1, height, width], align_corners=False)
        # Interpolation smooths, and some pictures must be as sharp as their pixels allow.
        mode = "nearest" if zoom > 1 and square and rng.random() < 0.3 else "bicubic"
        warped = F.grid_sample(source, grid.view(1, -1, width, 2), mode, "reflection", False)
        frames = warped.view(shape).numpy()

        sample = picture[::4, ::4]
        low, high = np.quantile(sample, [rng.uniform(0, 0.5) if rng.random() < 0.2 else 0, 1])
        frames = np.maximum((frames - low) / ((high - low) or 1), 0) ** between(rng, 0.7, 1.6)
        if rng.random() < 0.1:
            frames = np.minimum(frames, np.quantile(frames, rng.uniform(0.85, 1)))
        frames = (frames - frames.mean()) / max(frames.std(), 0.01) * (-1 if rng.random() < 0.15 else 1)
        frames = np.asarray(frames, np.float32)
        if rng.random() < _STRUCTURED_SHARE:
            for frame in frames[:4]:
                for _ in range(rng.integers(1, 3 + frame.size // 128**2)):
                    add_structure(rng, frame)
        return frames

    def _picture(self, rng: Rng) -> Float32:
        if self.groups and rng.random() >= _DRAWN_SHARE:
            group = self.groups[int(rng.integers(len(self.groups)))]
            return group[int(rng.integers(len(group)))]
        number = int(rng.integers(_DRAWN))
        if number not in self._drawn:
            self._drawn[number] = draw_picture(np.random.default_rng([self.seed, number]))
        return self._drawn[number]


def _shape(rng: Rng) -> tuple[int, int, int]:
    kind = rng.random()
    if kind < 0.02:
        height, width = (round(between(rng, 1, 200)) for _ in range(2))
    elif kind < 0.16:
        height, width = np.rint(between(rng, 20, 110) * rng.uniform(0.85, 1.2, 2)).astype(int).tolist()
    else:
        height = width = int(rng.choice([128, 128, 192, 256, 256, 320]))
    most = min(64, _MOST_PIXELS // (height * width))
    return (1 if rng.random() < (0.55 if most < 64 else 0.2) else round(between(rng, 1, most))), height, width
