"""The flips and turns that leave the noise's distribution as it is."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter

from structnoise_infer.arrays import Array
from structnoise_infer.stats.periodograms import hann
from structnoise_train.detector.tiles import mean_and_error, sample_tiles

# Each acts on the last two axes and returns a view.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda a: a,
    "flip_y": lambda a: a[..., ::-1, :],
    "flip_x": lambda a: a[..., ::-1],
    "half_turn": lambda a: a[..., ::-1, ::-1],
    "transpose": lambda a: a.swapaxes(-2, -1),
    "anti_transpose": lambda a: a[..., ::-1, ::-1].swapaxes(-2, -1),
    "quarter_turn": lambda a: np.rot90(a, 1, (-2, -1)),
    "three_quarter_turn": lambda a: np.rot90(a, 3, (-2, -1)),
}

_SIDE = 31
_REACH = 2
_BUDGET = 2**20
_SIGNIFICANT = 5.5
# A difference of so many times what matters counts even if too few planes leave it in doubt.
_GROSS = 10
_LEAST_TILES = 16


def find_symmetries(noise: Sequence[Array]) -> tuple[str, ...]:
    """The transforms, bar the identity, that no statistic of the zero-mean noise planes contradicts."""
    side = min(_SIDE, max(min(plane.shape) for plane in noise))
    side -= 1 - side % 2
    tiles, owners = sample_tiles(noise, side, _BUDGET)
    tiles = np.nan_to_num(tiles)
    if len(tiles) < _LEAST_TILES or not tiles.any():
        return ()
    statistics = _statistics(tiles)
    evidence = {
        name: max(_evidence(maps, scale, owners, transform) for maps, scale in statistics)
        for name, transform in TRANSFORMS.items()
    }
    kept = [name for name in TRANSFORMS if evidence[name] < 1]
    # True symmetries form a group. If these do not, one of them passed by luck.
    while not _closed(kept):
        kept.remove(max(kept[1:], key=evidence.__getitem__))
    return tuple(kept[1:])


def _statistics(tiles: Array) -> list[tuple[Array, Array | float]]:
    """Per-tile maps over lags or frequencies, centred so that they turn with the tile.

    Each comes with the least difference that matters.
    """
    taper = hann(tiles.shape[1:])
    tiles = tiles / tiles.std()
    power = np.abs(fft.fft2(tiles * taper)) ** 2 / np.sum(taper**2)
    spectrum, covariance = (fft.fftshift(maps, axes=(1, 2)) for maps in (power, fft.ifft2(power).real))
    # Strong stripes would drown the third moments of the fine grain.
    fine = tiles - uniform_filter(tiles, (1, 3, 3))
    return [
        (spectrum, 0.2 * spectrum.mean(axis=0) + 1e-6),
        (covariance, 0.01),
        (_third_moments(tiles), 0.02),
        (_third_moments(fine / (fine.std() or 1)), 0.02),
    ]


def _third_moments(tiles: Array) -> Array:
    """The mean of n(p)² n(p + lag). Second moments cannot tell a tail to the left from one to the right."""
    inner = tiles.shape[-1] - 2 * _REACH
    squared = tiles[:, _REACH:-_REACH, _REACH:-_REACH] ** 2
    shifted = np.lib.stride_tricks.sliding_window_view(tiles, (inner, inner), axis=(1, 2))
    return np.asarray(np.einsum("nyx,nijyx->nij", squared, shifted) / inner**2)


def _evidence(maps: Array, scale: Array | float, owners: Array, transform: Callable[[Array], Array]) -> float:
    """Above 1 if some entry changes both significantly and by enough to matter."""
    change, error = mean_and_error(maps - transform(maps), owners)
    # With few planes the error is itself uncertain; pooling keeps one low value from deciding.
    relative = error / scale
    error = np.maximum(relative, np.median(relative)) * scale
    return float(np.max(np.abs(change) / np.clip(_SIGNIFICANT * error, scale, _GROSS * scale)))


def _closed(names: Sequence[str]) -> bool:
    probe = np.arange(4).reshape(2, 2)
    results = {TRANSFORMS[name](probe).tobytes() for name in names}
    return all(TRANSFORMS[a](TRANSFORMS[b](probe)).tobytes() in results for a, b in product(names, names))
