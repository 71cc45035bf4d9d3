"""Denoise one standardised window: encode once, decode K times."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.cores import Poll, carry_on
from structnoise_infer.engine.latents import latent_keys
from structnoise_infer.engine.model import ONE_PASS, STRUCTURED, Model
from structnoise_infer.engine.moments import GROUP, SQUARE, Estimate, Sums, calibrated_samples, combine
from structnoise_infer.engine.runtime import DeviceMemoryError, Resident
from structnoise_infer.engine.sampler import Sampler, first_inputs
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Box, Tile, even_tiles, extent, round_up, whole, within

# A CPU is fastest on pieces that fit its cache; a GPU on enough at once to keep it busy.
_CPU_PIECE, _CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 512, 2**14, 2**21
# A core that takes less than this many pixels times samples spends longer on starting than it saves.
_LEAST_SHARE, _LEAST_SAMPLES, _TASKS = 2**18, 6, 16
_GPU_SHAPES = 4
# A sampler serves one window at a time, and none may free its memory while another is recording.
_GPU_TURN = threading.Lock()


@dataclass(frozen=True)
class Draws:
    """The draws with these `numbers`, of the plane with the number `plane`. The first `keep` are kept."""

    seed: int
    plane: int
    numbers: range
    keep: int = 0


def denoise_window(
    model: Model,
    window: Float32,
    tile: Tile,
    plane: int,
    settings: Settings,
    *,
    salt: int = 0,
    first: int = 0,
    alone: bool = False,
    poll: Poll = carry_on,
) -> Estimate:
    """The standardised result for `tile.core`, from the values in `tile.window` of plane number `plane`.

    Saved samples are numbered from `first`, and differ with the `salt`.
    `alone` says that there are too few other windows to keep the cores busy.
    """
    blend = model.manifest.blend
    if model.turned:
        window, tile = window.T, Tile(tile.core[::-1], tile.window[::-1])
    if settings.fast or blend is None:
        found = _one_pass(model, model.encode(window, model.encoder.outputs[:2], alone=alone), tile)
        return found.transposed() if model.turned else found

    decode, saved = decoder_of(model, window, tile, alone=alone, poll=poll), settings.save_samples
    salted = int(np.random.SeedSequence([settings.seed, salt]).generate_state(1, np.uint64)[0])
    draws = Draws(settings.seed, plane, range(settings.draws))
    if blend.plain:
        draws = Draws(salted, plane, range(first, first + settings.draws), saved)
    one_pass, sums = decode(draws)
    with model.cores.held():
        found = combine(one_pass, sums, blend)
    if saved and not blend.plain:
        samples = np.empty((saved, *found.mean.shape), np.float32)
        for start in range(first // GROUP * GROUP, first + saved, GROUP):
            numbers = range(start, min(start + GROUP, first + saved))
            at = start + start // GROUP
            group = decode(Draws(salted, plane, range(at, at + GROUP + 1), GROUP + 1))[1].kept
            assert group is not None
            generators = (np.random.default_rng([salted, plane, number]) for number in numbers)
            with model.cores.held():
                drawn = calibrated_samples(one_pass, group, blend, generators, tile.core)
                for number, sample in zip(numbers, drawn, strict=True):
                    if number >= first:
                        samples[number - first] = sample
        found = replace(found, samples=samples)
    return found.transposed() if model.turned else found


def decoder_of(
    model: Model, window: Float32, tile: Tile, *, alone: bool = False, poll: Poll = carry_on
) -> Callable[[Draws], tuple[Estimate, Sums]]:
    """A function that gives the one-pass estimate and the sums over some draws, for `tile.core`."""
    encoded = model.encode(window, model.encoder.outputs, alone=alone) if model.device == "cpu" else None

    def decode(draws: Draws) -> tuple[Estimate, Sums]:
        if encoded:
            one_pass, sums = _one_pass(model, encoded, tile), _on_cores(model, encoded, tile, draws, poll)
        else:
            with _GPU_TURN:
                try:
                    one_pass, squares = _on_gpu(model, window, tile, draws, poll)
                except DeviceMemoryError:
                    model.samplers.clear()
                    raise
            sums = _as_planes(squares)[:, *tile.inner]
        return one_pass, Sums(len(draws.numbers), sums[0], sums[1], sums[2:] if draws.keep else None)

    return decode


def _on_gpu(model: Model, window: Float32, tile: Tile, draws: Draws, poll: Poll) -> tuple[Estimate, Float32]:
    """The encoder writes into the buffers of the sampler that last met this shape."""
    padded = _padded(model, tile)
    batch = _batch(len(draws.numbers), _GPU_BATCH_PIXELS // prod(padded))
    sampler = model.samplers.pop((batch, *padded), None)
    if len(model.samplers) >= _GPU_SHAPES:
        del model.samplers[next(iter(model.samplers))]
    encoded = model.encode(window, model.encoder.outputs, into=sampler.contexts if sampler else None)
    steps = len(draws.numbers) // batch
    keys = _keys(model, tile, whole(padded), draws, draws.numbers[::steps])
    if sampler is None:
        contexts = _contexts(encoded)
        sampler = Sampler(model.fixed_decoder(first_inputs(contexts, keys)), contexts)
    model.samplers[batch, *padded] = sampler
    sums = sampler.sums(keys, steps, draws.keep, poll)
    return _one_pass(model, encoded, tile), sums


def _on_cores(model: Model, encoded: Mapping[str, Resident], tile: Tile, draws: Draws, poll: Poll) -> Float32:
    """Each core takes a piece of the window and a share of the samples at a time."""
    padded, count = _padded(model, tile), len(draws.numbers)
    contexts = {name: model.encoder.fetch(value) for name, value in _contexts(encoded).items()}
    halo, stride = model.manifest.geometry.decoder_halo, model.manifest.geometry.stride
    pieces = list(even_tiles(tile.inner, padded, _CPU_PIECE, halo, stride))
    # The number of cores must not decide this, or the sums would round differently from machine to machine.
    worthwhile = count * prod(extent(pieces[0].window)) // _LEAST_SHARE
    shares = max(1, min(-(-_TASKS // len(pieces)), count // _LEAST_SAMPLES, worthwhile))
    bounds = [count * share // shares for share in range(shares + 1)]
    decoder, sums = model.decoder, np.zeros((2 + draws.keep, *extent(tile.core)), np.float32)

    def decode(task: tuple[Tile, range], poll: Poll) -> Float32:
        piece, share = task
        steps = len(share) // _batch(len(share), _CPU_BATCH_PIXELS // prod(extent(piece.window)))
        keys = _keys(model, tile, piece.window, draws, draws.numbers[share.start : share.stop : steps])
        parts = {name: _crop(array, piece.window, padded[0]) for name, array in contexts.items()}
        keep = len(range(share.start, min(share.stop, draws.keep)))
        return _as_planes(Sampler(decoder, parts).sums(keys, steps, keep, poll))[:, *piece.inner]

    def add(task: tuple[Tile, range], found: Float32) -> None:
        piece, share = task
        target = sums[:, *within(piece.core, tile.inner)]
        target[:2] += found[:2]
        target[2 + share.start : 2 + share.stop] = found[2:]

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


def _keys(model: Model, tile: Tile, box: Box, draws: Draws, firsts: range) -> tuple[Array, Array]:
    """The keys for `box` of the tile's window."""
    rows, columns = (
        slice(a.start + b.start, a.start + b.stop) for a, b in zip(tile.window, box, strict=True)
    )
    return latent_keys(draws.seed, draws.plane, firsts, model.manifest.geometry.latents, (rows, columns))


def _crop(array: Array, box: Box, full_height: int) -> Array:
    step = full_height // array.shape[-2]
    rows, columns = (slice(span.start // step, span.stop // step) for span in box)
    return np.ascontiguousarray(array[..., rows, columns])


def _as_planes(squares: Float32) -> Float32:
    count, _, rows, columns = squares.shape
    spread = squares.reshape(count, SQUARE, SQUARE, rows, columns).transpose(0, 3, 1, 4, 2)
    return spread.reshape(count, rows * SQUARE, columns * SQUARE)
