"""Training the general model. Its reader and its ladder learn together, on files that never repeat."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from structnoise_infer.adaptive.bands import Filters
from structnoise_infer.adaptive.periodograms import Periodograms, describe
from structnoise_infer.arrays import Float32
from structnoise_train.adaptive_ladder import AdaptiveLadder
from structnoise_train.config import Config, LadderConfig
from structnoise_train.encoder import Encoded, variance_loss
from structnoise_train.general.files import File, Files
from structnoise_train.general.reader import Reader, reading_loss

_POOL, _STEPS_A_FILE, _KEPT_PIXELS = 160, 4, 2**16
# Most crops are tall: only its ends tell a line of the specimen from a stripe.
_CROPS = ((64, 64), (64, 64), (128, 64), (128, 64), (128, 48), (192, 32), (192, 64), (256, 48), (96, 128))
# Small weights slow neither the heads nor the reader, but keep them from using up the gradient's clip.
_HEAD_WEIGHT, _READER_WEIGHT, _SAMPLING_EVERY = 0.03, 0.02, 12
_VALIDATION_FILES = 64


class General(AdaptiveLadder):
    def __init__(self, config: LadderConfig) -> None:
        super().__init__(config)
        self.reader = Reader()


@dataclass(frozen=True)
class Split:
    """A file as the ladder sees it. Each of `frames` stacks the image, its truth, a mask and the bands."""

    frames: Float32
    figures: Float32


class GeneralTask:
    epoch_steps = 1

    def __init__(self, config: Config, files: Files, device: torch.device, seed: int) -> None:
        self.config, self.files, self.device = config, files, device
        torch.manual_seed(seed)
        self.network = General(config.ladder).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.pool: deque[Split] = deque(maxlen=_POOL)

    def renew(self, averaged: General, step: int, rng: np.random.Generator) -> None:
        with torch.no_grad():
            while len(self.pool) < min(_POOL, 4 + step):
                self.pool.append(self.read(averaged, self.files.make(rng))[0])

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        figures = {}
        if step % _STEPS_A_FILE == 0:
            split, misreading = self.read(self.network, self.files.make(rng))
            figures["reading"] = _READER_WEIGHT * misreading
            self.pool.append(split)
        rows, columns = _CROPS[rng.integers(len(_CROPS))]
        count = self.config.schedule.crops(64, self.device.type) * 64**2 // (rows * columns)
        tall = [split for split in self.pool if rows <= max(64, split.frames.shape[2])] or self.pool
        chosen = [tall[index] for index in rng.integers(len(tall), size=count)]
        crops = np.stack([_crop(split.frames, (rows, columns), rng) for split in chosen])
        encoded, truth, mask = self._encode(self.network, crops, np.stack([one.figures for one in chosen]))
        error = (encoded.estimate - truth).square()
        # Linear for usual errors, so that the estimate is a mean; a badly read file must not take over.
        figures["error"] = ((error * mask).sum((1, 2, 3)) / mask.sum((1, 2, 3))).log1p().mean()
        variance = self.network.variance(encoded.features, truth.shape)
        figures["variance"] = _HEAD_WEIGHT * variance_loss(error, variance, mask)
        if step % _SAMPLING_EVERY == 0:
            figures["sampling"] = _HEAD_WEIGHT * self.network.sampling_loss(encoded, truth, mask)
        return torch.stack(list(figures.values())).sum(), figures

    def validate(self, averaged: General) -> float:
        errors = [
            ((encoded.estimate - truth).square().mean() / (noise + 1e-4)).log()
            for encoded, truth, noise in self.trials(averaged, _VALIDATION_FILES)
        ]
        return float(torch.stack(errors).mean() / 2)

    def trials(self, network: General, count: int) -> list[tuple[Encoded, Tensor, Tensor]]:
        """For one frame of the same few files: the network's output, the truth and the noise's power."""
        rng, found = np.random.default_rng([self.files.seed, 1, 1]), []
        for _ in range(count):
            split = self.read(network, self.files.make(rng))[0]
            encoded, truth, _ = self._encode(network, split.frames[:1], split.figures[None])
            found.append((encoded, truth, (self._tensor(split.frames[:1, :1]) - truth).square().mean()))
        return found

    def read(self, network: General, file: File) -> tuple[Split, Tensor]:
        """Adapt to a file as inference does. Also return the reader's loss."""
        noisy = file.signal + file.noise
        darks = Periodograms.of(file.darks) if len(file.darks) else None
        features, base = describe(Periodograms.of(noisy), darks)
        true = np.stack([Periodograms.of(part).mean for part in (file.noise, file.signal)]) / base
        log_shares = network.reader(self._tensor(features[None]))
        filters = Filters(*(base * log_shares[0].detach().exp().cpu().numpy()))

        kept, level = slice(max(1, _KEPT_PIXELS // noisy[0].size)), np.median(noisy[:, ::3, ::3]) - file.shift
        image, truth = (
            np.asarray((part[kept] - level) / filters.unit, np.float32) for part in (noisy, file.signal)
        )
        if filters.turned:
            filters, image, truth = filters.turned, image.swapaxes(1, 2), truth.swapaxes(1, 2)
        frames = np.concatenate([np.stack([image, truth, np.ones_like(image)], 1), filters.split(image)], 1)
        return Split(frames, filters.figures), reading_loss(
            log_shares, *map(self._tensor, (true[None], base))
        )

    def _encode(self, network: General, frames: Float32, figures: Float32) -> tuple[Encoded, Tensor, Tensor]:
        image, truth, mask, bands = self._tensor(frames).tensor_split([1, 2, 3], 1)
        return network.encode_bands(image, mask, bands, self._tensor(figures)), truth, mask

    def _tensor(self, values: Float32) -> Tensor:
        return torch.from_numpy(values).to(self.device, torch.float32)


def _crop(frames: Float32, shape: tuple[int, int], rng: np.random.Generator) -> Float32:
    """A flipped crop, padded with zeros. It often lies at an edge, where the bands are less exact."""
    frame = frames[rng.integers(len(frames)), :, :: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
    spare = np.subtract(frame.shape[1:], shape)
    top, left = np.rint(spare.clip(0) * rng.uniform(-0.1, 1.1, 2).clip(0, 1)).astype(int)
    part = frame[:, top : top + shape[0], left : left + shape[1]]
    return np.pad(part, [(0, 0), *((0, missing) for missing in (-spare).clip(0))])
