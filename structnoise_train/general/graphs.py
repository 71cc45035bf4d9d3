"""The general model as ONNX graphs."""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import Tensor, nn

from structnoise_infer.arrays import Array
from structnoise_infer.engine.model import GUIDE, ONE_PASS, STRUCTURED
from structnoise_infer.engine.moments import SQUARE
from structnoise_infer.frozen.bundle import DECODER, ENCODER, READER
from structnoise_infer.stats.periodograms import FEATURES, GRID
from structnoise_train.export.graphs import Example, export_decoder, export_encoder, export_graph, frozen
from structnoise_train.export.ladder_graphs import DecoderGraph
from structnoise_train.export.rewrites import tuned
from structnoise_train.general.guard import lone_lines
from structnoise_train.general.network import STRIDE, General
from structnoise_train.general.reader import Reading
from structnoise_train.general.steered import DIGEST
from structnoise_train.general.variance import least_variance
from structnoise_train.general.views import Blurs

_OWN_GRAIN = 0.25


class BlockFilters:
    """What `FourierFilters` computes, by matrix products on overlapping blocks, which every device has.

    The basis is the cosines and sines of 2 × GRID pixels at half-integer frequencies. A point-symmetric
    kernel only scales each product of two of them, and mixes in the one with cosines and sines swapped.
    """

    def __init__(self, kernels: Tensor, like: Tensor) -> None:
        frequencies = np.pi * (np.arange(GRID)[:, None] + 0.5) / GRID
        phases, lags = frequencies * np.arange(2 * GRID), frequencies * (np.arange(GRID) - GRID // 2)
        basis = np.concatenate([np.cos(phases), np.sin(phases)]) / GRID**0.5
        self.basis, self.inverse, cos, sin = (
            torch.tensor(one, dtype=torch.float32)
            for one in (basis, basis[:, GRID // 2 : -GRID // 2].T, np.cos(lags), np.sin(lags))
        )
        even, odd = cos @ kernels[0] @ cos.T, sin @ kernels[0] @ sin.T
        self.even = even.repeat(1, 2, 2)[:, :, None]
        self.odd = torch.cat([torch.cat([odd, -odd], 2), torch.cat([-odd, odd], 2)], 1)[:, :, None]

    def __call__(self, planes: Tensor, chosen: slice) -> Tensor:
        (count, _, height, width), half = planes.shape, GRID // 2
        down, across = ((length + GRID - 1) // GRID for length in (height, width))
        padded = F.pad(planes, (half, GRID * across + half - width, half, GRID * down + half - height))
        rows, strips = padded.reshape(count, down + 1, GRID, -1), count * down
        columns = self.basis @ torch.cat([rows[:, :-1], rows[:, 1:]], 2)
        columns = columns.reshape(strips, 2 * GRID, across + 1, GRID)
        spectra = torch.cat([columns[:, :, :-1], columns[:, :, 1:]], 3) @ self.basis.T
        swapped = spectra.roll((GRID, GRID), (1, 3))
        found = []
        for index in range(len(self.even))[chosen]:
            filtered = (spectra * self.even[index] + swapped * self.odd[index]) @ self.inverse.T
            whole = (self.inverse @ filtered.reshape(strips, 2 * GRID, -1)).reshape(count, 1, down * GRID, -1)
            found.append(F.pad(whole, (0, width - GRID * across, 0, height - GRID * down)))
        return torch.cat(found, 1)


class EncoderGraph(nn.Module):
    """Gives the estimate, its variance, the structured noise and the decoder's inputs."""

    def __init__(self, network: General) -> None:
        super().__init__()
        self.encoder, self.decoder = network.encoder, network.decoder
        self.contexts = ["spread", *(f"context_{index}" for index in self.decoder.informed)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.run(*inputs)[0]

    def run(self, *inputs: Tensor) -> tuple[tuple[Tensor, ...], list[Tensor]]:
        """The outputs, and the features that the contexts come from."""
        image, mask, kernels, digest, brightness_gain, grain_share, variance_gain = inputs
        noise = self.encoder(image, mask, kernels, digest[:, :DIGEST], brightness_gain)[1]
        removed = noise.structured + grain_share * noise.grain
        lines, doubt = lone_lines(removed, mask, digest[:, DIGEST:, None, None])
        # Grain that is kept is an error of known size. Its local mean makes a map that reads well.
        power, blur = noise.grain.square(), Blurs(mask, (1, 2))
        local = blur(power, 2)
        kept = _OWN_GRAIN * power + (1 - _OWN_GRAIN) * local
        least = least_variance(image - noise.structured - noise.grain, local, blur)
        variance = variance_gain * noise.log_variance.exp().maximum(least) + doubt + (1 - grain_share) * kept
        contexts = F.pixel_unshuffle(variance.sqrt(), SQUARE), *self.decoder.contexts(noise.features).values()
        return (image - removed + lines, variance, noise.structured - lines, *contexts), noise.features


class _ReaderGraph(nn.Module):
    """Its digest ends with whether the user named the stripes' direction."""

    def __init__(self, network: General) -> None:
        super().__init__()
        self.reader = network.reader

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        reading, told = self.reader(features), features[:, FEATURES : FEATURES + 1, 0, 0]
        return tuple(reading._replace(digest=torch.cat([reading.digest, told], 1)))


@torch.no_grad()
def export_general(network: General, features: Tensor) -> tuple[dict[str, bytes], dict[str, Tensor]]:
    """File names and contents, and the guide for a file with these `features`."""
    network = frozen(network)
    reader = _ReaderGraph(network)
    reading = Reading(*reader(features))
    scalars = (torch.full((1, 1, 1, 1), value) for value in (0.5, 0.75, 1.25))
    guide = dict(zip(GUIDE, (reading.kernels, reading.digest, *scalars), strict=True))
    plain, fast = EncoderGraph(network), EncoderGraph(tuned(network))
    fast.encoder.filters = BlockFilters

    def encoded(
        batch: int, rows: int, columns: int
    ) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...], list[Tensor]]:
        generator = torch.Generator().manual_seed(0)
        image = torch.randn(batch, 1, rows * STRIDE, columns * STRIDE, generator=generator)
        mask = (torch.rand(image.shape, generator=generator) > 0.02).float()
        inputs = image * mask, mask, *guide.values()
        return inputs, *plain.run(*inputs)

    def planes(batch: int, rows: int, columns: int) -> Example:
        return encoded(batch, rows, columns)[:2]

    def decoder_inputs(rows: int, columns: int) -> tuple[tuple[Tensor, ...], list[Tensor]]:
        _, outputs, maps = encoded(1, rows, columns)
        return outputs[3:], maps

    graphs = {
        ENCODER: export_encoder(fast, planes, [*ONE_PASS, STRUCTURED, *fast.contexts], GUIDE),
        DECODER: export_decoder(
            DecoderGraph(network.decoder, "scaled"), network.decoder, decoder_inputs, fast.contexts, STRIDE
        ),
        READER: export_graph(
            READER,
            reader,
            lambda *_: ((features,), reader(features)),
            [{}],
            ["features"],
            list(Reading._fields),
        ),
    }
    return {name: with_half_weights(content) for name, content in graphs.items()}, guide


def weights_in(files: Mapping[str, bytes]) -> dict[str, Array]:
    """The constants of a model's graphs."""
    return {
        stored.name.removesuffix(".half"): numpy_helper.to_array(stored)
        for name in (ENCODER, DECODER, READER)
        for stored in onnx.load_from_string(files[name]).graph.initializer
    }


def with_half_weights(content: bytes) -> bytes:
    """Store weights that float16 holds exactly in that type. onnxruntime widens them as it loads."""
    model = onnx.load_from_string(content)
    for stored in model.graph.initializer:
        values, name = numpy_helper.to_array(stored), stored.name
        with np.errstate(over="ignore"):
            exact = values.dtype == np.float32 and values.size > 256 and (values == values.astype("e")).all()
        if exact:
            stored.CopyFrom(numpy_helper.from_array(values.astype("e"), f"{name}.half"))
            model.graph.node.insert(
                0, helper.make_node("Cast", [stored.name], [name], to=onnx.TensorProto.FLOAT)
            )
    return bytes(model.SerializeToString())
