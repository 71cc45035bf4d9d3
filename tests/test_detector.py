import numpy as np
import pytest
from scans import planes
from scipy.ndimage import gaussian_filter

from structnoise_infer.errors import InputError, MismatchError, UsageError
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_train.detector import TRANSFORMS, survey

SHAPE = (8, 128, 128)
CELLS = np.stack([tissue(np.random.default_rng(seed), SHAPE[1:]) for seed in range(SHAPE[0])])
LIGHT = CELLS - CELLS.min()
FLIPS = ("flip_y", "flip_x", "half_turn")


def white(rng, shape=SHAPE):
    return rng.normal(size=shape)


def diagonals(rng, shape=SHAPE):
    phase = rng.integers(4, size=(shape[0], 1, 1))
    return (np.indices(shape[1:]).sum(axis=0) % 4 == phase) + 0.3 * white(rng, shape)


def tails(rng, shape=SHAPE):
    """Pulses that decay to the right: only third moments tell this from its mirror image."""
    pulses = rng.exponential(size=shape) ** 2
    return pulses + 0.6 * np.roll(pulses, 1, axis=-1)


def camera(rng, photons, pattern=0):
    rows = 4 * rng.normal(size=(*photons.shape[:-1], 1))
    return planes(np.round(100 + pattern + rows + 2 * white(rng, photons.shape) + 2 * rng.poisson(photons)))


def darks(rng, pattern=0):
    return camera(rng, np.zeros((16, *SHAPE[1:])), pattern)


def test_the_transforms_are_eight_different_ones_on_the_last_axes():
    stack = np.arange(12).reshape(2, 2, 3)
    assert len({transform(stack).tobytes() for transform in TRANSFORMS.values()}) == 8
    assert all(np.array_equal(transform(stack)[1], transform(stack[1])) for transform in TRANSFORMS.values())


@pytest.mark.parametrize(
    ("noise", "shape", "expected"),
    [
        (white, SHAPE, tuple(TRANSFORMS)[1:]),
        (scmos_noise, SHAPE, FLIPS),
        (diagonals, (100, 28, 28), ("half_turn", "transpose", "anti_transpose")),
        (tails, SHAPE, ("flip_y",)),
    ],
)
def test_symmetries(rng, noise, shape, expected):
    found = survey(planes(noise(rng, shape)), [])
    assert (found.symmetries, found.pattern, found.gain) == (expected, None, 0)


@pytest.mark.parametrize("noise", [white, scmos_noise])
@pytest.mark.parametrize("clean", [CELLS, 3 * LIGHT, 40 * LIGHT], ids=["signed", "dim", "bright"])
def test_texture_gives_no_gain(rng, noise, clean):
    assert survey(planes(noise(rng, SHAPE)), planes(clean + noise(rng, SHAPE))).gain == 0


@pytest.mark.parametrize("photons", [5, 100])
def test_the_gain_is_found(rng, photons):
    found = survey(darks(rng), camera(rng, photons * np.tile(LIGHT, (3, 1, 1))))
    assert found.gain == pytest.approx(2, rel=0.03)
    assert found.offset == pytest.approx(100, abs=0.3)
    assert found.pattern is None


def test_missing_and_saturated_pixels_do_not_move_the_gain(rng):
    dark, images = np.array(darks(rng)), np.minimum(camera(rng, 40 * LIGHT), 350)
    for stack in (dark, images):
        stack[rng.random(stack.shape) < 0.002] = np.nan
        stack[0, 0, 0] = np.inf
        stack[1] = np.nan
    assert survey(planes(dark), planes(images)).gain == pytest.approx(2, rel=0.05)


def test_flats_give_the_gain_despite_uneven_sensitivity(rng):
    sensitivity = 1 + 0.05 * white(rng, SHAPE[1:])
    flats = camera(rng, np.repeat([200, 2000], 4)[:, None, None] * sensitivity)
    assert survey(darks(rng), [], flats=flats).gain == pytest.approx(2, rel=0.03)
    with pytest.raises(InputError, match="pair"):
        survey(darks(rng), [], flats=flats[3:5])


