"""Train the merger, and write it as an ONNX graph."""

from collections.abc import Callable
from math import inf
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from structnoise_infer.catalog import read_model
from structnoise_infer.errors import UsageError
from structnoise_infer.neighbours.merger import INPUTS, OUTPUTS, STRIDE
from structnoise_infer.ownership import NEW
from structnoise_infer.publishing import publishing, reserve
from structnoise_train.config import Schedule
from structnoise_train.export.graphs import Example, export_graph, frozen
from structnoise_train.general.graphs import with_half_weights
from structnoise_train.general.network import General
from structnoise_train.general.sources import DRAWN, Pictures
from structnoise_train.general.training import load_weights
from structnoise_train.loop.run import RunFolder, choose_device
from structnoise_train.loop.trainer import Trainer
from structnoise_train.neighbours.clips import write_clips
from structnoise_train.neighbours.guards import guarded
from structnoise_train.neighbours.network import Merger, Planes
from structnoise_train.neighbours.task import MergerTask

CLIPS, STEPS = 1000, 9700


def train_merger(
    pictures: Path,
    out: Path,
    *,
    clips: int = CLIPS,
    steps: int = STEPS,
    drawn: int = DRAWN,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[str], None] = lambda message: None,
) -> None:
    """Make `clips` movies from `pictures` (as for the general model), denoise them, and train on those.

    The same call resumes an unfinished run from `<out>.run`, which takes 1.8 MB for each clip.
    """
    if clips < 2 or steps < 1:
        raise UsageError(f"{clips} clips and {steps} steps are too few; the least are 2 and 1.")
    reserve(out, NEW)
    folder, chosen = RunFolder.beside(out.resolve()).path, choose_device(device)
    if not (stored := folder / "clips.npy").exists():
        source, general = Pictures(pictures, folder / "drawn.npy", drawn), General()
        load_weights(general, read_model("general"))
        general.to(chosen, memory_format=torch.channels_last)  # type: ignore[call-overload]
        write_clips(stored, clips, general, source, seed, lambda made: progress(f"clip {made} of {clips}"))
    schedule = Schedule(
        "muon", 1e-3, 18, 48, max_steps=steps, cuda_batch=144, settle_steps=10**12, muon_factor=5
    )
    task = MergerTask(schedule, np.load(stored, mmap_mode="r"), chosen, seed)
    trainer = Trainer(task, schedule, folder / "merger.pt", seed)
    trainer.run(lambda: inf, lambda: progress(f"step {trainer.record.steps} of {steps}"))
    content = export_merger(trainer.result())
    with publishing(out) as partial:
        partial.write_bytes(content)


class _MergerGraph(nn.Module):
    """For one plane. The pairs of neighbours take the place of a batch."""

    def __init__(self, network: Merger) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own, others = Planes(*inputs[:3]), Planes(*(one[None] for one in inputs[3:6]))
        merged = guarded(self.network(own, others, inputs[6]), inputs[7])
        return own.estimate + merged.correction, own.variance * merged.log_gain.exp(), merged.shares


@torch.no_grad()
def export_merger(network: Merger) -> bytes:
    network = frozen(network)
    network.load_state_dict({name: values.half() for name, values in network.state_dict().items()})
    graph, generator = _MergerGraph(network), torch.Generator().manual_seed(0)

    def example(pairs: int, rows: int, columns: int) -> Example:
        inputs = []
        for lead in (1, 1), (pairs, 2):
            parts = torch.randn(3, *lead, rows * STRIDE, columns * STRIDE, generator=generator)
            inputs += [parts[0].clone(), (parts[1] + 2).relu(), 3 * parts[2]]
        inputs += [torch.arange(1.0, pairs + 1).view(-1, 1, 1, 1), torch.full((1, 1, 1, 1), 0.02)]
        return tuple(inputs), graph(*inputs)

    pairs, sides = {0: Dim("pairs")}, {2: STRIDE * Dim("rows"), 3: STRIDE * Dim("columns")}
    shapes = (*[sides] * 3, *[pairs | sides] * 3, pairs, {})
    return with_half_weights(export_graph("merger", graph, example, [shapes], INPUTS, OUTPUTS))
