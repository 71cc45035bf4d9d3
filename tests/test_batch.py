"""Many files, the fit check's consequences, and what is never replaced."""

import json
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scans import FAST, attributes, names, read, save, scan

from structnoise_infer import (
    DeviceError,
    InputError,
    MismatchError,
    OutputError,
    Settings,
    denoise,
    denoise_batch,
    denoise_file,
    load_model,
)
from structnoise_infer.checks import Verdict
from structnoise_infer.frozen.bundle import Bundle
from structnoise_infer.jobs import checking, tasks

QUICK = ("--fast", "--device", "cpu", "--allow-mismatch")


@pytest.fixture
def options(model):
    return {"model": model, "settings": FAST, "allow_mismatch": True}


@pytest.fixture
def verdicts(monkeypatch):
    """Statuses by channel that stand in for the fit check."""
    statuses = {}

    def check_scan(model, image, *, channel, origin, map):
        return Verdict(statuses[channel], ("a reason",), {"score": float("nan")})

    monkeypatch.setattr(checking, "check_scan", check_scan)
    return statuses


def test_each_file_of_a_batch_equals_its_single_run(tmp_path, options):
    scans = {level: scan(seed=level) + level for level in (0, 1, 2)}
    for level, values in scans.items():
        save(tmp_path / f"level{level}.tif", values)
    outcomes = denoise_batch(tmp_path / "level*.tif", tmp_path / "out", **options)
    for outcome, values in zip(outcomes, scans.values(), strict=True):
        assert_array_equal(read(outcome.output), denoise(values, **options).mean)


def test_bad_files_do_not_stop_the_rest_and_a_second_run_skips(tmp_path, cli):
    whole = save(tmp_path / "[bold]good.tif", scan((4, 64, 64))).read_bytes()
    (tmp_path / "0cut.tif").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "._litter.tif").write_bytes(b"x")
    (tmp_path / "Thumbs.db").write_bytes(b"x")
    for status in ("written", "skipped"):
        done = cli("denoise", tmp_path, tmp_path / "gone.tif", "--json", *QUICK)
        assert done.code == 1
        assert [result["status"] for result in json.loads(done.out)["results"]] == [
            "failed",
            status,
            "failed",
        ]
        assert f"2 failed, 1 {status}" in done.err and "[bold]good.tif" in done.err and "\x1b" not in done.err
        assert ("offset removed: " in done.err) == (status == "written")
    assert [name for name in names(tmp_path) if "zarr" in name] == ["[bold]good.ome.zarr"]
    assert (tmp_path / "[bold]good.tif").read_bytes() == whole


def test_inputs_with_one_stem_get_a_result_each(tmp_path, options):
    files = ["a/scan.tif", "b/scan.tif", "a/scan.tiff", "c/a/scan.tif", "a/other.tif"]
    paths = [save(tmp_path / name, scan((16, 16), seed)) for seed, name in enumerate(files)]
    outcomes = denoise_batch(paths, tmp_path / "out", **options)
    stores = [outcome.output.name for outcome in outcomes]
    assert len(set(stores)) == 5
    assert {"scan_tif_b.ome.zarr", "scan_tiff.ome.zarr", "other.ome.zarr"} < set(stores)
    again = denoise_batch(paths[::-1], tmp_path / "out", **options)
    assert [(o.status, o.output.name) for o in again] == [("skipped", store) for store in stores[::-1]]


def test_every_series_gets_a_result(tmp_path, options):
    planes = scan((32, 32)), scan((24, 40))
    with tifffile.TiffWriter(tmp_path / "two.ome.tif") as tiff:
        for plane in planes:
            tiff.write(plane)
    with pytest.raises(OutputError, match="2 series"):
        denoise_file(tmp_path / "two.ome.tif", tmp_path / "one.zarr", **options)
    save(tmp_path / "two.series1.tif", scan((8, 8)))
    outcomes = denoise_batch(tmp_path, overwrite=True, **options)
    assert [outcome.status for outcome in outcomes] == ["written", "written", "failed"]
    for number, plane in enumerate(planes):
        assert_array_equal(read(tmp_path / f"two.series{number}.ome.zarr"), denoise(plane, **options).mean)


