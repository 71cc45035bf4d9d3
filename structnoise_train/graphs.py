"""The three networks as ONNX graphs, each kept only if onnxruntime reproduces torch on other shapes."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from structnoise_infer.bundle import DECODER, ENCODER, NOISE
from structnoise_infer.decoding import DECODED, STATE
from structnoise_infer.errors import TrainingError
from structnoise_infer.latents import FINEST_STRIDE, latent_keys
from structnoise_infer.model import ONE_PASS
from structnoise_infer.moments import SQUARE
from structnoise_infer.runtime import Graph
from structnoise_infer.tiling import whole
from structnoise_train.ladder import Ladder
from structnoise_train.ladder_graphs import DecoderGraph, EncoderGraph
from structnoise_train.noise import NoiseModel
from structnoise_train.tuning import TRANSLATIONS

OPSET = 18
_TOLERANCE = 2e-3
# The batch, and the rows and columns in strides, that the exporter traces.
_SIZE = (3, 5, 7)

Example: TypeAlias = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]
"""A graph's inputs, and what the trained networks give for them."""


class _NoiseGraph(nn.Module):
    def __init__(self, model: NoiseModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, mask: Tensor, shot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mixture = self.model(image, mask, shot)
        return mixture.nll(image), mixture.cdf(image), mixture.innovation(image)


def export_graphs(ladder: Ladder, noise: NoiseModel) -> dict[str, bytes]:
    """File names and contents. The networks may be on any device, and are left as they are."""
    ladder, noise = (copy.deepcopy(network).cpu().eval() for network in (ladder, noise))  # type: ignore[assignment]
    with torch.no_grad():
        return _export_ladder(ladder) | {NOISE: _export_noise(noise)}


def _export_ladder(ladder: Ladder) -> dict[str, bytes]:
    encoder, decoder, stride = EncoderGraph(ladder), DecoderGraph(ladder), ladder.encoder.stride
    generator = torch.Generator().manual_seed(0)

    def planes(batch: int, rows: int, columns: int) -> Example:
        image = torch.randn(1, 1, rows * stride, columns * stride, generator=generator)
        inputs = image, torch.ones_like(image)
        encoded = ladder.encoder(*inputs)
        return inputs, (encoded.estimate, ladder.encoder.variance(encoded.features[0]), *encoder(*inputs)[2:])

    def draws(batch: int, rows: int, columns: int) -> Example:
        inputs, (estimate, _, *contexts) = planes(1, rows, columns)
        keys, later = (
            [
                torch.from_numpy(along)
                for along in latent_keys(0, 0, samples, sum(ladder.decoder.latents), whole(estimate.shape))
            ]
            for samples in (range(batch), range(1, batch + 1))
        )
        features = ladder.encoder(*inputs).features
        samples = ladder.decoder(ladder.decoder.contexts(features), decoder.draws(*keys))[0]
        deviations = F.pixel_unshuffle(samples - estimate, SQUARE)
        total, squares = (torch.rand(deviations.shape, generator=generator) for _ in range(2))
        expected = (*later, total + deviations, squares + deviations**2, deviations)
        return (*keys, total, squares, *contexts), expected

    # With every side a known multiple of one unknown, onnxruntime can tell which terms of a sum are alike.
    batch, rows, columns = Dim("batch"), Dim("rows"), Dim("columns")

    def sides(tensor: Tensor, *axes: int) -> dict[int, Any]:
        return {
            axis: tensor.shape[axis] // n * dim
            for axis, n, dim in zip(axes, _SIZE[1:], (rows, columns), strict=True)
        }

    image, _ = planes(*_SIZE)[0]
    _, _, *maps = draws(*_SIZE)[0]
    shapes = [{1: batch, 3: stride // FINEST_STRIDE * side} for side in (rows, columns)]
    shapes += [sides(one, 2, 3) | ({0: batch} if number < 2 else {}) for number, one in enumerate(maps)]
    return {
        ENCODER: _export(
            ENCODER,
            encoder,
            planes,
            [sides(image, 2, 3)] * 2,
            ["image", "mask"],
            [*ONE_PASS, *encoder.contexts],
        ),
        DECODER: _export(DECODER, decoder, draws, [tuple(shapes)], [*STATE, *encoder.contexts], DECODED),
    }


def _export_noise(noise: NoiseModel) -> bytes:
    graph, generator = _NoiseGraph(noise), torch.Generator().manual_seed(0)

    def darks(batch: int, rows: int, columns: int) -> Example:
        image = torch.randn(1, 1, 11 * rows, 13 * columns, generator=generator)
        inputs = image, torch.ones_like(image), torch.rand(image.shape, generator=generator)
        return inputs, graph(*inputs)

    shapes = [{2: Dim.DYNAMIC, 3: Dim.DYNAMIC}] * 3
    return _export(NOISE, graph, darks, shapes, ["image", "mask", "shot"], ["nll", "cdf", "innovation"])


def _export(
    name: str,
    module: nn.Module,
    example: Callable[[int, int, int], Example],
    shapes: Sequence[Any],
    inputs: list[str],
    outputs: list[str],
) -> bytes:
    for logger in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    # The exporter warns about its own internals, which no user can act on.
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            example(*_SIZE)[0],
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSET,
            dynamic_shapes=tuple(shapes),
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    # The exporter notes each node's source file and line, which would leak the trainer's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    content: bytes = program.model_proto.SerializeToString()

    graph = Graph(content, name, "cpu", 0)
    for size in ((1, 1, 1), (2, 4, 2)):
        values, results = example(*size)
        found = graph.run(
            {key: np.ascontiguousarray(value) for key, value in zip(inputs, values, strict=True)}, outputs
        )
        for output, expected in zip(outputs, results, strict=True):
            actual = graph.fetch(found[output])
            scale = max(1.0, float(expected.abs().max()))
            if (
                actual.shape != expected.shape
                or not np.abs(actual - expected.numpy()).max() <= _TOLERANCE * scale
            ):
                raise TrainingError(
                    f"{name}: onnxruntime does not reproduce torch's {output}; nothing was exported."
                )
    return content
