"""The default model keeps the specimen: pictures that a stripe filter or a careless denoiser would spoil."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scans import FAST
from scipy.ndimage import binary_dilation, gaussian_filter

from structnoise_infer import Settings, denoise, load_model
from structnoise_infer.engine.screening import Screen
from structnoise_infer.synthetic import tissue

SHAPE = (224, 256)
Y, X = np.indices(SHAPE, float)
SLANT, CROSS = 0.92 * X + 0.39 * Y, 0.92 * Y - 0.39 * X
_RNG = np.random.default_rng(3)
NUCLEI = 0.5 + 0.5 * np.tanh(60 * gaussian_filter(_RNG.normal(size=SHAPE), 8) - 1.5)
WALLS = tissue(_RNG, SHAPE)


@pytest.fixture(scope="module")
def general():
    return load_model("general", device="cpu")


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def dots(count, sd=1.4):
    places = np.random.default_rng(count).uniform(10, np.subtract(SHAPE, 10), (count, 2))
    return sum(np.exp(-((Y - y) ** 2 + (X - x) ** 2) / (2 * sd**2)) for y, x in places)


def ridges(across, *places, sd=1.6):
    return sum(np.exp(-0.5 * ((across - place) / sd) ** 2) for place in places)


def projection(radius, swing, phase=0.0):
    return np.sqrt(np.maximum(radius**2 - (X - 128 - swing * np.sin(Y / 70 + phase)) ** 2, 0))


def judge(model, scan, truth, feature, most, stripes="auto"):
    """The error falls to `most` of the input's, the feature keeps its contrast, and the error bars hold."""
    result = denoise(scan, model=model, settings=Settings(fast=True, stripes=stripes))
    error, on = result.mean - truth, np.abs(feature) > np.abs(feature).max() / 3
    assert result.verdict.status == "passed"
    assert rms(error) < most * rms(scan - truth)
    assert rms(error[on]) < 1.02 * rms((scan - truth)[on])
    assert np.sum((error * feature)[on]) / np.sum(feature[on] ** 2) == pytest.approx(0, abs=0.15)
    assert np.mean((error**2 < 1.645**2 * result.variance)[on]) > 0.7
    return result


