"""Noise frames from repeated exposures of a static scene."""

from collections.abc import Sequence

import numpy as np

from structnoise_infer.arrays import Array
from structnoise_infer.errors import InputError
from structnoise_infer.images.windows import spread
from structnoise_infer.stats.derived import Derived, blur, pieces

STEADY = "record repeats of a scene that holds still, or give a steady stretch of them"
# The share of the deviations' variance that may come from the scene.
_TOLERATED = 0.05
_MOST_FITTED, _MOST_PIXELS = 16, 2**23
_RANKED, _LEAST_RANKED, _OUTLYING = 9, 5, 8.0


def noise_from_repeats(planes: Sequence[Array]) -> Derived:
    """Each frame's deviation from the mean frame, scaled by √(n / (n − 1)) to the variance of the noise.

    The frames must be in the order of recording. Any offset and fixed pattern go with the mean, and the
    scene's shot noise stays in. A pixel that fewer than two frames have is NaN. Raises InputError
    for repeats that drift, flicker or move.
    """
    shapes = {plane.shape for plane in planes}
    if len(planes) < 2 or len(shapes) > 1:
        sizes = " and ".join("×".join(map(str, shape)) for shape in sorted(shapes))
        raise InputError(
            f"the repeats are {len(planes)} frames of {sizes or 'no size'}; give at least two of one size"
        )
    mean, count = _mean_frame(planes)
    scale = np.sqrt(count / (count - 1))
    noise = [
        (np.where(np.isfinite(plane), plane - mean, np.nan) * scale).astype(np.float32) for plane in planes
    ]
    if not any(np.nan_to_num(frame).any() for frame in noise):
        raise InputError("the repeats are copies of one frame, or empty; give separate exposures")
    mean = np.where(np.isnan(mean), np.nanmedian(mean), mean)
    _check_still(noise, mean)
    _check_memoryless(noise)

    # The last deviation follows from the others.
    cut, levels = pieces(noise[:-1]), pieces([mean])
    chosen = np.sort(np.random.default_rng(0).permutation(len(cut))[: _MOST_PIXELS // cut[0].size])
    frames = np.array([cut[index] for index in chosen])
    frames -= np.nan_to_num(frames).sum(dtype=np.float64) / max(int(np.isfinite(frames).sum()), 1)
    return Derived(frames, np.array([levels[index % len(levels)] for index in chosen], np.float32))


def _mean_frame(planes: Sequence[Array]) -> tuple[Array, Array]:
    """Each pixel's mean, and how many frames it rests on. A hit would be printed onto all other frames."""
    middle, limit = np.zeros(planes[0].shape), np.full(planes[0].shape, np.inf)
    if len(planes) >= _LEAST_RANKED:
        ranked = np.array([planes[index] for index in spread(len(planes), _RANKED)], np.float32)
        whole = np.isfinite(ranked).all(axis=0)
        ranked[:, ~whole] = 0
        middle = np.median(ranked, axis=0)
        distances = np.abs(ranked - middle)
        scatter = 1.5 * np.median(distances, axis=0)
        scatter = np.maximum(scatter, blur(scatter, 5, 5))
        limit = np.where(whole & (scatter > 0), _OUTLYING * scatter, np.inf)
    total, count = np.zeros((2, *planes[0].shape))
    for plane in planes:
        usual = np.abs(plane - middle) < limit
        total += np.where(usual, plane, 0)
        count += usual
    count[count < 2] = np.nan
    return total / count, count


def _check_still(noise: Sequence[Array], mean: Array) -> None:
    """A small shift adds the scene's gradient to a frame, and bleaching or flicker the scene itself."""
    scene = blur(mean - mean.mean(), 3, 3)
    frames = np.nan_to_num([noise[index].ravel() for index in spread(len(noise), _MOST_FITTED)])

    def explained(basis: Array) -> float:
        columns = basis.reshape(len(basis), -1).astype(np.float32)
        products = frames @ columns.T
        fitted = np.sum(products @ np.linalg.pinv(columns @ columns.T) * products)
        return float(fitted / (np.sum(frames**2, dtype=np.float64) or 1))

    for change, basis in (("moves", np.array(np.gradient(scene))), ("changes in brightness", scene[None])):
        # Stripes fit any picture to a degree. They fit a displaced copy as well, and the scene does not.
        shifts = [tuple(length * step // 7 for length in mean.shape) for step in range(1, 7)]
        chance = np.mean([explained(np.roll(basis, shift, axis=(1, 2))) for shift in shifts])
        if (share := explained(basis)) > _TOLERATED + 2 * chance:
            raise InputError(
                f"the scene {change} between the repeats, which makes up {share:.0%} of their differences; "
                + STEADY
            )


def _check_memoryless(noise: Sequence[Array]) -> None:
    """Under drift, or a camera's averaging over time, neighbouring frames differ less than distant ones."""
    far = len(noise) // 2
    if far < 2:
        return
    firsts = spread(len(noise) - far, _MOST_FITTED)
    near, distant = (
        np.array([np.mean(np.nan_to_num(noise[at] - noise[at + lag]) ** 2) for at in firsts])
        for lag in (1, far)
    )
    error = np.sqrt((near.var(ddof=1) + distant.var(ddof=1)) / len(firsts))
    if distant.mean() > 1.15 * near.mean() + 3 * error:
        raise InputError(
            "the repeats drift or are averaged over time: neighbouring frames differ by only "
            f"{near.mean() / distant.mean():.2g} times the variance of distant ones; {STEADY}"
        )