def test_chosen_channels_each_use_their_model(tmp_path, model, cli):
    replace, old = msgspec.structs.replace, model.manifest
    moved = replace(old, normalisation=replace(old.normalisation, offset=old.normalisation.offset + 100))
    Bundle.seal(moved, model.bundle.files, "moved").write(tmp_path / "moved")
    values = scan((3, 48, 48))
    expected = denoise(values, model=model, settings=FAST, axes="CYX", allow_mismatch=True).mean
    values[2] += 100
    source = save(tmp_path / "scan.ome.tif", values, "CYX", Channel={"Name": ["a", "b", "c"]})
    done = cli("denoise", source, "--channel", f"2={tmp_path / 'moved'}", "--channel", "0", *QUICK)
    assert done.code == 0 and "channels left out: 1" in done.err
    np.testing.assert_allclose(read(tmp_path / "scan.ome.zarr"), expected[[0, 2]], atol=1e-3)
    record = attributes(tmp_path / "scan.ome.zarr")["structnoise"]
    found = [(c["index"], c["name"], round(c["offset_removed"])) for c in record["channels"]]
    assert found == [(0, "a", 0), (2, "c", 100)]
    mixed = {"channel_models": {2: tmp_path / "moved"}, "allow_mismatch": True, "device": "cpu"}
    np.testing.assert_allclose(denoise(values, settings=FAST, axes="CYX", **mixed).mean, expected, atol=1e-3)
    with pytest.raises(InputError, match="no channel 3"):
        denoise_file(source, model=model, channels=[3])


@pytest.mark.parametrize("change", ["input", "samples", "seed", "format", "axes"])
def test_another_result_is_replaced_only_on_request(tmp_path, options, change):
    source = save(tmp_path / "scan.tif", scan((16, 16)))
    store = denoise_file(source, **options)[0].output
    assert denoise_file(source, **options | {"settings": Settings(fast=True, tile=64)})[0].status == "skipped"
    before = attributes(store)
    if change == "input":
        save(source, scan((16, 16), seed=1))
    options |= {
        "samples": {"settings": Settings(samples=2)},
        "seed": {"settings": Settings(fast=True, seed=1)},
        "format": {"zarr_version": "0.5"},
        "axes": {"axes": "XY"},
    }.get(change, {})
    with pytest.raises(OutputError, match=f"differs in {change}.*--overwrite"):
        denoise_file(source, **options)
    assert attributes(store) == before
    assert denoise_file(source, overwrite=True, **options)[0].status == "written"
    assert attributes(store) != before and names(tmp_path) == ["scan.ome.zarr", "scan.tif"]


def test_overwrite_deletes_nothing_but_results(tmp_path, options):
    source = save(tmp_path / "scan.tif", scan((16, 16)))
    store = denoise_file(source, **options)[0].output
    kept = [
        save(tmp_path / "mine.zarr/notes.tif", scan((8, 8))),
        save(store / "labels/cells.tif", scan((8, 8))),
    ]
    options |= {"overwrite": True, "settings": Settings(samples=1)}
    for given, out, format, message in [
        (source, tmp_path / "mine.zarr", "zarr", "never replaced"),
        (source, kept[0], "tiff", "never replaced"),
        (source, store, "zarr", "'labels'"),
        (source, source, "tiff", "write to an input"),
        (store, store, "zarr", "write to an input"),
        (store, store / "inner", "zarr", "write to an input"),
        (store / "variance", store, "zarr", "write to an input"),
    ]:
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        with pytest.raises(OutputError, match=message):
            denoise_file(given, out, format=format, **options)
        assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert denoise_file(store, **options)[0].output.name == "scan.denoised.ome.zarr"


