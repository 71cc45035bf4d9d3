"""Denoise one standardised window: encode once, decode K times."""

from collections.abc import Iterator, Mapping

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.latents import latent_keys
from structnoise_infer.model import Model
from structnoise_infer.moments import Estimate, Sums, combine
from structnoise_infer.runtime import Resident
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Box, Tile, extent, round_up, tiles, whole, within

ONE_PASS = ["estimate", "variance"]
# A CPU is fastest on pieces that fit its cache; a GPU on as much at once as it can hold.
_CPU_PIECE, _CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 512, 2**17, 2**23


def denoise_window(model: Model, window: Float32, tile: Tile, plane: int, settings: Settings) -> Estimate:
    """The standardised result for `tile.core`, from the values in `tile.window` of plane number `plane`."""
    encoded = model.encode(window, ONE_PASS if settings.fast else model.encoder.outputs)
    one_pass = Estimate(*(model.encoder.fetch(encoded[name])[0, 0][tile.inner] for name in ONE_PASS))
    if settings.fast:
        return one_pass
    del encoded["variance"]
    return combine(one_pass, ladder_sums(model, encoded, tile, plane, settings), model.manifest.blend)


def ladder_sums(
    model: Model, encoded: Mapping[str, Resident], tile: Tile, plane: int, settings: Settings
) -> Sums:
    """The sums over K samples for `tile.core`, from the encoder's estimate and contexts."""
    sums = np.empty((2 + settings.save_samples, *extent(tile.core)), np.float32)
    for piece, inputs in _pieces(model, encoded, tile):
        top, left = (a.start + b.start for a, b in zip(tile.window, piece.window, strict=True))
        height, width = extent(piece.window)
        box = slice(top, top + height), slice(left, left + width)
        sums[:, *within(piece.core, tile.inner)] = _decode(model, inputs, box, plane, settings)[
            :, *piece.inner
        ]
    return Sums(settings.samples, sums[0], sums[1], sums[2:] if settings.save_samples else None)


def _pieces(
    model: Model, encoded: Mapping[str, Resident], tile: Tile
) -> Iterator[tuple[Tile, Mapping[str, Array | Resident]]]:
    """Parts of the padded window, each with the decoder's inputs for it."""
    geometry = model.manifest.geometry
    padded = tuple(round_up(length, geometry.stride) for length in extent(tile.window))
    if model.device != "cpu":
        yield Tile(tile.inner, whole(padded)), encoded
        return
    arrays = {name: model.encoder.fetch(value) for name, value in encoded.items()}
    for piece in tiles(tile.inner, padded, _CPU_PIECE, geometry.decoder_halo, geometry.stride):
        yield piece, {name: _crop(array, piece.window, padded[0]) for name, array in arrays.items()}


def _crop(array: Array, box: Box, full_height: int) -> Array:
    step = full_height // array.shape[-2]
    rows, columns = (slice(span.start // step, span.stop // step) for span in box)
    return np.ascontiguousarray(array[..., rows, columns])


def _decode(
    model: Model, inputs: Mapping[str, Array | Resident], box: Box, plane: int, settings: Settings
) -> Float32:
    """The total, the squares and the kept deviations, stacked. The running sums stay on the device."""
    height, width = extent(box)
    budget = _CPU_BATCH_PIXELS if model.device == "cpu" else _GPU_BATCH_PIXELS
    batch = max(1, min(budget // (height * width), 256))
    sums: Array | Resident = np.zeros((1, 2, height, width), np.float32)
    kept = []
    for first in range(0, settings.samples, batch):
        draws = range(first, min(first + batch, settings.samples))
        rows, columns = latent_keys(settings.seed, plane, draws, model.manifest.geometry.latents, box)
        keep = settings.save_samples - first
        found = model.decoder.run(
            {**inputs, "row_keys": rows, "column_keys": columns, "sums": sums},
            ["new_sums", "deviations"] if keep > 0 else ["new_sums"],
        )
        sums = found["new_sums"]
        if keep > 0:
            kept.append(model.decoder.fetch(found["deviations"])[:keep, 0])
    return np.concatenate([model.decoder.fetch(sums)[0], *kept])
