"""Denoise one standardised window: encode once, decode K times."""

import threading
from collections.abc import Mapping
from itertools import pairwise, product
from math import prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.cores import Poll, carry_on
from structnoise_infer.decoding import Sampler, first_inputs
from structnoise_infer.latents import latent_keys
from structnoise_infer.model import ONE_PASS, STRUCTURED, Model
from structnoise_infer.moments import SQUARE, Estimate, Sums, combine
from structnoise_infer.runtime import DeviceMemoryError, Resident
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Box, Tile, even_tiles, extent, round_up, whole, within

# A CPU is fastest on pieces that fit its cache; a GPU on enough at once to keep it busy.
_CPU_PIECE, _CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 512, 2**14, 2**21
# A core that takes less than this many pixels times samples spends longer on starting than it saves.
_LEAST_SHARE, _LEAST_SAMPLES, _TASKS = 2**18, 6, 16
_GPU_SHAPES = 4
# A sampler serves one window at a time, and none may free its memory while another is recording.
_GPU_TURN = threading.Lock()


def denoise_window(
    model: Model,
    window: Float32,
    tile: Tile,
    plane: int,
    settings: Settings,
    *,
    alone: bool = False,
    poll: Poll = carry_on,
) -> Estimate:
    """The standardised result for `tile.core`, from the values in `tile.window` of plane number `plane`.

    `alone` says that there are too few other windows to keep the cores busy.
    """
    blend = model.manifest.blend
    if model.turned:
        window, tile = window.T, Tile(tile.core[::-1], tile.window[::-1])
    if settings.fast or blend is None:
        found = _one_pass(model, model.encode(window, model.encoder.outputs[:2], alone=alone), tile)
    else:
        one_pass, sums = sample_window(model, window, tile, plane, settings, alone=alone, poll=poll)
        with model.cores.held():
            found = combine(one_pass, sums, blend)
    return found.transposed() if model.turned else found


def sample_window(
    model: Model,
    window: Float32,
    tile: Tile,
    plane: int,
    settings: Settings,
    *,
    alone: bool = False,
    poll: Poll = carry_on,
) -> tuple[Estimate, Sums]:
    """The one-pass estimate and the sums over K samples, for `tile.core`."""
    if model.device == "cpu":
        encoded = model.encode(window, model.encoder.outputs, alone=alone)
        one_pass, sums = (
            _one_pass(model, encoded, tile),
            _on_cores(model, encoded, tile, plane, settings, poll),
        )
    else:
        with _GPU_TURN:
            try:
                one_pass, squares = _on_gpu(model, window, tile, plane, settings, poll)
            except DeviceMemoryError:
                model.samplers.clear()
                raise
        sums = _as_planes(squares)[:, *tile.inner]
    return one_pass, Sums(settings.draws, sums[0], sums[1], sums[2:] if settings.save_samples else None)


def _on_gpu(
    model: Model, window: Float32, tile: Tile, plane: int, settings: Settings, poll: Poll
) -> tuple[Estimate, Float32]:
    """The encoder writes into the buffers of the sampler that last met this shape."""
    padded = _padded(model, tile)
    batch = _batch(settings.draws, _GPU_BATCH_PIXELS // prod(padded))
    sampler = model.samplers.pop((batch, *padded), None)
    if len(model.samplers) >= _GPU_SHAPES:
        del model.samplers[next(iter(model.samplers))]
    encoded = model.encode(window, model.encoder.outputs, into=sampler.contexts if sampler else None)
    steps = settings.draws // batch
    keys = _keys(model, tile, whole(padded), plane, settings.seed, range(0, settings.draws, steps))
    if sampler is None:
        contexts = _contexts(encoded)
        sampler = Sampler(model.fixed_decoder(first_inputs(contexts, keys)), contexts)
    model.samplers[batch, *padded] = sampler
    sums = sampler.sums(keys, steps, settings.save_samples, poll)
    return _one_pass(model, encoded, tile), sums


def _on_cores(
    model: Model, encoded: Mapping[str, Resident], tile: Tile, plane: int, settings: Settings, poll: Poll
) -> Float32:
    """Each core takes a piece of the window and a share of the samples at a time."""
    padded, count = _padded(model, tile), settings.draws
    contexts = {name: model.encoder.fetch(value) for name, value in _contexts(encoded).items()}
    halo, stride = model.manifest.geometry.decoder_halo, model.manifest.geometry.stride
    pieces = list(even_tiles(tile.inner, padded, _CPU_PIECE, halo, stride))
    # The number of cores must not decide this, or the sums would round differently from machine to machine.
    worthwhile = count * prod(extent(pieces[0].window)) // _LEAST_SHARE
    shares = max(1, min(-(-_TASKS // len(pieces)), count // _LEAST_SAMPLES, worthwhile))
    bounds = [count * share // shares for share in range(shares + 1)]
    decoder, sums = model.decoder, np.zeros((2 + settings.save_samples, *extent(tile.core)), np.float32)

    def decode(task: tuple[Tile, range], poll: Poll) -> Float32:
        piece, draws = task
        steps = len(draws) // _batch(len(draws), _CPU_BATCH_PIXELS // prod(extent(piece.window)))
        keys = _keys(model, tile, piece.window, plane, settings.seed, draws[::steps])
        parts = {name: _crop(array, piece.window, padded[0]) for name, array in contexts.items()}
        keep = len(range(draws.start, min(draws.stop, settings.save_samples)))
        return _as_planes(Sampler(decoder, parts).sums(keys, steps, keep, poll))[:, *piece.inner]

    def add(task: tuple[Tile, range], found: Float32) -> None:
        piece, draws = task
        target = sums[:, *within(piece.core, tile.inner)]
        target[:2] += found[:2]
        target[2 + draws.start : 2 + draws.stop] = found[2:]

    model.cores.run(decode, list(product(pieces, (range(*ends) for ends in pairwise(bounds)))), add, poll)
    return sums


def _one_pass(model: Model, encoded: Mapping[str, Resident], tile: Tile) -> Estimate:
    return Estimate(
        *(model.encoder.fetch(encoded[name])[0, 0][tile.inner] for name in ONE_PASS if name in encoded)
    )


def _contexts(encoded: Mapping[str, Resident]) -> dict[str, Resident]:
    return {name: value for name, value in encoded.items() if name not in (*ONE_PASS, STRUCTURED)}


def _padded(model: Model, tile: Tile) -> tuple[int, ...]:
    return tuple(round_up(length, model.manifest.geometry.stride) for length in extent(tile.window))


def _batch(samples: int, most: int) -> int:
    """A batch that divides the samples, so that every step has the same shape."""
    return next(size for size in range(max(1, min(most, samples)), 0, -1) if samples % size == 0)


def _keys(model: Model, tile: Tile, box: Box, plane: int, seed: int, firsts: range) -> tuple[Array, Array]:
    """The keys for `box` of the tile's window."""
    rows, columns = (
        slice(a.start + b.start, a.start + b.stop) for a, b in zip(tile.window, box, strict=True)
    )
    return latent_keys(seed, plane, firsts, model.manifest.geometry.latents, (rows, columns))


def _crop(array: Array, box: Box, full_height: int) -> Array:
    step = full_height // array.shape[-2]
    rows, columns = (slice(span.start // step, span.stop // step) for span in box)
    return np.ascontiguousarray(array[..., rows, columns])


def _as_planes(squares: Float32) -> Float32:
    count, _, rows, columns = squares.shape
    spread = squares.reshape(count, SQUARE, SQUARE, rows, columns).transpose(0, 3, 1, 4, 2)
    return spread.reshape(count, rows * SQUARE, columns * SQUARE)
