"""Try a few windows of a file, to see whether its neighbouring planes help, and along which axis."""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.denoising import Window, denoise_windows
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.resources import Map
from structnoise_infer.images import Image
from structnoise_infer.images.windows import MIN_SIDE, is_flat, next_plane, places, stack_axes
from structnoise_infer.neighbours.merger import FILE, Context, merge, merger_input, with_residual
from structnoise_infer.neighbours.noise import Noise
from structnoise_infer.settings import DEFAULT_CONTEXT, Settings
from structnoise_infer.tiling import Box, Tile, whole

_SIDE, _PIXELS, _MOST_WINDOWS, _SEARCHED = 96, 4 * 96**2, 12, 6
# The two nearest planes must take the variance down to the first share. The merger understates its gain on
# a trained model, so the second is enough where the planes are `_ALIKE`. Unrelated planes leave about 1.
_HELPS, _MAY_HELP, _ALIKE = 0.9, 0.99, 0.3
# Where more of the noise repeats, as from a camera that averages over time, neighbours tell nothing new.
_REPEATS = 0.6
# Unrelated planes give nearly 1, even where a variance that is too large makes them seem to agree.
_UNLIKE, _FAINT = 0.5, 0.3


class _Pairs(NamedTuple):
    """How windows compare with the same places in the next planes.

    `left` is the share of the variance that merging leaves, and `repeats` that of the noise that is the same.
    `unlike` is the estimates' squared difference over their contrast and a little of the noise.
    """

    left: float
    repeats: float
    unlike: float

    @property
    def help(self) -> bool:
        most = _MAY_HELP if self.unlike < _ALIKE else _HELPS
        return self.left < most and self.repeats < _REPEATS and self.unlike < _UNLIKE


def wanted_planes(model: Model, settings: Settings) -> int:
    """Unless asked, models of format 1 and of the published methods give what they always gave."""
    manifest = model.manifest
    if settings.context is not None:
        return settings.context
    unchanged = manifest.blend is None or manifest.blend.plain or manifest.format_version == 1
    return 0 if unchanged or settings.keep_grain else DEFAULT_CONTEXT


def find_context(model: Model, image: Image, channel: int, settings: Settings, map: Map) -> Context | None:
    """None where neighbours would not help. The same file always gives the same answer."""
    axes = stack_axes(image)
    if not (planes := wanted_planes(model, settings)) or not axes or min(image.shape[-2:]) < MIN_SIDE:
        return None
    tried, further = _windows(image, channel)
    denoised = partial(_denoised, model, image, settings)
    own = list(map(denoised, tried))
    scale = model.manifest.normalisation.scale

    def noise_of(windows: list[Float32]) -> Noise:
        return Noise.of(np.array(windows)[:, 2] / np.float32(scale))

    if not any(np.isfinite(one[2]).any() for one in own):
        return None
    left: dict[int, float] = {}
    for axis in axes:
        earlier, later = ([(next_plane(image, at, axis, step), box) for at, box in tried] for step in (-1, 1))
        following = list(map(denoised, later))
        # Steady change cancels between the two sides, so in a volume one side alone shows little.
        preceding = [None if a == b else denoised(a) for a, b in zip(earlier, later, strict=True)]
        found = _compare(model, own, preceding, following, noise_of(own + following))
        if found.help:
            left[axis] = found.left
    if not left:
        return None
    axis = min(left, key=left.__getitem__)
    noise = noise_of(own + list(map(denoised, further)))
    return Context(image.axes[axis], min(planes, image.shape[axis] - 1), noise)


def _windows(image: Image, channel: int) -> list[list[tuple[tuple[int, ...], Box]]]:
    """Windows of one shape to try, and others that only show the noise. None is padding alone."""
    sides = [min(_SIDE, length) for length in image.shape[-2:]]
    grid = (
        [slice(at, at + side) for at in range(length % side // 2, length - side + 1, side)]
        for side, length in zip(sides, image.shape[-2:], strict=True)
    )
    count = min(_MOST_WINDOWS, _PIXELS // (sides[0] * sides[1]))
    found = places(image, channel, _SEARCHED * count, *grid)
    # In an order whose first few are spread over the stack.
    ordered = (found[n] for n in sorted(range(len(found)), key=lambda n: (n + _SEARCHED // 2) % _SEARCHED))
    usable = (one for one in ordered if not is_flat(image.read(one[0], *one[1])))
    return [list(islice(usable, count)), list(islice(usable, 2 * count))]


def _denoised(model: Model, image: Image, settings: Settings, place: tuple[tuple[int, ...], Box]) -> Float32:
    index, box = place
    pattern = model.pattern_for(image.shape, settings.origin)
    window = Window(image.read(index, *box), Tile(box, box), 0, 0, image.saturation, pattern)
    (piece,) = denoise_windows(model, [window], Settings(fast=True))
    return with_residual(model, piece, window.values, pattern, box)


def _compare(
    model: Model, own: list[Float32], preceding: list[Float32 | None], following: list[Float32], noise: Noise
) -> _Pairs:
    scale, found = model.manifest.normalisation.scale, []
    for before, *pair in zip(preceding, own, following, strict=True):
        first, second = (merger_input(one, scale, noise) for one in pair)
        present = (first[1] > 0) & (second[1] > 0)
        if first[2, present].any() and second[2, present].any():
            sides = None if before is None else merger_input(before, scale, noise), second
            merged = merge(model.graph_from(FILE), first, [sides], whole(first.shape), noise)
            both = first[:, present], second[:, present]
            means, _, residuals = np.array(both, float).swapaxes(0, 1)
            repeats = residuals[0] @ residuals[1] / np.linalg.norm(residuals, axis=1).prod()
            unlike = np.var(means[0] - means[1]) / (means.var(1).sum() + _FAINT * residuals.var())
            found.append((merged[1].sum(dtype=float) / first[1].sum(dtype=float), repeats, unlike))
    return _Pairs(*np.mean(found or [(1, 1, 1)], axis=0).tolist())
