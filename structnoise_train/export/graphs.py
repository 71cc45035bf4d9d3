"""The networks as ONNX graphs, each kept only if onnxruntime reproduces torch on other shapes."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from structnoise_infer.engine.latents import FINEST_STRIDE, latent_keys
from structnoise_infer.engine.model import ONE_PASS
from structnoise_infer.engine.moments import SQUARE
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.engine.sampler import DECODED, STATE
from structnoise_infer.errors import TrainingError
from structnoise_infer.frozen.bundle import DECODER, ENCODER, NOISE
from structnoise_infer.tiling import whole
from structnoise_train.export.ladder_graphs import DecoderGraph, EncoderGraph, EstimateGraph
from structnoise_train.export.rewrites import TRANSLATIONS
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.noise import NoiseModel

OPSET = 18
_TOLERANCE = 2e-3
# The batch, and the rows and columns in strides, that the exporter traces.
_SIZE = (3, 5, 7)
_BATCH, _SIDES = Dim("batch"), (Dim("rows"), Dim("columns"))

type Example = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]
"""A graph's inputs, and what the trained networks give for them."""


class _NoiseGraph(nn.Module):
    def __init__(self, model: NoiseModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, mask: Tensor, shot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mixture = self.model(image, mask, shot)
        return mixture.nll(image), mixture.cdf(image), mixture.innovation(image)


@torch.no_grad()
def export_ladder(ladder: Ladder) -> dict[str, bytes]:
    """File names and contents. Here and below, a network may be on any device, and is left as it is."""
    ladder = frozen(ladder)
    encoder = EncoderGraph(ladder)

    def planes(batch: int, rows: int, columns: int) -> Example:
        inputs = _encoder_inputs(ladder, rows, columns, batch)
        encoded = ladder.encoder(*inputs)
        return inputs, (encoded.estimate, ladder.encoder.variance(encoded.features), *encoder(*inputs)[2:])

    def encoded(rows: int, columns: int) -> tuple[tuple[Tensor, ...], list[Tensor]]:
        inputs = _encoder_inputs(ladder, rows, columns)
        return encoder(*inputs)[2:], ladder.encoder(*inputs).features

    decoder = DecoderGraph(ladder.decoder, ladder.draws)
    return {
        ENCODER: export_encoder(encoder, planes, [*ONE_PASS, *encoder.contexts]),
        DECODER: export_decoder(decoder, ladder.decoder, encoded, encoder.contexts, ladder.encoder.stride),
    }


def export_decoder(
    graph: DecoderGraph,
    decoder: Decoder,
    encoded: Callable[[int, int], tuple[tuple[Tensor, ...], list[Tensor]]],
    names: list[str],
    stride: int,
) -> bytes:
    """`encoded` gives the contexts called `names`, and the features, for so many strides a side."""
    generator = torch.Generator().manual_seed(0)

    def draws(batch: int, rows: int, columns: int) -> Example:
        (contexts, features), box = encoded(rows, columns), whole((rows * stride, columns * stride))
        keys, later = (
            [torch.from_numpy(along) for along in latent_keys(0, 0, samples, sum(decoder.latents), box)]
            for samples in (range(batch), range(1, batch + 1))
        )
        samples = decoder(decoder.contexts(features), graph.draws(*keys))
        deviations = graph.deviations(F.pixel_unshuffle(samples, SQUARE), contexts)
        total, squares = (torch.rand(deviations.shape, generator=generator) for _ in range(2))
        expected = (*later, total + deviations, squares + deviations**2, deviations)
        return (*keys, total, squares, *contexts), expected

    _, _, *maps = draws(*_SIZE)[0]
    shapes = [{1: _BATCH, 3: stride // FINEST_STRIDE * side} for side in _SIDES]
    shapes += [_sides(one) | ({0: _BATCH} if number < 2 else {}) for number, one in enumerate(maps)]
    return export_graph(DECODER, graph, draws, [tuple(shapes)], [*STATE, *names], DECODED)


@torch.no_grad()
def export_estimate(ladder: Ladder) -> dict[str, bytes]:
    """The one-pass estimate alone."""
    ladder = frozen(ladder)

    def planes(batch: int, rows: int, columns: int) -> Example:
        inputs = _encoder_inputs(ladder, rows, columns, batch)
        return inputs, (ladder.encoder(*inputs).estimate,)

    return {ENCODER: export_encoder(EstimateGraph(ladder), planes, ["estimate"])}


@torch.no_grad()
def export_noise(noise: NoiseModel) -> dict[str, bytes]:
    graph, generator = _NoiseGraph(frozen(noise)), torch.Generator().manual_seed(0)

    def darks(batch: int, rows: int, columns: int) -> Example:
        image = torch.randn(1, 1, 11 * rows, 13 * columns, generator=generator)
        inputs = image, torch.ones_like(image), torch.rand(image.shape, generator=generator)
        return inputs, graph(*inputs)

    shapes = [{2: Dim.DYNAMIC, 3: Dim.DYNAMIC}] * 3
    outputs = ["nll", "cdf", "innovation"]
    return {NOISE: export_graph(NOISE, graph, darks, shapes, ["image", "mask", "shot"], outputs)}


def frozen[Network: nn.Module](network: Network) -> Network:
    return copy.deepcopy(network).cpu().eval()


def _encoder_inputs(ladder: Ladder, rows: int, columns: int, batch: int = 1) -> tuple[Tensor, ...]:
    generator, stride = torch.Generator().manual_seed(0), ladder.encoder.stride
    image = torch.randn(
        min(batch, ladder.encoder.largest_batch), 1, rows * stride, columns * stride, generator=generator
    )
    return image, torch.ones_like(image), *ladder.further_inputs(image)


def _sides(tensor: Tensor) -> dict[int, Any]:
    """With each side a multiple of one unknown, onnxruntime can tell which terms of a sum are alike."""
    sides = zip((2, 3), _SIZE[1:], _SIDES, strict=True)
    return {axis: tensor.shape[axis] // count * dim for axis, count, dim in sides if tensor.shape[axis] > 1}


def export_encoder(
    graph: nn.Module,
    example: Callable[[int, int, int], Example],
    outputs: list[str],
    guide: Sequence[str] = (),
) -> bytes:
    """The inputs end with those of a `guide`, whose shapes are fixed."""
    inputs = example(*_SIZE)[0]
    planes = inputs[: len(inputs) - len(guide)]
    batch = {0: _BATCH} if len(inputs[0]) > 1 else {}
    shapes = (*(_sides(one) | batch for one in planes), *({} for _ in guide))
    names = [*["image", "mask", "bands", "figures"][: len(planes)], *guide]
    return export_graph(ENCODER, graph, example, [shapes], names, outputs)


def export_graph(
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