def test_a_given_gain_is_kept_but_checked(rng):
    dark, images = darks(rng), camera(rng, 20 * LIGHT)
    assert survey(dark, images, gain=2.05).gain == 2.05
    for wrong in (0, 8):
        with pytest.raises(MismatchError):
            survey(dark, images, gain=wrong)
    with pytest.raises(UsageError):
        survey(dark, images, gain=float("nan"))


def test_a_pattern_keeps_hot_pixels_and_adds_little_noise(rng):
    true = np.tile(3 * rng.normal(size=128), (128, 1))
    true[5, 7] += 500
    true -= true.mean()
    dark = darks(rng, true)
    dark[3][50, 50] += 5000
    found = survey(dark, camera(rng, 10 * LIGHT, true))
    error = found.pattern - true
    assert error.std() < 0.15  # the plain mean of the darks would be off by 1.1
    assert abs(error[5, 7]) < 4
    assert abs(error[50, 50]) < 0.5
    assert found.pattern.mean() == pytest.approx(0, abs=1e-4)
    with pytest.raises(MismatchError, match="128×128 pixels, but an image has 64×128"):
        survey(dark, [dark[0][:64]])


def test_a_pixel_pattern_from_few_darks_is_not_taken_for_shot_noise(rng):
    pattern = 3 * white(rng, (256, 256))
    images = np.tile(2 * LIGHT[:4], (1, 2, 2)) + white(rng, (4, 256, 256)) + pattern
    found = survey(planes(white(rng, (4, 256, 256)) + pattern), planes(images))
    assert found.pattern is not None
    assert found.gain == 0


def test_sizes_may_differ_without_a_pattern(rng):
    dark = planes(white(rng)) + planes(white(rng, (2, 40, 50)))
    found = survey(dark, planes(white(rng, (1, 7, 9))))
    assert "too few" in found.notes[0]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda rng: [], "pixels"),
        (lambda rng: white(rng, (2, 20, 20)), "pixels"),
        (lambda rng: np.full(SHAPE, 100), "throughout"),
        (lambda rng: [white(rng)[0]] * 4, "copies"),
        (lambda rng: np.maximum(np.round(4 * white(rng) + 2), 0), "clipped"),
        (lambda rng: CELLS + scmos_noise(rng, SHAPE), "specimen"),
        (lambda rng: CELLS[0] + white(rng), "specimen"),
    ],
)
def test_unusable_darks_are_refused(rng, make, reason):
    with pytest.raises(InputError, match=reason):
        survey(planes(make(rng)), [])


def test_images_given_as_darks_too_are_refused(rng):
    frames = planes(white(rng))
    with pytest.raises(InputError, match="both"):
        survey(frames, frames[2:3])


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: np.maximum(np.round(4 * white(rng) + 11), 0),
        lambda rng: np.round(100 + 0.35 * white(rng)),
        lambda rng: gaussian_filter(white(rng), (0, 2, 2), mode="wrap"),
        lambda rng: white(rng) + 900 * gaussian_filter(1.0 * (rng.random(SHAPE) < 1e-4), (0, 0.7, 0.7)),
    ],
    ids=["a few zeros", "coarse steps", "smooth", "cosmic rays"],
)
def test_odd_but_valid_darks_pass(rng, make):
    assert survey(planes(make(rng)), []).pattern is None


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda rng, noise: noise.swapaxes(1, 2), "less noise"),
        (lambda rng, noise: noise / 2, "less noise"),
        (lambda rng, noise: noise + 0.6 * white(rng), "fine noise has"),
        (lambda rng, noise: noise + white(rng, (8, 128, 1)), "stripes along their rows"),
        (lambda rng, noise: noise + 60 * (rng.random(SHAPE) < 0.002), "spikes"),
    ],
)
def test_images_with_other_noise_are_refused(rng, spoil, reason):
    with pytest.raises(MismatchError, match=reason):
        survey(planes(scmos_noise(rng, SHAPE)), planes(CELLS + spoil(rng, scmos_noise(rng, SHAPE))))
