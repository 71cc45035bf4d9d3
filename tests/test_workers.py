"""A real Dask cluster on the loopback interface."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from scans import FAST, names, save, scan
from variants import assert_refused, write_variant

from structnoise_infer import (
    ModelError,
    Settings,
    WorkerError,
    denoise_batch,
    denoise_file,
    load_model,
)
from structnoise_infer.images import open_images
from structnoise_infer.jobs.checking import CheckFit
from structnoise_infer.jobs.job import Job
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.remote import cluster
from structnoise_infer.jobs.remote.messages import SharedImage, pack_models, unpack
from structnoise_infer.jobs.remote.worker import Worker
from structnoise_infer.results import layout


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two workers, each a process that nothing restarts."""
    from distributed import Client, LocalCluster

    scratch = tmp_path_factory.mktemp("dask")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs=quiet, **local) as scheduler,
        Client(scheduler, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        flags = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--no-nanny"]
        flags += ["--nthreads", "1", "--local-directory", scratch]
        workers = [subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "in" / "scan.tif", scan((16, 16)))


def packed(model):
    return pack_models({None: model.bundle}, {None: "cpu"})


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_survives_a_kill(tmp_path, model, monkeypatch, victim, **where):
    """Every byte is as from one process, with a model that no worker could find by itself."""
    monkeypatch.setattr(layout, "_MAX_DEPTH", 1)
    folder = write_variant(model, tmp_path / "model", notes="only here")
    own = load_model(folder, device="cpu", threads=1)
    shutil.rmtree(folder)
    save(tmp_path / "in/a.tif", scan((24, 32, 48)))
    save(tmp_path / "in/b.tif", scan((2, 9, 1100)), "CYX")
    save(tmp_path / "in/c.tif", 4 * scan((64, 64)))
    options = {"model": own, "settings": Settings(samples=3, save_samples=1), "allow_mismatch": True}
    denoise_batch(tmp_path / "in", tmp_path / "one", **options)
    killed = []

    def progress(label, done):
        if done and not killed:
            killed.append(victim())
            killed[0].kill()

    outcomes = denoise_batch(
        tmp_path / "in", tmp_path / "many", progress=progress, threads=1, **options, **where
    )
    assert killed and [(outcome.error, outcome.record.device) for outcome in outcomes] == [(None, "cpu")] * 3
    assert contents(tmp_path / "many") == contents(tmp_path / "one")


def test_a_cluster_gives_the_same_bytes_though_a_worker_is_killed(tmp_path, model, monkeypatch, client):
    pids = client.run(os.getpid)

    def victim():
        busy = client.processing()
        return psutil.Process(pids[max(busy, key=lambda worker: len(busy[worker]))])

    assert_survives_a_kill(tmp_path, model, monkeypatch, victim, scheduler=client.scheduler.address)
    assert len(client.nthreads()) == 1
    assert not [name for name in client.cluster.scheduler.worker_plugins if "structnoise" in name]


def test_a_cluster_merges_neighbouring_planes_as_one_process_does(tmp_path, model, client):
    source = save(tmp_path / "movie.tif", scan((6, 64, 64)), "TYX")
    options = {"model": model, "settings": Settings(samples=2, save_samples=1, context=2)}
    denoise_batch(source, tmp_path / "one", **options)
    (outcome,) = denoise_batch(source, tmp_path / "many", scheduler=client.scheduler.address, **options)
    assert outcome.record.channels[0].context_axis == "T"
    assert contents(tmp_path / "many") == contents(tmp_path / "one")


def test_a_cluster_reports_a_mismatch_and_the_device_that_ran(tmp_path, cli, client):
    paths = [save(tmp_path / f"{gain}.tif", gain * scan((128, 128))) for gain in (1, 4)]
    done = cli("denoise", *paths, "--fast", "--scheduler", client.scheduler.address)
    assert done.code == 3 and f"(fast, {load_model('scmos').device}, " in done.err
    assert names(tmp_path) == ["1.ome.zarr", "1.tif", "4.tif"]


def test_a_worker_of_another_version_computes_nothing(source, client, monkeypatch):
    monkeypatch.setitem(cluster.VERSIONS, "structnoise", "0.0.1")
    with pytest.raises(WorkerError, match=r"worker on .* has structnoise .*, not structnoise 0\.0\.1"):
        denoise_file(source, settings=FAST, scheduler=client.scheduler.address)
    assert names(source.parent) == ["scan.tif"]


def test_an_unreachable_scheduler_is_an_error(source, cli, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert_refused(cli("denoise", source, "--scheduler", address), address, "cannot be reached")


def test_a_missing_extra_is_named(source, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, cluster.__name__)
    assert_refused(cli("denoise", source, "--scheduler", "unused"), "structnoise[dask]")


@pytest.mark.parametrize("flags", ["--workers 0", "--workers 2 --scheduler x", "--workers 2 --device tpu"])
def test_wrong_usage_exits_with_2(source, cli, flags):
    assert_refused(cli("denoise", source, *flags.split()), code=2)


@pytest.mark.parametrize("change", ["missing", "pixels", "time"])
def test_a_worker_refuses_another_file(source, model, change):
    status = source.stat()
    with open_images(source) as (image,):
        request = pickle.dumps(
            (CheckFit(Plan.of(Job(model=model, settings=FAST), image), True, None), SharedImage.of(image))
        )
    if change == "pixels":
        save(source, scan((16, 16), seed=1))
    os.utime(source, ns=(0, status.st_mtime_ns + (change == "time") * 10**9))
    if change == "missing":
        source.unlink()
    host = Worker(packed(model), 1)
    with pytest.raises(WorkerError, match=r"worker on .*scan\.tif.*same path"):
        unpack(host.answer(request))
    host.close()


def test_a_worker_refuses_a_damaged_model(model):
    whole = pickle.loads(packed(model))[None]
    damaged = replace(whole, files={**whole.files, "decoder.onnx": b"other"})
    with pytest.raises(ModelError, match="arrived damaged"):
        unpack(Worker(pickle.dumps({None: damaged}), 1).answer(b""))
