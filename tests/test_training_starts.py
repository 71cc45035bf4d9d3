"""Training that starts from the general model, and training on several ranks."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from scans import FAST, save
from test_training import TINY

from structnoise_infer import MismatchError, Settings, UsageError, denoise
from structnoise_infer.synthetic import scmos_noise, tissue
from structnoise_train.config import PRESETS, LadderConfig
from structnoise_train.training import train

RANK = """
import sys, torch
from msgspec.structs import replace
from test_training import TINY
from structnoise_train import training
from structnoise_train.loop import ranks
from structnoise_train.unsupervised.refined import RefinedTask

folder, loss, seen = sys.argv[1], RefinedTask.loss, {}

def watched(task, step, done, rng):
    found = loss(task, step, done, rng)
    seen.update(loss=found[0].item(), weights=task.network.state_dict())
    return found

RefinedTask.loss = watched
training.Unsupervised.export = lambda method, run: (ranks.rank(), run.records["ladder"].steps)
short = {name: replace(getattr(TINY, name), max_steps=24) for name in ("schedule", "noise_schedule")}
options = {"calibration": f"{folder}/darks.tif", "config": replace(TINY, **short), "device": "cpu"}
exported = training.train(f"{folder}/noisy.tif", out=f"{folder}/model", **options)
torch.save(seen | {"exported": exported}, f"{folder}/{ranks.rank()}.pt")
"""


def striped(rng, count):
    """Clean frames that are not square, and row noise for them."""
    clean = np.array([tissue(rng, (96, 128)) for _ in range(count)])
    return clean, scmos_noise(rng, (count, 128, 96)).mT


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    save(tmp_path / "noisy.tif", 100 + 10 * sum(striped(rng, 12)), "TYX")
    save(tmp_path / "darks.tif", 100 + 10 * striped(rng, 24)[1], "TYX")
    return tmp_path


@pytest.mark.slow
def test_a_few_steps_from_the_general_model_give_a_detectors_model(files):
    config = replace(TINY, ladder=LadderConfig(), schedule=replace(PRESETS["compact"].schedule, max_steps=6))
    options = {"calibration": files / "darks.tif", "out": files / "model", "device": "cpu"}
    for wrong in ({"start": "scmos", "config": config}, {"start": "general", "config": TINY}):
        with pytest.raises(UsageError, match="--from"):
            train(files / "noisy.tif", **wrong, **options)
    model = train(files / "noisy.tif", start="general", config=config, fallback=False, **options).model

    clean, noise = striped(np.random.default_rng(1), 3)
    scan = 100 + 10 * (clean + noise)
    result = denoise(scan, model=model, axes="TYX", settings=Settings(samples=8, save_samples=1))
    error = (result.mean - 10 * clean) ** 2
    assert (result.verdict.status, result.samples.shape) == ("passed", (1, *scan.shape))
    assert error.mean() < 0.1 * np.mean((10 * noise) ** 2)
    assert 0.4 < result.variance.mean() / error.mean() < 2.5
    with pytest.raises(MismatchError):
        denoise(scan.mT, model=model, axes="TYX", settings=FAST)


def test_two_ranks_see_other_batches_and_keep_the_same_weights(files, request):
    (files / "rank.py").write_text(
        f"import sys; sys.path.append({json.dumps(str(request.path.parent))})\n{RANK}"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    done = subprocess.run([*launch, files / "rank.py", files], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(files / f"{rank}.pt") for rank in range(2))
    assert first["loss"] != second["loss"]
    assert first["exported"] == second["exported"] == (0, 24)
    assert all(torch.equal(values, second["weights"][name]) for name, values in first["weights"].items())
    assert (files / "model.run" / "ladder.pt").is_file()
