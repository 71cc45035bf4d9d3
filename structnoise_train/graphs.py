"""The three networks as ONNX graphs, each kept only if onnxruntime reproduces torch on other shapes."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from structnoise_infer.bundle import DECODER, ENCODER, NOISE
from structnoise_infer.errors import TrainingError
from structnoise_infer.latents import TABLE_BITS
from structnoise_infer.runtime import Graph
from structnoise_train.decoder import Context, Decoder
from structnoise_train.ladder import Ladder
from structnoise_train.noise import NoiseModel

OPSET = 18
_TOLERANCE = 2e-3


class _EncoderGraph(nn.Module):
    def __init__(self, ladder: Ladder) -> None:
        super().__init__()
        self.encoder, self.decoder = ladder.encoder, ladder.decoder

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        encoded = self.encoder(image, mask)
        contexts = self.decoder.contexts(encoded.features).values()
        variance = self.encoder.variance(encoded.features[0])
        return encoded.estimate, variance, *(part for one in contexts for part in (one.hidden, one.offset))


class _DecoderGraph(nn.Module):
    """Draws the latents from their keys, and adds a batch of samples to the running sums."""

    table: Tensor

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder
        size = 2**TABLE_BITS
        # Evenly spaced quantiles have exactly zero mean. Two copies spare the graph a modulo.
        quantiles = torch.special.ndtri((torch.arange(size, dtype=torch.float64) + 0.5) / size).float()
        self.register_buffer("table", quantiles[np.random.default_rng(0).permutation(size)].repeat(2))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns, sums, estimate, *parts = inputs
        latents, normals = self.decoder.latents, []
        for level, (count, end) in enumerate(zip(latents, accumulate(latents), strict=True)):
            keys = (slice(None), slice(end - count, end), slice(None, None, 2**level))
            entries = rows[keys].unsqueeze(3) + columns[keys].unsqueeze(2)
            normals.append(self.table.index_select(0, entries.flatten()).view_as(entries))
        contexts = {
            level: Context(*parts[2 * number : 2 * number + 2])
            for number, level in enumerate(self.decoder.informed)
        }
        deviations = self.decoder(contexts, normals)[0] - estimate
        moments = [power.sum(0, keepdim=True) for power in (deviations, deviations * deviations)]
        return sums + torch.cat(moments, 1), deviations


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
    encoder, stride = _EncoderGraph(ladder), ladder.encoder.stride
    contexts = [f"{part}_{level}" for level in ladder.decoder.informed for part in ("hidden", "offset")]
    generator = torch.Generator().manual_seed(0)

    def planes(batch: int, rows: int, columns: int) -> tuple[Tensor, ...]:
        image = torch.randn(1, 1, rows * stride, columns * stride, generator=generator)
        return image, torch.ones_like(image)

    def darks(batch: int, rows: int, columns: int) -> tuple[Tensor, ...]:
        image = torch.randn(1, 1, 11 * rows, 13 * columns, generator=generator)
        return image, torch.ones_like(image), torch.rand(image.shape, generator=generator)

    def draws(batch: int, rows: int, columns: int) -> tuple[Tensor, ...]:
        estimate, _, *parts = encoder(*planes(1, rows, columns))
        keys = (
            torch.randint(2**TABLE_BITS, (batch, sum(ladder.decoder.latents), side // 2), generator=generator)
            for side in estimate.shape[-2:]
        )
        return *(key.int() for key in keys), estimate.repeat(1, 2, 1, 1), estimate, *parts

    plane = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    key = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    with torch.no_grad():
        return {
            ENCODER: _export(
                ENCODER, encoder, planes, [plane] * 2, ["image", "mask"], ["estimate", "variance", *contexts]
            ),
            DECODER: _export(
                DECODER,
                _DecoderGraph(ladder.decoder),
                draws,
                [(key, key, *[plane] * (2 + len(contexts)))],
                ["row_keys", "column_keys", "sums", "estimate", *contexts],
                ["new_sums", "deviations"],
            ),
            NOISE: _export(
                NOISE,
                _NoiseGraph(noise),
                darks,
                [plane] * 3,
                ["image", "mask", "shot"],
                ["nll", "cdf", "innovation"],
            ),
        }


def _export(
    name: str,
    module: nn.Module,
    example: Callable[[int, int, int], tuple[Tensor, ...]],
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
            example(3, 5, 7),
            input_names=inputs,
            output_names=outputs,
            opset_version=OPSET,
            dynamic_shapes=tuple(shapes),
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
        values = example(*size)
        found = graph.run(
            {key: np.ascontiguousarray(value) for key, value in zip(inputs, values, strict=True)}, outputs
        )
        for output, expected in zip(outputs, module(*values), strict=True):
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
