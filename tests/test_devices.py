"""Every device must give the CPU's result. A device that is not there is skipped, unless CI requires it."""

import functools
import os

import numpy as np
import pytest
import scans
from scans import read, save

from structnoise_infer import DeviceError, Settings, UsageError, catalog, denoise, denoise_file, load_model
from structnoise_infer.engine import sampling
from structnoise_infer.engine.denoising import Window, denoise_windows
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import Graph, parse_device
from structnoise_infer.synthetic import scmos_noise, tissue


@pytest.fixture(params=["cuda", "webgpu"])
def gpu(request):
    try:
        return load_model("scmos", device=request.param)
    except DeviceError as error:
        if request.param == os.environ.get("STRUCTNOISE_TEST_DEVICE"):
            raise
        pytest.skip(str(error))


def scan(shape, seed=0):
    rng = np.random.default_rng(seed)
    return tissue(rng, shape) + scmos_noise(rng, shape)


def assert_same(model, other, image, settings):
    expected, found = (
        denoise(image, model=one, settings=settings, allow_mismatch=True) for one in (model, other)
    )
    assert found.device == other.device
    for name in ("mean", "variance", "samples"):
        assert np.abs(getattr(found, name) - getattr(expected, name)).max() < 2e-3


def test_a_device_gives_the_result_of_the_cpu(model, gpu, monkeypatch):
    """Two planes, each in two tiles, share one set of buffers and one recording."""
    monkeypatch.setattr(sampling, "_GPU_BATCH_PIXELS", 2 * 48 * 80)
    stack = np.stack([scan((40, 70), seed) for seed in (0, 1)])
    assert_same(model, gpu, stack, Settings(samples=14, save_samples=9, tile=64))
    assert [sampler.replaying for sampler in gpu.samplers.values()] == [True]


def test_a_device_runs_the_general_model_too(gpu):
    here, there = (load_model("general", device=device) for device in ("cpu", gpu.device))
    assert_same(here, there, scan((70, 40)).T, Settings(samples=3, save_samples=2))


def test_float16_gives_nearly_the_result_of_the_cpu(gpu):
    here = load_model("general", device="cpu")
    there = Model(here.bundle, device=f"{gpu.device}+float16")
    expected, found = (
        denoise(scan((70, 40)), model=one, settings=Settings(samples=3)) for one in (here, there)
    )
    assert 1e-4 < np.abs(found.mean - expected.mean).max() < 0.02
    assert np.allclose(found.variance, expected.variance, rtol=0.03)


@pytest.fixture
def stand_in(monkeypatch):
    """The path of a GPU, with its graphs on the CPU, where a recording simply runs again."""
    made = load_model("scmos", device="cpu")
    load = made._load
    monkeypatch.setattr(made, "_load", lambda name, device, *rest: load(name, "cpu", *rest))
    monkeypatch.setattr(made, "device", "cuda")
    monkeypatch.setattr(sampling, "_GPU_BATCH_PIXELS", 1)
    return made


def test_a_gpu_meets_few_shapes_and_keeps_only_the_last(model, stand_in, monkeypatch):
    assert_same(model, stand_in, scan((20, 1003)), Settings(samples=6, save_samples=3, tile=150))
    assert sorted(stand_in.samplers) == [(1, 32, 512), (1, 32, 768)]
    monkeypatch.setattr(sampling, "_GPU_SHAPES", 2)
    assert_same(model, stand_in, scan((20, 20)), Settings(samples=6, save_samples=3))
    assert list(stand_in.samplers) == [(1, 32, 512), (1, 32, 32)]


def test_the_transfers_do_not_grow_with_the_samples(stand_in, monkeypatch):
    moved, bind, fetch = [], Graph._bind, Graph.fetch

    def binding(self, inputs, outputs):
        moved.extend(name for name, value in inputs.items() if isinstance(value, np.ndarray))
        return bind(self, inputs, outputs)

    monkeypatch.setattr(Graph, "_bind", binding)
    monkeypatch.setattr(Graph, "fetch", lambda self, value: moved.append("fetch") or fetch(self, value))
    counts = []
    for samples in (8, 8, 40):
        moved.clear()
        list(denoise_windows(stand_in, [Window.of(scan((20, 20)))], Settings(samples=samples)))
        counts.append(len(moved))
    assert counts[1] == counts[2]


