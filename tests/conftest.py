import os
import signal
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Test files run side by side, and torch's threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell starts background jobs with Ctrl-C ignored, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The files that train take longest. Run last, they would leave a core idle."""
    items.sort(key=lambda item: "training" not in item.path.name)


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """Keep tests away from the user's installed models, and let them default to the sCMOS one."""
    monkeypatch.setenv("STRUCTNOISE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("STRUCTNOISE_MODEL", "scmos")


@pytest.fixture(scope="session")
def model():
    """The built-in sCMOS model, on the CPU."""
    from structnoise_infer.catalog import load_model

    return load_model("scmos", device="cpu")


@dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process."""
    from structnoise_infer.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["structnoise", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)
