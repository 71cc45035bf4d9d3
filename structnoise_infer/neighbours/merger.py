"""Run the merger, a small network that corrects a denoised plane with its denoised neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from structnoise_infer.arrays import Float32
from structnoise_infer.engine.denoising import Piece
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.neighbours.noise import Noise
from structnoise_infer.tiling import Box, extent, round_up

FILE = Path(__file__).with_name("merger.onnx")
INPUTS = ["estimate", "variance", "residual", "estimates", "variances", "residuals", "distances", "wide_sd"]
OUTPUTS = ["merged_estimate", "merged_variance", "shares"]
STRIDE, HALO = 8, 56
CELL = 4
"""The merger gives one set of shares for each square of this side."""


@dataclass(frozen=True, eq=False)
class Context:
    """One channel uses so many `planes` on each side along `axis`. Its `noise` is standardised."""

    axis: str
    planes: int
    noise: Noise


def with_residual(model: Model, piece: Piece, raw: Float32, pattern: Float32 | None, box: Box) -> Float32:
    """(3, H, W): the mean, the variance, and what was removed from `raw`; NaN there if not denoised."""
    assert piece.variance is not None
    denoised = np.where(piece.skipped, np.float32("nan"), raw) - (0 if pattern is None else pattern[box])
    residual = denoised - np.float32(model.manifest.normalisation.removed) - piece.mean
    return np.array([piece.mean, piece.variance, residual], np.float32)


def merger_input(maps: Float32, scale: float, noise: Noise) -> Float32:
    """The maps of `with_residual` in units of `scale`, with the residual whitened; 0 where not denoised."""
    found = np.zeros_like(maps)
    np.divide(maps, np.float32(scale) ** np.reshape([1, 2, 1], (3, 1, 1)), found, where=np.isfinite(maps[2]))
    np.copyto(found[2], noise.whitened(found[2]), where=found[1] > 0)
    return found


def merge(
    graph: Graph, own: Float32, pairs: Sequence[Sequence[Float32 | None]], box: Box, noise: Noise
) -> Float32:
    """For `box` of some `merger_input`s: the mean, the variance, and the shares of the variance.

    `pairs` has the planes before and after at each distance from 1 on, and None beyond a stack's end.
    """
    height, width = extent(box)
    padded = round_up(height, STRIDE), round_up(width, STRIDE)
    centre, others = (np.zeros((3, *lead, *padded), np.float32) for lead in ((1, 1), (len(pairs), 2)))
    centre[:, 0, 0, :height, :width] = own[:, *box]
    for n, pair in enumerate(pairs):
        for side, plane in enumerate(pair):
            if plane is not None:
                others[:, n, side, :height, :width] = plane[:, *box]
    distances = np.arange(1, len(pairs) + 1, dtype=np.float32).reshape(-1, 1, 1, 1)
    inputs = *centre, *others, distances, np.full((1, 1, 1, 1), noise.wide_sd, np.float32)
    found = graph.run(dict(zip(INPUTS, inputs, strict=True)), OUTPUTS)
    mean, variance, shares = (graph.fetch(found[name])[0] for name in OUTPUTS)
    return np.concatenate([mean, variance, shares.repeat(CELL, 1).repeat(CELL, 2)])[:, :height, :width]