@pytest.mark.parametrize("broken", [0, 1])
def test_a_recording_that_does_not_replay_is_not_used(model, stand_in, monkeypatch, broken):
    made, recording = [], Graph.recording

    def only_once(self, inputs, outputs):
        made.append(recording(self, inputs, outputs))
        return functools.cache(made[-1]) if len(made) - 1 == broken else made[-1]

    monkeypatch.setattr(Graph, "recording", only_once)
    assert_same(model, stand_in, scan((20, 20)), Settings(samples=9, save_samples=2))
    assert len(made) == 2
    assert [sampler.replaying for sampler in stand_in.samplers.values()] == [False]


def test_a_device_that_is_not_there_is_an_error_and_not_a_cpu_run():
    with pytest.raises(DeviceError, match="`gpu` extra"):
        load_model("scmos", device="cuda:99")
    with pytest.raises(UsageError, match="unknown device"):
        load_model("scmos", device="tpu")


@pytest.fixture
def cards(monkeypatch):
    """Two CUDA devices, whose graphs run on the CPU."""
    load = Model._load

    def on_the_cpu(self, name, device, *rest):
        if parse_device(device)[1] > 1:
            raise DeviceError(device)
        return load(self, name, "cpu", *rest)

    monkeypatch.setattr(Model, "_load", on_the_cpu)


def test_workers_take_the_gpus_that_work_in_turn(tmp_path, model, cards):
    source, settings = save(tmp_path / "scan.tif", values := scans.scan((4, 20, 20))), Settings(samples=3)
    (outcome,) = denoise_file(source, settings=settings, workers=5, allow_mismatch=True)
    assert outcome.record.device == "cuda:0, cuda:1"
    expected = denoise(values, model=model, settings=settings, allow_mismatch=True)
    assert np.allclose(read(outcome.output, "variance/0"), expected.variance, atol=1e-5)


@pytest.mark.parametrize(("error", "device"), [(0, "cuda+tf32"), (0.005, "cuda"), (1, "cuda")])
def test_the_stored_example_decides_on_tf32(cards, monkeypatch, caplog, error, device):
    monkeypatch.setattr(Graph, "fetch", lambda self, value: value.numpy() + error * ("encoder" in self.name))
    assert load_model("scmos", device="cuda+tf32").device == device
    assert ("not accurate enough" in caplog.text) == bool(error)


def test_a_model_of_format_1_has_no_float16_and_runs_in_float32(gpu, caplog):
    assert load_model("scmos", device=f"{gpu.device}+float16").device == gpu.device
    assert "float32 is used" in caplog.text


def test_an_nvidia_card_that_is_not_used_gets_one_line(tmp_path, cli, monkeypatch):
    if load_model("scmos").device != "cpu":
        pytest.skip("CUDA works here")
    monkeypatch.setattr(catalog, "nvidia_cards", lambda: ["Quadro P400, 470.1, 6.1"])
    command = "denoise", save(tmp_path / "scan.tif", scan((8, 8))), "--fast"
    (line,) = (line for line in cli(*command).err.splitlines() if "Quadro P400" in line)
    assert "`gpu` extra" in line and "Quadro" not in cli(*command, "--device", "cpu").err


def test_a_gpu_merges_neighbouring_planes_as_the_cpu_does(gpu, model):
    noisy, settings = scans.scan((3, 64, 70)), Settings(fast=True, context=2)
    found, expected = (denoise(noisy, model=one, settings=settings) for one in (gpu, model))
    assert found.context_axes == ("Z",)
    assert np.allclose(found.mean, expected.mean, atol=1e-3)
    assert np.allclose(found.variance, expected.variance, rtol=1e-2)
