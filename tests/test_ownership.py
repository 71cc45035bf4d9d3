"""Only what structnoise wrote is ever replaced or removed."""

import json
import os
import shutil
import sys
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scans import FAST, names, read, save, scan
from variants import assert_refused, write_variant

from structnoise_infer import OutputError, Settings, catalog, denoise_file
from structnoise_infer.frozen.bundle import MODEL
from structnoise_infer.ownership import FolderKind, entries, remove
from structnoise_infer.publishing import publishing
from structnoise_infer.report.markup import PAGE
from structnoise_infer.report.pictures import grey
from structnoise_infer.results import layout
from structnoise_infer.synthetic import scmos_noise

NAMES = ["a", "b/c", "b/d/e", "b/d/f", "g/h"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def add(folder, name):
    """A name that ends in / is an empty folder."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).mkdir() if name.endswith("/") else (folder / name).write_text("mine")


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True}


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "scan.tif", scan((2, 40, 40)))


@given(st.sets(st.sampled_from(NAMES), min_size=1), st.sets(st.sampled_from(NAMES)))
def test_a_folder_goes_whole_if_all_is_own_and_otherwise_stays_whole(tmp_path_factory, there, own):
    folder = tmp_path_factory.mktemp("folder")
    for name in there:
        add(folder, name)
    before, kind = contents(folder), FolderKind("a test", lambda path: own)
    if there <= own:
        remove(folder, kind)
        assert not folder.exists()
    else:
        with pytest.raises(OutputError):
            remove(folder, kind)
        assert contents(folder) == before


@pytest.mark.parametrize("name", ["variance/labels/", "variance/0/0/notes.txt", "0/0/0/7", "1/.zarray"])
def test_a_result_with_an_addition_at_any_depth_stays(tmp_path, source, options, name):
    add(denoise_file(source, **options)[0].output, name)
    before = contents(tmp_path)
    assert denoise_file(source, **options)[0].status == "skipped"
    with pytest.raises(OutputError, match=f"holds '{name[0]}"):
        denoise_file(source, overwrite=True, **options | {"settings": Settings(fast=True, seed=1)})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_every_file_of_a_result_is_known_as_its_own(tmp_path, monkeypatch, version):
    monkeypatch.setattr(layout, "CHUNK_SIDE", 128)
    source = save(tmp_path / "scan.tif", scan((2, 48, 130)), "CYX")
    options = {"model": "general", "device": "cpu", "channels": [1], "allow_mismatch": True}
    kept = {"settings": Settings(samples=1, save_samples=1), "zarr_version": version}
    store = denoise_file(source, **options, **kept)[0].output
    assert {"1", "noise", "samples"} < set(names(store))
    assert denoise_file(source, **options, **kept)[0].status == "skipped"
    add(store, "variance/.DS_Store")
    assert denoise_file(source, settings=FAST, overwrite=True, **options)[0].status == "written"
    assert names(tmp_path) == ["scan.ome.zarr", "scan.tif"] and "samples" not in names(store)


def test_a_result_of_the_first_release_is_skipped_and_replaced(source, options):
    store = denoise_file(source, **options)[0].output
    image = [".zattrs", ".zgroup", "0/.zarray", "0/0/0/0"]
    assert [name for name in entries(store) if name[-1] != "/"] == image + [f"variance/{n}" for n in image]
    attributes = json.loads((store / ".zattrs").read_bytes())
    record = attributes["structnoise"]
    del record["stripes"], record["keep_grain"], record["dtype"], record["input"]["pixels_sha256"]
    del record["channels"][0]["copied_pixels"], record["channels"][0]["clipped_pixels"]
    (store / ".zattrs").write_text(json.dumps(attributes))
    assert denoise_file(source, **options)[0].status == "skipped"
    options["settings"] = Settings(fast=True, seed=1)
    assert denoise_file(source, overwrite=True, **options)[0].status == "written"


@pytest.mark.parametrize(
    ("name", "length"), [("0/0/0/0", None), ("variance", None), ("0/.zarray", 0), ("variance/0/0/0/0", 100)]
)
def test_a_result_that_lost_files_is_not_up_to_date_and_is_made_again(source, options, name, length):
    store = denoise_file(source, **options)[0].output
    whole = contents(store)
    if length is not None:
        os.truncate(store / name, length)
    else:
        (shutil.rmtree if (store / name).is_dir() else os.remove)(store / name)
    with pytest.raises(OutputError, match=f"damaged.*{name}.*--overwrite"):
        denoise_file(source, **options)
    assert denoise_file(source, overwrite=True, **options)[0].status == "written"
    assert contents(store) == whole


@pytest.mark.parametrize("name", ["scan.ome.zarr.partial", "scan.ome.zarr.partial/0/notes.txt"])
def test_a_file_under_the_name_of_unfinished_work_stays(tmp_path, source, options, name):
    add(tmp_path, name)
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="replaced"):
        denoise_file(source, overwrite=True, **options)
    assert contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_to_a_result_is_skipped_but_not_replaced(tmp_path, source, options):
    real = denoise_file(source, tmp_path / "real.zarr", **options)[0].output
    (tmp_path / "scan.ome.zarr").symlink_to(real)
    mean = read(real)
    assert denoise_file(source, **options)[0].status == "skipped"
    with pytest.raises(OutputError, match="never replaced"):
        denoise_file(source, overwrite=True, **options | {"settings": Settings(samples=1)})
    assert_array_equal(read(tmp_path / "scan.ome.zarr"), mean)


@pytest.mark.parametrize("name", ["r.html", "r.html/", "r.html/thesis.txt"])
def test_a_report_replaces_only_a_report(cli, tmp_path, rng, name):
    darks = save(tmp_path / "darks.tif", scmos_noise(rng, (4, 128, 128)))
    add(tmp_path, name)
    before = contents(tmp_path)
    command = "check", darks, "--history", tmp_path / "history.jsonl", "--report"
    assert_refused(cli(*command, tmp_path / "r.html"), "is not a report")
    assert contents(tmp_path) == before


def test_reports_of_this_release_and_the_first_are_replaced(cli, tmp_path, rng):
    darks, page = save(tmp_path / "darks.tif", scmos_noise(rng, (4, 128, 128))), tmp_path / "r.html"
    assert cli("check", darks, "--report", page).code == 0 and PAGE.is_own(page)
    page.write_bytes(page.read_bytes().replace(b'<meta name="generator" content="structnoise">', b""))
    assert cli("check", darks, "--report", page).code == 0 and b"generator" in page.read_bytes()


@pytest.mark.parametrize("name", ["darks.tif", "notes/", "README.md"])
def test_an_installed_model_with_an_addition_or_an_edit_stays(cli, model, tmp_path, name):
    catalog.installed_folder().mkdir()
    add(installed := write_variant(model, catalog.installed_folder() / "camera"), name)
    before, other = contents(installed), write_variant(model, tmp_path / "other", notes="other")
    done = cli("models", "install", other, "--name", "camera", "--overwrite", "--device", "cpu")
    assert_refused(done, f"holds {name.rstrip('/')!r}")
    assert contents(installed) == before


def test_a_file_that_arrives_while_a_model_is_written_stays(model, tmp_path):
    camera = write_variant(model, tmp_path / "camera", notes="first")
    with pytest.raises(OutputError, match=r"notes\.txt"), publishing(camera, MODEL) as partial:
        model.bundle.write(partial)
        add(camera, "notes.txt")
    assert names(tmp_path) == ["camera"] and catalog.read_model(camera).manifest.notes == "first"


def test_a_pack_with_an_addition_stays(cli, tmp_path):
    command = "models", "pack", "--overwrite", "--out", tmp_path / "a.zip"
    assert cli(*command).code == 0
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr(zipfile.ZipInfo("notes.txt"), "mine")
    assert_refused(cli(*command), "never replaced")


@pytest.mark.parametrize("name", ["demo-scan.tif", "demo.png"])
def test_the_demo_replaces_no_file_of_the_user(cli, tmp_path, name):
    imagecodecs.imwrite(tmp_path / name, np.zeros((256, 256), np.uint8))
    before = contents(tmp_path)
    assert_refused(cli("demo", "--out", tmp_path, "--device", "cpu"), name, "never replaced")
    assert contents(tmp_path) == before


def test_the_demo_replaces_the_first_releases_unmarked_picture(cli, tmp_path):
    command = "demo", "--out", tmp_path, "--device", "cpu"
    cli(*command)
    noisy, new = tifffile.imread(tmp_path / "demo-scan.tif"), (tmp_path / "demo.png").read_bytes()
    panel = grey(noisy, *np.percentile(noisy, (2, 99.5))).repeat(2, 0).repeat(2, 1)
    imagecodecs.imwrite(tmp_path / "demo.png", np.pad(panel, ((45, 12), (12, 1084), (0, 0))))
    assert cli(*command).code == 0 and (tmp_path / "demo.png").read_bytes() == new