# In photons: the background, the feature, and the share of the error that may remain.
SPECIMENS = {
    "ramp": (1000 + 90 * Y, 500 * NUCLEI, 0.4),
    "step wedge": (5000 * 1.7 ** (Y // 50), 600 * NUCLEI, 0.5),
    "beam profile": (150 + 2500 * np.exp(-(((X - 110) / 90) ** 2)), 150 * NUCLEI, 0.4),
    "few dim spots": (8, 28 * dots(9), 0.3),
    "many dim spots": (8, 28 * dots(150), 0.6),
    "bright beads": (15, 3000 * dots(12), 1),
    "upright fibres": (30 + 200 * NUCLEI, 250 * ridges(X, 41, 120.5, 200), 0.8),
    "level fibres": (30 + 200 * NUCLEI, 250 * ridges(Y, 33.3, 150), 0.8),
    "slanted fibres": (30 + 200 * NUCLEI, 250 * ridges(SLANT, 70, 131, 222), 0.8),
    "kymograph": (25, 260 * (ridges(X, 20, 48, 59, 101, 160, 233) + ridges(X - 0.4 * Y, 30, 130)), 0.8),
    "lattice": (260, 70 * (np.cos(SLANT / 2) + np.cos(CROSS / 2) + np.cos((SLANT + CROSS) / 2)), 0.85),
    "sarcomeres": (250, 160 * np.sin((SLANT + 5 * np.cos(CROSS / 33)) / 2.2), 0.8),
    "channels": (200, gaussian_filter(300.0 * (Y % 37 < 9) - 75, 1.2), 0.8),
    "hologram": (600, 400 * np.cos(SLANT * 1.1 + 2 * NUCLEI), 0.85),
    "layers": (30, 400 * ridges(Y + 4 * np.cos(X / 110), 70, 96, 150, sd=5), 0.8),
}


@pytest.mark.parametrize("stripes", [0, 4])
@pytest.mark.parametrize(
    "fibres",
    [60 * ridges(X, 37, 110.5, 190, sd=1.2), -90 * ridges(Y, 52.3, 171), 70 * ridges(X + 0.03 * Y, 80, 203)],
    ids=["upright", "dark and level", "tilted"],
)
def test_a_faint_fibre_is_no_stripe(general, rng, fibres, stripes):
    truth = 300 + 80 * NUCLEI + fibres
    judge(general, rng.poisson(truth) + rng.normal(0, stripes, SHAPE[1]), truth, fibres, 0.4)


@pytest.mark.parametrize("across", [X, Y], ids=["upright", "level"])
def test_many_faint_fibres_are_no_stripes(general, rng, across):
    fibres = 55 * ridges(across, *rng.uniform(0, 224, 18), sd=1.3)
    judge(general, 300 + fibres + rng.normal(0, 18, SHAPE), 300 + fibres, fibres, 0.4)


def test_a_lone_shadow_goes_once_its_direction_is_named(general, rng):
    truth, shadow = 300 + 80 * NUCLEI, -60 * ridges(Y, 90.5)
    scan = rng.poisson(truth + shadow)
    left = denoise(scan, model=general, settings=Settings(fast=True, stripes="rows")).mean - truth
    assert np.sum(left * shadow) / np.sum(shadow**2) < 0.25


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_specimen_with_no_structured_noise_is_kept(general, rng, name):
    ground, feature, most = SPECIMENS[name]
    scan = rng.poisson(ground + feature) + np.round(rng.normal(0, 1.5, SHAPE))
    judge(general, scan, ground + feature, feature, most)


@pytest.mark.parametrize(("peak", "top"), [(0.25, 1), (0.25, 255), (2.5, 255)])
def test_photon_counts_keep_their_light(general, rng, peak, top):
    light = peak * (0.06 + NUCLEI)
    counts = np.minimum(rng.poisson(light), top).astype(np.uint8)
    truth = 1 - np.exp(-light) if top == 1 else light
    result = judge(general, counts, truth, truth - truth.min(), 0.4)
    assert result.mean.mean() == pytest.approx(counts.mean(), rel=0.07)
    assert result.copied_pixels == 0


@pytest.mark.parametrize("tube", [False, True])
def test_a_sinogram_loses_its_rings_and_keeps_its_body(general, rng, tube):
    body = 4 * (projection(105, 0) - projection(100, 0)) if tube else projection(85, 22)
    truth = 8000 * np.exp(-0.008 * (body + 2 * projection(13, 50, 2)))
    judge(general, rng.poisson(truth * rng.normal(1, 0.012, 256)), truth, truth - truth.mean(), 0.7)


@pytest.mark.parametrize("fault", ["dead lines", "spikes", "stuck pixels"])
def test_faults_of_the_sensor_go_and_beads_stay(general, rng, fault):
    beads = 2500 * dots(8)
    truth = 400 + 700 * NUCLEI + beads
    scan = rng.poisson(truth).astype(np.uint16)
    if fault == "dead lines":
        scan[:, 77], scan[:, 190] = 0, 1.6 * scan[:, 190]
    else:
        hit = (rng.random(SHAPE) < 0.002) & (beads < 1)
        scan[hit] = scan[hit] + rng.uniform(300, 4000, hit.sum()) if fault == "spikes" else 65535
    judge(general, scan, truth, beads, 0.25)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_few_lines_of_another_gain_are_not_kept_as_light(general, seed):
    rng, truth, gains = np.random.default_rng(seed), 400 + 700 * NUCLEI, np.ones(256)
    gains[rng.choice(256, 6)] = rng.choice([0, 0.5, 1.5, 2], 6)
    scan = rng.poisson(truth * gains)
    assert rms(denoise(scan, model=general, settings=FAST).mean - truth) < 0.25 * rms(scan - truth)


@pytest.mark.parametrize("stripes", ["rows", "columns"])
def test_shadows_and_curtains_go_on_the_users_word(general, rng, stripes):
    streaks = gaussian_filter(rng.normal(size=SHAPE), (1.3, 70) if stripes == "rows" else (50, 1.3))
    truth, streaks = 600 + 900 * NUCLEI, streaks / streaks.std()
    scan = rng.poisson(truth * np.exp(0.2 * streaks) if stripes == "rows" else truth + 120 * streaks.clip(-4))
    judge(general, scan, truth, truth - truth.mean(), 0.45, stripes)


def data_bar():
    bar = Image.new("F", (SHAPE[1], 40), 0)
    pen = ImageDraw.Draw(bar)
    pen.fontmode = "1"
    pen.text((12, 14), "EHT = 5.00 kV    WD = 4.1 mm", fill=255)
    return np.pad(np.asarray(bar), [(SHAPE[0] - 40, 0), (0, 0)])


@pytest.mark.parametrize(
    ("outside", "padding"),
    [
        ((X < 9) | (Y > 220), 0),
        (np.hypot(X - 128, Y - 112) > 108, -2000),
        ((SLANT < 40) | (CROSS > 180), 0),
        (SHAPE[0] - 40 <= Y, data_bar()),
    ],
    ids=["border", "round field", "rotated", "data bar"],
)
def test_padding_is_copied_and_its_neighbours_are_nearly_as_good_as_any(general, rng, outside, padding):
    truth = 500 + 30 * WALLS
    measured = truth + rng.normal(0, 9, SHAPE) + rng.normal(0, 9, 256)
    scan = np.where(outside, padding, measured).astype(np.float32)
    result, plain = (denoise(one, model=general, settings=FAST) for one in (scan, measured))
    assert np.array_equal(result.mean[outside], scan[outside])
    assert not result.variance[outside].any()
    assert result.copied_pixels == pytest.approx(outside.sum(), rel=0.01)
    rim = binary_dilation(outside, iterations=6) & ~outside
    # A pixel at the rim has half the neighbours.
    assert rms((result.mean - truth)[rim]) < 1.35 * rms((plain.mean - truth)[rim])


def test_declared_padding_is_found_though_it_is_not_flat(rng):
    raw = rng.normal(0, 20, (32, 32)).astype(np.float32)
    raw[5, 3:9] = np.linspace(-2048, -2000, 6)
    assert np.array_equal(Screen(padding=(-2048, -2000)).apply(raw).padding, raw < -1000)


def test_saturation_below_the_types_maximum_is_found(general, rng):
    truth = 2500 + 700 * WALLS
    scan = np.minimum(rng.normal(truth, 100), 4095).astype(np.uint16)
    result, full = denoise(scan, model=general, settings=FAST), scan == 4095
    assert full.mean() > 0.02
    assert result.outlying_pixels == pytest.approx(full.sum(), rel=0.05)
    assert rms((result.mean - truth)[~full]) < 75


def test_a_constant_channel_is_copied_and_the_others_are_denoised(general, rng):
    truth = 60 + 120 * NUCLEI
    scan = np.stack([*rng.normal(truth, 10, (2, *SHAPE)), 0 * X, 0 * X + 255], -1).round().astype(np.uint8)
    result = denoise(scan, model=general, settings=Settings(samples=2))
    assert result.verdict.status == "passed"
    assert np.array_equal(result.mean[..., 2:], scan[..., 2:])
    assert rms(result.mean[..., :2] - truth[..., None]) < 4
