"""Every device must give the CPU's result. A device that is not there is skipped, unless CI requires it."""

import os

import numpy as np
import pytest

from structnoise_infer import DeviceError, Settings, UsageError, denoise, load_model
from structnoise_infer.synthetic import scmos_noise, tissue


@pytest.mark.parametrize("device", ["cuda", "webgpu"])
def test_a_device_gives_the_result_of_the_cpu(model, device):
    try:
        other = load_model("scmos", device=device)
    except DeviceError as error:
        if device == os.environ.get("STRUCTNOISE_TEST_DEVICE"):
            raise
        pytest.skip(str(error))
    rng = np.random.default_rng(0)
    scan = tissue(rng, (70, 90)) + scmos_noise(rng, (70, 90))
    settings = Settings(samples=5, save_samples=2, tile=64)
    expected, found = (denoise(scan, model=one, settings=settings) for one in (model, other))
    assert found.device == device
    for name in ("mean", "variance", "samples"):
        assert np.abs(getattr(found, name) - getattr(expected, name)).max() < 2e-3


def test_a_device_that_is_not_there_is_an_error_and_not_a_cpu_run():
    with pytest.raises(DeviceError, match="`gpu` extra"):
        load_model("scmos", device="cuda:99")
    with pytest.raises(UsageError, match="unknown device"):
        load_model("scmos", device="tpu")
