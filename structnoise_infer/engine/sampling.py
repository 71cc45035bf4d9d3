"""Standardised windows: encode each once, and decode it as often as needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np

from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.latents import latent_keys
from structnoise_infer.engine.model import ONE_PASS, STRUCTURED, Model
from structnoise_infer.engine.moments import GROUP, SQUARE, Estimate, Sums, calibrated_samples, combine
from structnoise_infer.engine.resources import SERIAL, Resources
from structnoise_infer.engine.runtime import DeviceMemoryError, Resident
from structnoise_infer.engine.sampler import Sampler, first_inputs
from structnoise_infer.settings import Settings
from structnoise_infer.tiling import Box, Tile, extent, fitted_tiles, round_up, whole, within

# A CPU is fastest on pieces that fit its cache; a GPU on enough at once to keep it busy.
_CPU_PIECE, _CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 512, 2**14, 2**21
# A core that takes less than this many pixels times samples spends longer on starting than it saves.
_LEAST_SHARE, _LEAST_SAMPLES, _TASKS = 2**18, 6, 16
_GPU_SHAPES = 4
GROUP_SIDE = 1024
"""On a CPU, a group of samples covers at most this many pixels a side."""


@dataclass(frozen=True)
class Draws:
    """The draws with these `numbers`, of the plane with the number `plane`. With `keep`, each is returned."""

    seed: int
    plane: int
    numbers: range
    keep: bool = False


@dataclass(frozen=True)
class Samples:
    """`values` is (samples, rows, columns): those with these `numbers`, for `box` of a plane."""

    numbers: range
    box: Box
    values: Float32


def denoise_standardised(model: Model, image: Float32, settings: Settings, cache: bool = False) -> Estimate:
    """The mean and variance of one small plane, which is given and returned as the networks see it."""
    tile = Tile(whole(image.shape), whole(image.shape))
    (encoded,) = encode(model, [image], [tile], sampled=not settings.fast, cache=cache)
    return encoded.moments(settings, 0)


def encode(
    model: Model,
    windows: Sequence[Float32],
    tiles: Sequence[Tile],
    *,
    sampled: bool,
    resources: Resources = SERIAL,
    cache: bool = False,
) -> Iterator[Encoded]:
    """Windows of one shape, in batches as large as the model takes. Only `sampled` ones can be decoded."""
    if model.turned:
        windows, tiles = [one.T for one in windows], [Tile(one.core[::-1], one.window[::-1]) for one in tiles]
    sampled &= model.manifest.blend is not None
    if sampled and model.device != "cpu":
        yield from (_OnGpu(model, tile, resources, one) for one, tile in zip(windows, tiles, strict=True))
        return
    names = [name for name in model.encoder.outputs if name in ONE_PASS or (sampled and name != STRUCTURED)]
    most = _CPU_BATCH_PIXELS if model.device == "cpu" else _GPU_BATCH_PIXELS
    size = max(1, min(model.manifest.inputs.batch, most // windows[0].size))
    for start in range(0, len(windows), size):
        resources.check()
        found = model.encode(windows[start : start + size], names, resources.threads, cache=cache)
        arrays = {name: model.encoder.fetch(value) for name, value in found.items()}
        for n, tile in enumerate(tiles[start : start + size]):
            yield Encoded(model, tile, resources, {name: array[n : n + 1] for name, array in arrays.items()})


class Encoded:
    """One window after the encoder. It holds everything as the networks see it, and gives results upright."""

    def __init__(self, model: Model, tile: Tile, resources: Resources, outputs: Mapping[str, Array]) -> None:
        self._model, self._tile, self._resources, self._outputs = model, tile, resources, outputs
        self._padded = tuple(round_up(side, model.manifest.geometry.stride) for side in extent(tile.window))

    def moments(self, settings: Settings, plane: int, salt: int = 0) -> Estimate:
        """The mean and variance of the tile's core, in the plane with the number `plane`."""
        blend, core = self._model.manifest.blend, self._tile.core
        if settings.fast or blend is None:
            found = self._one_pass(core)
        else:
            seed = _salted(settings.seed, salt) if blend.plain else settings.seed
            sums = self.decode(Draws(seed, plane, range(settings.draws)), core)
            found = combine(self._one_pass(core), sums, blend)
        return found.transposed() if self._model.turned else found

    def samples(self, seed: int, plane: int, salt: int, wanted: range) -> Iterator[Samples]:
        """Posterior samples of the core, a group and a part at a time. They differ with the `salt`."""
        blend, seed = self._model.manifest.blend, _salted(seed, salt)
        assert blend is not None
        starts = range(wanted.start // GROUP * GROUP, wanted.stop, GROUP) if wanted else ()
        for box, start in product(self._parts(), starts):
            numbers = range(max(start, wanted.start), min(start + GROUP, wanted.stop))
            # A calibrated group takes one more draw than it gives samples.
            first = start + start // GROUP
            drawn = numbers if blend.plain else range(first, first + GROUP + 1)
            values = self.decode(Draws(seed, plane, drawn, keep=True), box).kept
            assert values is not None
            if blend.plain:
                values += self._one_pass(box).mean
            else:
                generators = (np.random.default_rng([seed, plane, n]) for n in range(start, numbers.stop))
                for n, one in enumerate(
                    calibrated_samples(self._one_pass(box), values, blend, generators, box)
                ):
                    values[n] = one
                values = values[numbers.start - start : numbers.stop - start]
            yield (
                Samples(numbers, box[::-1], values.mT)
                if self._model.turned
                else Samples(numbers, box, values)
            )

    def decode(self, draws: Draws, box: Box) -> Sums:
        """For `box` of the plane. Each call of `map` takes a piece of it and a share of the draws."""
        geometry, count, inner = (
            self._model.manifest.geometry,
            len(draws.numbers),
            within(box, self._tile.window),
        )
        pieces = fitted_tiles(inner, self._padded, _CPU_PIECE, geometry.decoder_halo, geometry.stride)
        # The number of cores must not decide this, or the sums would round differently on each machine.
        worthwhile = count * prod(extent(pieces[0].window)) // _LEAST_SHARE
        shares = max(1, min(-(-_TASKS // len(pieces)), count // _LEAST_SAMPLES, worthwhile))
        bounds = [count * share // shares for share in range(shares + 1)]
        contexts = {name: array for name, array in self._outputs.items() if name not in ONE_PASS}

        def decode_piece(task: tuple[Tile, slice]) -> Float32:
            piece, numbers = task[0], draws.numbers[task[1]]
            steps = len(numbers) // _batch(len(numbers), _CPU_BATCH_PIXELS // prod(extent(piece.window)))
            keys = self._keys(piece.window, draws, numbers[::steps])
            parts = {name: _crop(array, piece.window, self._padded[0]) for name, array in contexts.items()}
            sampler = Sampler(self._model.decoder, parts)
            found = sampler.sums(keys, steps, draws.keep * len(numbers), self._resources.check)
            return _as_planes(found)[:, *piece.inner]

        sums = np.zeros((2 + draws.keep * count, *extent(box)), np.float32)
        tasks = list(product(pieces, (slice(*ends) for ends in pairwise(bounds))))
        for (piece, share), found in zip(tasks, self._resources.map(decode_piece, tasks), strict=True):
            target = sums[:, *within(piece.core, inner)]
            target[:2] += found[:2]
            target[2:][share] = found[2:]
        return Sums(count, sums[0], sums[1], sums[2:] if draws.keep else None)

    def _parts(self) -> list[Box]:
        shape = tuple(span.stop for span in self._tile.core)
        return [part.core for part in fitted_tiles(self._tile.core, shape, GROUP_SIDE, 0, 1)]

    def _one_pass(self, box: Box) -> Estimate:
        inner = within(box, self._tile.window)
        return Estimate(*(self._outputs[name][0, 0][inner] for name in ONE_PASS if name in self._outputs))

    def _keys(self, box: Box, draws: Draws, firsts: range) -> tuple[Array, Array]:
        """For `box`, counted from the window's corner."""
        rows, columns = (
            slice(a.start + b.start, a.start + b.stop) for a, b in zip(self._tile.window, box, strict=True)
        )
        latents = self._model.manifest.geometry.latents
        return latent_keys(draws.seed, draws.plane, firsts, latents, (rows, columns))


class _OnGpu(Encoded):
    """The encoder writes into the buffers of the sampler for this shape, so it runs when that is needed."""

    def __init__(self, model: Model, tile: Tile, resources: Resources, window: Float32) -> None:
        super().__init__(model, tile, resources, {})
        self._window = window

    def decode(self, draws: Draws, box: Box) -> Sums:
        model, count = self._model, len(draws.numbers)
        batch = _batch(count, _GPU_BATCH_PIXELS // prod(self._padded))
        keys = self._keys(whole(self._padded), draws, draws.numbers[:: count // batch])
        with model.sampling_turn:
            try:
                sampler = self._sampler((batch, *self._padded), keys)
                squares = sampler.sums(keys, count // batch, draws.keep * count, self._resources.check)
            except DeviceMemoryError:
                model.samplers.clear()
                raise
        sums = _as_planes(squares)[:, *within(box, self._tile.window)]
        return Sums(count, sums[0], sums[1], sums[2:] if draws.keep else None)

    def _sampler(self, shape: tuple[int, ...], keys: tuple[Array, Array]) -> Sampler:
        model, sampler = self._model, self._model.samplers.pop(shape, None)
        if len(model.samplers) >= _GPU_SHAPES:
            del model.samplers[next(iter(model.samplers))]
        if sampler is None or sampler.source is not self._window:
            found = model.encode(
                [self._window], model.encoder.outputs, into=sampler.contexts if sampler else None
            )
            self._outputs = {name: model.encoder.fetch(found[name]) for name in ONE_PASS}
            contexts: dict[str, Resident] = {
                name: value for name, value in found.items() if name not in (*ONE_PASS, STRUCTURED)
            }
            sampler = sampler or Sampler(model.gpu_decoder(first_inputs(contexts, keys)), contexts)
        sampler.source, model.samplers[shape] = self._window, sampler
        return sampler

    def _parts(self) -> list[Box]:
        return [self._tile.core]


def _salted(seed: int, salt: int) -> int:
    return int(np.random.SeedSequence([seed, salt]).generate_state(1, np.uint64)[0])


def _batch(samples: int, most: int) -> int:
    """A batch that divides the samples, so that every step has the same shape."""
    return next(size for size in range(max(1, min(most, samples)), 0, -1) if samples % size == 0)


def _crop(array: Array, box: Box, full_height: int) -> Array:
    step = full_height // array.shape[-2]
    rows, columns = (slice(span.start // step, span.stop // step) for span in box)
    return np.ascontiguousarray(array[..., rows, columns])


def _as_planes(squares: Float32) -> Float32:
    count, _, rows, columns = squares.shape
    spread = squares.reshape(count, SQUARE, SQUARE, rows, columns).transpose(0, 3, 1, 4, 2)
    return spread.reshape(count, rows * SQUARE, columns * SQUARE)
