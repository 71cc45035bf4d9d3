"""Noise frames from repeated exposures of a static scene."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.errors import InputError
from structnoise_train.detector.specimen import holds_specimen
from structnoise_train.detector.tiles import missing_as_nan, sample_planes, some

_REMEDY = "record repeats of a scene that holds still, or give a steady stretch of them"
# The share of the deviations' variance that may come from the scene.
_TOLERATED = 0.05
_MOST_FITTED = 16


def noise_from_repeats(planes: Sequence[Float32]) -> list[Float32]:
    """Each frame's deviation from the mean frame, scaled by √(n / (n − 1)) to the variance of the noise.

    The frames must be in the order of recording. Any offset and fixed pattern go with the mean, and the
    scene's shot noise stays in. A pixel that fewer than two frames have is NaN. Raises InputError
    for repeats that drift, flicker or move.
    """
    shapes = {plane.shape for plane in planes}
    if len(planes) < 2 or len(shapes) > 1 or planes[0].ndim != 2 or min(planes[0].shape) < 2:
        raise InputError(
            f"the repeats are {len(planes)} frames of shapes {sorted(shapes)}; give at least two 2-D frames "
            "of one size"
        )
    total, count = np.zeros((2, *planes[0].shape))
    for plane in planes:
        total += np.where(np.isfinite(plane), plane, 0)
        count += np.isfinite(plane)
    count[count < 2] = np.nan
    mean, scale = total / count, np.sqrt(count / (count - 1))
    noise = [((missing_as_nan(plane) - mean) * scale).astype(np.float32) for plane in planes]
    if not any(np.nan_to_num(frame).any() for frame in noise):
        raise InputError("the repeats are copies of one frame, or empty; give separate exposures")
    _check_still(noise, mean)
    _check_memoryless(noise)
    if holds_specimen(sample_planes(noise)):
        raise InputError(f"the scene changes between the repeats; {_REMEDY}")
    return noise


def _check_still(noise: Sequence[Array], mean: Array) -> None:
    """A small shift adds the scene's gradient to a frame, and bleaching or flicker the scene itself."""
    scene = gaussian_filter(np.nan_to_num(mean - np.nanmean(mean)), 0.7)
    frames = np.nan_to_num([frame.ravel() for frame in some(noise, _MOST_FITTED)])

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
                + _REMEDY
            )


def _check_memoryless(noise: Sequence[Array]) -> None:
    """Under drift, or a camera's averaging over time, neighbouring frames differ less than distant ones."""
    far = len(noise) // 2
    if far < 2:
        return
    firsts = some(range(len(noise) - far), _MOST_FITTED)
    near, distant = (
        np.array([np.mean(np.nan_to_num(noise[at] - noise[at + lag]) ** 2) for at in firsts])
        for lag in (1, far)
    )
    error = np.sqrt((near.var(ddof=1) + distant.var(ddof=1)) / len(firsts))
    if distant.mean() > 1.15 * near.mean() + 3 * error:
        raise InputError(
            "the repeats drift or are averaged over time: neighbouring frames differ by only "
            f"{near.mean() / distant.mean():.2g} times the variance of distant ones; {_REMEDY}"
        )
