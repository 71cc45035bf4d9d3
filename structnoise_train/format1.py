"""`train --from`: a general ladder, fitted to one detector's spectra, as a run's first weights.

That ladder is the general model of format 1. Runs that began with it need its reader to export.
"""

from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from structnoise_infer.adaptive.wiener import read_spectra
from structnoise_infer.catalog import load_model, locate, read_model
from structnoise_infer.engine.bands import Filters
from structnoise_infer.errors import UsageError
from structnoise_infer.frozen.bundle import WEIGHTS
from structnoise_infer.stats.periodograms import GRID, Periodograms
from structnoise_train.adaptive_ladder import AdaptiveLadder
from structnoise_train.config import Config, LadderConfig
from structnoise_train.data.standardised import Data, Frames

FIRST_GENERAL = Path(__file__).parent / "first_general"
_WINDOWS = 64
_LADDER = LadderConfig(encoder=(48, 64, 64, 64), light=0)
# Small steps keep what the model knows. The filters need a crop of their own size.
_SCHEDULE = {"rate": 1e-3, "crop": GRID, "batch": 1, "cuda_batch": 4}


def starting_model(name: str | Path) -> str:
    """The model's absolute path, if a run can start from it."""
    if WEIGHTS not in read_model(name).files:
        raise UsageError(f"{name}: --from needs a general model, such as `general`.")
    return str(locate(name).absolute())


def starting_config(config: Config) -> Config:
    """The general model's sizes, and a schedule that suits them."""
    if config.ladder != LadderConfig() or not config.refine:
        raise UsageError(
            "--from keeps the general model's sizes and method. Leave out --preset and --method."
        )
    return replace(config, ladder=_LADDER, schedule=replace(config.schedule, **_SCHEDULE))


def starting_ladder(path: str, data: Data) -> AdaptiveLadder:
    assert data.images is not None
    source = FIRST_GENERAL if read_model(Path(path)).manifest.kind == "general" else Path(path)
    model, ladder = load_model(source, device="cpu"), AdaptiveLadder(_LADDER)
    weights = model.bundle.arrays(WEIGHTS)
    ladder.load_state_dict({name: torch.from_numpy(values).float() for name, values in weights.items()})
    ladder.specialise(Filters(*read_spectra(model, _power(data.images.train), _power(data.darks.all))))
    return ladder


def _power(frames: Frames) -> Periodograms:
    crops, mask = frames.crops(np.random.default_rng(0), _WINDOWS, min(GRID, frames.side))
    return Periodograms.of(crops.masked_fill(mask == 0, torch.nan)[:, 0].cpu().numpy())