def test_a_failed_check_stops_before_any_work(tmp_path, cli, verdicts, monkeypatch):
    verdicts.update({0: "passed", 1: "failed"})
    command = ("denoise", save(tmp_path / "scan.tif", scan((2, 16, 160)), "CYX"), "--fast", "--device", "cpu")
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "denoise_windows", None)
        done = cli(*command)
    assert done.code == 3 and "channel 1" in done.err and "a reason" in done.err
    assert names(tmp_path) == ["scan.tif"]

    done = cli(*command, "--allow-mismatch")
    record = attributes(tmp_path / "scan.ome.zarr")["structnoise"]
    assert done.code == 0 and "warning: channel 1" in done.err and record["fit"] == "failed"
    assert [channel["fit"]["status"] for channel in record["channels"]] == ["passed", "failed"]
    assert cli(*command).code == 3


def test_not_checked_is_never_reported_as_passed(tmp_path, cli, verdicts):
    verdicts.update({0: "passed", 1: "not checked"})
    source = save(tmp_path / "scan.tif", scan((2, 16, 16)), "CYX")
    for _ in ("written", "skipped"):
        done = cli("denoise", source, "--fast", "--device", "cpu")
        assert done.code == 0 and "fit check: not checked" in done.err and "passed" not in done.err
    assert attributes(tmp_path / "scan.ome.zarr")["structnoise"]["fit"] == "not checked"


def test_the_real_check_tells_a_fitting_scan_from_another_gain(model):
    assert denoise(scan((128, 128)), model=model, settings=FAST).verdict.status == "passed"
    with pytest.raises(MismatchError, match="does not fit"):
        denoise(4 * scan((128, 128)), model=model, settings=FAST)


@pytest.mark.parametrize(
    "flags",
    [
        "--fast --samples 100",
        "--fast --save-samples 1",
        "--samples 0",
        "--channel a",
        "--channel 0 --channel 0",
        "--axes AB",
        "--out one.zarr",
        "--out one.tif",
        "--format png",
        "--device tpu",
    ],
)
def test_wrong_usage_exits_with_2(tmp_path, cli, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    inputs = [save(tmp_path / name, scan((8, 8))) for name in ("a.tif", "b.tif")]
    assert cli("denoise", *inputs, "--device", "cpu", *flags.split()).code == 2
    assert names(tmp_path) == ["a.tif", "b.tif"]


def test_cuda_that_does_not_work_is_an_error(tmp_path, cli):
    try:
        load_model("scmos", device="cuda")
    except DeviceError:
        done = cli("denoise", save(tmp_path / "scan.tif", scan()), "--device", "cuda", "--json")
        assert (done.code, done.out) == (1, "") and "device cuda does not work" in done.err
        assert names(tmp_path) == ["scan.tif"]
    else:
        pytest.skip("CUDA works here")


@pytest.mark.skipif(sys.platform == "win32", reason="long paths are off by default")
def test_long_and_odd_paths_work_or_fail_before_any_work(tmp_path, cli, monkeypatch):
    stem = "0.1 µm [x] ".ljust(226, "n")
    assert cli("denoise", save(tmp_path / "a µ b" / f"{stem}.tif", scan((8, 8))), *QUICK).code == 0
    assert read(tmp_path / "a µ b" / f"{stem}.ome.zarr").shape == (8, 8)
    monkeypatch.setattr(tasks, "denoise_windows", None)
    source = save(tmp_path / "long" / f"{'n' * 240}.tif", scan((8, 8)))
    for flags in ((), ("--out", source)):
        done = cli("denoise", source, *flags, *QUICK)
        assert done.code in (1, 2) and done.err.count("\n") == 1
    done = cli("denoise", source, "--out", source / "below-a-file", *QUICK)
    assert done.code == 1 and names(source.parent) == [source.name]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_gives_valid_json(tmp_path):
    save(tmp_path / "5\udcb5m.tif", scan((8, 8)))
    code = (
        "import atexit, os, sys; atexit.register(lambda: print(os.nice(0), file=sys.stderr));"
        "from structnoise_infer.cli import main; main()"
    )
    flags = [*QUICK, "--json", "--low-priority", "--threads", "1", "--format", "tiff"]
    done = subprocess.run([sys.executable, "-c", code, "denoise", tmp_path, *flags], capture_output=True)
    assert json.loads(done.stdout)["results"][0]["status"] == "written"
    assert int(done.stderr.split()[-1]) >= 10
