import numpy as np
import pytest
import tifffile

from structnoise_infer.errors import InputError, OutputError, UsageError
from structnoise_infer.images import open_images
from structnoise_train.data.noise_recipes import RECIPES
from structnoise_train.simulate import simulate


def clean_file(path, shape=(3, 64, 64)):
    pixels = np.random.default_rng(0).integers(100, 900, shape, np.uint16)
    tifffile.imwrite(path, pixels, photometric="minisblack")
    return path


def read(made):
    return [tifffile.imread(path) for path in (made.noisy, made.truth, made.calibration)]


@pytest.mark.parametrize(
    ("recipe", "mean", "sd"),
    [("scmos", 0, 1.044), ("ct", 0, 24.3), ("stripes", 0.25, 0.527), ("gaussian", 0, 25), ("brown", 0, 25)],
)
def test_noise_has_the_recipes_moments(tmp_path, recipe, mean, sd):
    made = simulate([clean_file(tmp_path / "a.tif", (20, 64, 64))], recipe, tmp_path / "out")
    noisy, truth, calibration = read(made)
    assert noisy.shape == truth.shape == made.shape == (20, 64, 64)
    for noise in (noisy - truth, calibration):
        assert noise.mean() == pytest.approx(mean, abs=0.08 * sd)
        assert noise.std() == pytest.approx(sd, rel=0.05)
    assert not np.allclose(noisy[0] - truth[0], calibration[0], atol=1e-3)
    scale = (truth.min(), truth.max()) if sd > 2 else (truth.mean(), truth.std())
    assert scale == pytest.approx((0, 255 if sd > 2 else 1), abs=1e-3)


def test_streaks_run_along_rows_and_stripes_along_diagonals():
    rng = np.random.default_rng(0)
    streaks, stripes = (RECIPES[name].noise(rng, (8, 64, 64)) for name in ("ct", "stripes"))
    assert np.mean(streaks[..., 4:] * streaks[..., :-4]) > 100
    assert abs(np.mean(streaks[:, 4:] * streaks[:, :-4])) < 25
    assert (stripes[:, 1:, :-1] - stripes[:, :-1, 1:]).std() == pytest.approx(0.3 * 2**0.5, rel=0.03)


def test_the_seed_decides_and_the_frame_count_does_not(tmp_path):
    source = clean_file(tmp_path / "a.tif")
    first, again, other = (
        read(simulate([source], "scmos", tmp_path / str(frames), seed=seed, calibration_frames=frames))[0]
        for seed, frames in ((1, 2), (1, 3), (2, 4))
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_differing_shapes_are_cut_to_one(tmp_path):
    sources = [clean_file(tmp_path / "a.tif", (60, 90)), clean_file(tmp_path / "b.tif", (30, 30))]
    made = simulate(sources, "stripes", tmp_path / "out")
    with open_images(made.noisy) as (image,):
        assert image.shape == (7, 28, 28)
    with pytest.raises(InputError, match="30 pixels"):
        simulate(sources, "stripes", tmp_path / "other", size=31)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "truth.tif").write_text("mine")
    with pytest.raises(OutputError, match="exists"):
        simulate([clean_file(tmp_path / "a.tif")], "ct", tmp_path)
    assert (tmp_path / "truth.tif").read_text() == "mine"
    assert not (tmp_path / "noisy.tif").exists()


def test_a_failure_leaves_no_file(tmp_path, monkeypatch):
    source, write = clean_file(tmp_path / "a.tif"), tifffile.imwrite

    def fails_late(path, *arguments, **options):
        if path.name == "second.tif":
            raise OSError("disk full")
        write(path, *arguments, **options)

    monkeypatch.setattr(tifffile, "imwrite", fails_late)
    with pytest.raises(OutputError, match="disk full"):
        simulate([source], "ct", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_bad_requests_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "flat.tif", np.ones((8, 8), np.uint8))
    with pytest.raises(UsageError, match="scmos, ct, stripes"):
        simulate([tmp_path / "flat.tif"], "mri", tmp_path)
    with pytest.raises(InputError, match="one value"):
        simulate([tmp_path / "flat.tif"], "ct", tmp_path)


@pytest.mark.parametrize(("recipe", "changed"), [("bernoulli", 0.5), ("text", 0.26), ("impulse", 0.7)])
def test_some_pixels_are_replaced_and_others_in_the_second_recording(tmp_path, recipe, changed):
    made = simulate([clean_file(tmp_path / "a.tif", (5, 128, 128))], recipe, tmp_path / "out")
    first, second, truth = (tifffile.imread(path) for path in (made.noisy, made.second, made.truth))
    assert np.mean(first != truth) == pytest.approx(changed, abs=0.02)
    assert np.mean((first != truth) & (second != truth)) == pytest.approx(changed**2, abs=0.03)
    assert (made.calibration, made.mask is not None) == (None, recipe == "bernoulli")
    if made.mask:
        assert np.array_equal(second, np.where(tifffile.imread(made.mask), 0, truth))


@pytest.mark.parametrize("recipe", ["poisson", "hdr", "kspace"])
def test_recordings_are_right_on_average(recipe):
    rng, clean = np.random.default_rng(0), np.outer(*[np.hanning(16)] * 2).astype(np.float32) * 200 + 20
    recordings = np.array([RECIPES[recipe].corrupt(rng, clean) for _ in range(3000)])
    assert np.abs(recordings.mean(0) / clean - 1).mean() < 0.05 < np.abs(recordings[0] / clean - 1).mean()
