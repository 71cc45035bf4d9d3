"""Files, folders and globs."""

import json

import numpy as np
import pytest
import tifffile

from structnoise_infer.errors import InputError
from structnoise_infer.images import find_images, list_folder


def make(folder, *names):
    paths = [folder / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"II*\0")
    return paths


def make_zarr(path, attributes, version=2):
    make(path, ".zgroup" if version == 2 else "zarr.json", "0/inside.tif")
    name, content = (".zattrs", attributes) if version == 2 else ("zarr.json", {"attributes": attributes})
    (path / name).write_text(json.dumps(content))
    return path


def test_a_folder_gives_its_images_in_natural_order(tmp_path, caplog):
    images = make(tmp_path, "a2.tif", "A3.PNG", "a10.nd2")
    images.append(make_zarr(tmp_path / "b.zarr", {"multiscales": []}))
    make(tmp_path, "._a2.tif", ".hidden.tif", "c.tif.part", "sub/d.tif")
    (tmp_path / "Thumbs.db").write_text("words")
    make_zarr(tmp_path / "e.ome.zarr.partial", {})
    assert find_images([tmp_path]) == list_folder(tmp_path) == images
    assert find_images([images[-1], tmp_path / "sub/../a2.tif", tmp_path])[2:] == images[1:3]
    assert not caplog.records


def test_earlier_results_count_only_when_named(tmp_path):
    results = [make_zarr(tmp_path / f"{n}.ome.zarr", {"structnoise": {}}, n) for n in (2, 3)]
    results.append(tmp_path / "a.ome.tif")
    tifffile.imwrite(results[-1], np.zeros((5, 6), "f4"), software="structnoise 1.0")
    assert list_folder(tmp_path) == []
    for given in (tmp_path, tmp_path / "*", tmp_path / "**/*"):
        with pytest.raises(InputError, match="no images"):
            find_images([given])
    assert find_images(results) == results


def test_globs(tmp_path, monkeypatch):
    folder = tmp_path / "run [1]"
    plain, bracketed, deep = make(folder, "a1.tif", "a[1].tif", "sub/deep/b.tif")
    make_zarr(folder / "c.zarr", {})
    assert find_images([bracketed]) == [bracketed]
    assert find_images([folder / "a[0-9].tif"]) == [plain]
    assert find_images([folder / "**/*.tif"]) == [plain, bracketed, deep]
    monkeypatch.chdir(folder)
    assert find_images(["a?.tif"]) == [plain.relative_to(folder)]


def test_a_missing_file_stays_for_the_batch_to_report(tmp_path):
    missing = [tmp_path / "gone.tif", tmp_path / "gone [2].tif"]
    assert find_images(missing) == missing


def test_half_written_files_are_listed(tmp_path):
    (tmp_path / "a.tif").touch()
    (tmp_path / "b.zarr").mkdir()
    (tmp_path / "b.zarr/.zattrs").write_text('{"multi')
    assert list_folder(tmp_path) == [tmp_path / "a.tif", tmp_path / "b.zarr"]
