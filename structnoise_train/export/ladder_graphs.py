"""The ladder, split for inference: the encoder's graph does all that is the same for every sample."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.engine.latents import TABLE_BITS
from structnoise_infer.engine.moments import SQUARE
from structnoise_train.export.rewrites import tuned, widened
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.ladder import Drawn, Ladder


class EncoderGraph(nn.Module):
    """Gives the estimate, its variance, and the decoder's inputs, which `contexts` names."""

    def __init__(self, ladder: Ladder) -> None:
        super().__init__()
        ladder = tuned(ladder)
        self.encoder, self.decoder, self.draws = ladder.encoder, ladder.decoder, ladder.draws
        self.encoder.for_export()
        first = {"signal": ["centre"], "scaled": ["spread"], "deviations": []}[ladder.draws]
        self.contexts = first + [f"context_{index}" for index in self.decoder.informed]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        encoded = self.encoder(*inputs)
        variance, contexts = self.encoder.variance(encoded.features), self.decoder.contexts(encoded.features)
        if self.draws == "deviations":
            return encoded.estimate, variance, *contexts.values()
        first = encoded.estimate if self.draws == "signal" else variance.sqrt()
        return encoded.estimate, variance, F.pixel_unshuffle(first, SQUARE), *contexts.values()


class EstimateGraph(nn.Module):
    """For a model with no posterior."""

    def __init__(self, ladder: Ladder) -> None:
        super().__init__()
        self.encoder = tuned(ladder).encoder

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        return (self.encoder(*inputs).estimate,)


class Draws(nn.Module):
    """Each level's normal draws, from the keys of `structnoise_infer.engine.latents`."""

    quantiles: Tensor
    hashes: Tensor

    def __init__(self, latents: tuple[int, ...]) -> None:
        super().__init__()
        self.latents, size, rng = latents, 2**TABLE_BITS, np.random.default_rng(0)
        # Evenly spaced quantiles have exactly zero mean.
        quantiles = torch.special.ndtri((torch.arange(size, dtype=torch.float64) + 0.5) / size).float()
        self.register_buffer("quantiles", quantiles[rng.permutation(size)])
        self.register_buffer("hashes", torch.from_numpy(rng.integers(size, size=2 * size, dtype=np.uint16)))

    def forward(self, rows: Tensor, columns: Tensor) -> list[Tensor]:
        # Two copies spare the graph a modulo.
        table, hashes = torch.cat([self.quantiles] * 2), self.hashes.float()
        rows, columns = (
            _look_up(hashes, (_look_up(hashes, keys[0].int()) + keys[1]).int()) for keys in (rows, columns)
        )
        normals = []
        for level, (count, end) in enumerate(zip(self.latents, accumulate(self.latents), strict=True)):
            keys = (slice(None), slice(end - count, end), slice(None, None, 2**level))
            normals.append(_look_up(table, rows[keys].int().unsqueeze(3) + columns[keys].int().unsqueeze(2)))
        return normals


def _look_up(table: Tensor, entries: Tensor) -> Tensor:
    # This becomes GatherElements, which onnxruntime runs ten times as fast as Gather.
    return table.gather(0, entries.flatten()).view_as(entries)


class DecoderGraph(nn.Module):
    """One step of a batch of running sums: the next keys and sums, and the deviations that were added.

    The planes are (batch, SQUARE², H / SQUARE, W / SQUARE), as `pixel_unshuffle` would give them.
    """

    step: Tensor

    def __init__(self, decoder: Decoder, draws: Drawn) -> None:
        super().__init__()
        self.decoder, self.draws, self.drawn = tuned(decoder), Draws(decoder.latents), draws
        self.register_buffer("step", torch.tensor([1.0, 0.0]).view(2, 1, 1, 1))
        self.head = widened(self.decoder.out)
        for parameter in self.head.parameters():
            parameter.data = self.decoder.signal_sd * parameter.data

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows, columns, total, squares, *parts = inputs
        contexts = {index: parts.pop() for index in reversed(self.decoder.informed)}
        state = self.decoder.descend(contexts, self.draws(rows, columns))
        deviations = self.deviations(self.head(state), parts)
        sums = total + deviations, squares + deviations * deviations
        return rows + self.step, columns + self.step, *sums, deviations

    def deviations(self, drawn: Tensor, parts: Sequence[Tensor]) -> Tensor:
        """From the estimate. The first of the encoder's `parts` is that estimate, or its sd."""
        if self.drawn == "deviations":
            return drawn
        return drawn - parts[0] if self.drawn == "signal" else drawn * parts[0]
