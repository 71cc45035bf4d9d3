"""The general model's loss. All its parts learn together, on an endless stream of made-up files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader

from structnoise_infer.cores import usable_cores
from structnoise_train.config import Schedule
from structnoise_train.general.batches import Batch, Batches, collate, draw_crops, rehearsed
from structnoise_train.general.network import General, Noise
from structnoise_train.general.reader import Reading, reading_loss
from structnoise_train.general.sources import Pictures
from structnoise_train.loop import ranks
from structnoise_train.loop.recording import Figures, Recorder
from structnoise_train.networks.crps import region_crps
from structnoise_train.networks.ladder import precision

_FIRST_PASS_WEIGHT, _SAMPLING_EVERY, _VALIDATION_FILES = 0.2, 2, 64
# In the unit squared. Without it, the training would go on making empty frames flatter.
_ERROR_FLOOR = 3.5e-3


@dataclass(frozen=True)
class Judged:
    """One pass's opinion of a batch, beside the truth."""

    noise: Noise
    batch: Batch

    @cached_property
    def mask(self) -> Tensor:
        return self.batch.planes[:, 1:2]

    @cached_property
    def true_noise(self) -> Tensor:
        return self.batch.planes[:, :1] - self.batch.planes[:, 2:3]

    @cached_property
    def error(self) -> Tensor:
        """The estimate less the truth."""
        return self.true_noise - self.noise.structured - self.noise.grain

    @cached_property
    def share(self) -> Tensor:
        """For each crop, the squared error over the input's."""
        return (self._mean(self.error.square()) + _ERROR_FLOOR) / self._input_error

    @cached_property
    def harm(self) -> Tensor:
        """For each crop, the squared error that was added in blocks of 4 × 4, over the input's."""
        added = F.avg_pool2d((self.error.square() - self.true_noise.square()) * self.mask, 4).relu()
        return self._mean(F.interpolate(added, scale_factor=4)) / self._input_error

    @cached_property
    def _input_error(self) -> Tensor:
        return self._mean(self.true_noise.square()) + 0.02

    def loss(self) -> Tensor:
        # The logarithm weighs easy and hard files alike; the root makes harm cost more than a missed gain.
        loss = 0.35 * self.share.log() + self.share.sqrt()
        # A gain on the background must not pay for harm to a fibre or an edge.
        loss = loss + 1.2 * (self.harm + 0.02).sqrt()
        # Light that is lost or gained over whole regions adds little to the error, and spoils measurements.
        coarse = [F.avg_pool2d(one, 16).square().mean((1, 2, 3)) for one in (self.error, self.true_noise)]
        loss = loss + 0.12 * (coarse[0] + 0.3 * coarse[1] + 1e-4).log()
        # What cannot be known of a stripe's level must not hide the loss of detail along it.
        along = self.error - _column_mean(self.error, self.mask)
        loss = loss + 0.2 * (self._mean(along.square()) + _ERROR_FLOOR / 5).log()
        squared, misplaced = self.error.detach().square(), self.noise.structured - self.batch.planes[:, 3:]
        loss = loss + 0.07 * (self._mean(misplaced.square() + 0.3 * squared) + 1e-3).log()
        return (loss + 0.08 * self._variance_loss(squared)).mean()

    def _variance_loss(self, squared: Tensor) -> Tensor:
        """The Gaussian NLL. Without β-NLL's weights, it all but ignores a variance that is too large."""
        log_variance = self.noise.log_variance
        surprise, variance = squared * (-log_variance).exp(), log_variance.detach().exp()
        surprise = surprise.clamp(max=100) + 100 * (surprise / 100).clamp(min=1).log()
        weights = 0.7 + 0.7 * variance / self._mean(variance).view(-1, 1, 1, 1)
        return self._mean(weights * (surprise + log_variance))

    def _mean(self, values: Tensor) -> Tensor:
        return (values * self.mask).sum((1, 2, 3)) / self.mask.sum((1, 2, 3))


class GeneralTask:
    epoch_steps = 1

    def __init__(self, schedule: Schedule, pictures: Pictures, device: torch.device, seed: int) -> None:
        self.pictures, self.device = pictures, device
        self.pixels = schedule.crops(schedule.crop, device.type) * schedule.crop**2
        torch.manual_seed(seed)
        self.network = General().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._batches: Iterator[Batch] | None = None
        self._recorder = Recorder(self.network) if device.type == "cuda" else None

    def renew(self, averaged: General, step: int, rng: np.random.Generator) -> None:
        if self._batches is None:
            # A GPU is faster than all other cores can make its files.
            workers = max(1, usable_cores() // ranks.size() - 1) if self._recorder else 0
            batches = Batches(self.pictures, self.pixels, int(rng.integers(2**63)))
            loader = DataLoader(batches, None, num_workers=workers, pin_memory=workers > 0, in_order=False)
            loaded = (one.to(self.device) for one in loader)
            self._batches = rehearsed(loaded) if workers else loaded

    def loss(self, step: int, done: float, rng: np.random.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        assert self._batches is not None
        batch, sampled = next(self._batches), step % _SAMPLING_EVERY == 0
        loss = partial(_loss, sampled)
        if self._recorder:
            return self._recorder((sampled, batch.planes.shape), loss, batch)
        return loss(self.network, batch)

    def validate(self, averaged: General) -> float:
        return float(torch.cat([one.share for one in self.trials(averaged)]).log().mean() / 2)

    def trials(self, network: General) -> Iterator[Judged]:
        """The network's opinion of the same few files."""
        return (judge(network, batch.to(self.device))[1] for batch in self._held_out)

    @cached_property
    def _held_out(self) -> list[Batch]:
        rng = np.random.default_rng(0)
        crops = [
            one for _ in range(_VALIDATION_FILES) for one in draw_crops(rng, (128, 128), self.pictures)[:1]
        ]
        return [collate(crops[start : start + 8]) for start in range(0, len(crops), 8)]


def judge(network: General, batch: Batch) -> tuple[Judged, Judged, Reading]:
    """Both passes, and the reading."""
    with precision(batch.features):
        reading = network.reader(batch.features[: (taught := _taught(batch))])
        if len(batch.features) > taught:
            with torch.no_grad():
                rest = network.reader(batch.features[taught:])
            reading = Reading(*map(torch.cat, zip(reading, rest, strict=True)))
    image, mask = batch.planes[:, :1].contiguous(), batch.planes[:, 1:2].contiguous()
    first, second = network.encoder(image, mask, reading.kernels, reading.digest, batch.brightness_gain)
    return Judged(first, batch), Judged(second, batch), reading


def _loss(sampled: bool, network: General, parts: Sequence[Tensor]) -> tuple[Tensor, Figures]:
    first, second, reading = judge(network, batch := Batch(*parts))
    taught = _taught(batch)
    truths = batch.true_shares[:taught], batch.base[:taught]
    figures = {
        "denoising": second.loss() + _FIRST_PASS_WEIGHT * first.loss(),
        # Small weights slow neither the splitter nor the decoder, but keep them from the gradient's clip.
        "reading": 0.05 * reading_loss(reading.log_shares[:taught], *truths),
    }
    if sampled:
        figures["sampling"] = 0.1 * _sampling_loss(network, second, reading)
    share = second.share.detach()
    shown = {
        "gain_db": -10 * share.log10().mean(),
        "first_gain_db": -10 * first.share.log10().mean(),
        "harmed": (share > 1).float().mean(),
    }
    return torch.stack(list(figures.values())).sum(), figures | shown


def _taught(batch: Batch) -> int:
    """The reader is small, but costs half as much as a crop. It learns from so many in each batch."""
    return 2 + len(batch.features) // 4


def _column_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(2, True) / mask.sum(2, True).clamp(min=1)


def _sampling_loss(network: General, judged: Judged, reading: Reading) -> Tensor:
    """It trains the decoder and the error field, and leaves the estimate alone."""
    variance, error, mask, *features = (
        one.detach()
        for one in (judged.noise.log_variance.exp(), judged.error, judged.mask, *judged.noise.features)
    )
    pair = torch.cat(network.sample([one.repeat(2, 1, 1, 1) for one in features]).chunk(2), 1)
    # As in inference, the variance gives the draws their size. The decoder's own is only kept near 1.
    spread = F.interpolate(F.avg_pool2d(pair.diff(dim=1).square() / 2, 16), scale_factor=16)
    planes = [-error, variance, mask, pair * (variance / (spread + 1e-6)).sqrt()]
    # Regions must not keep to the decoder's grid.
    for axis in (2, 3):
        kept = torch.arange(error.shape[axis] - 3, device=error.device)
        kept = kept + torch.randint(4, (), device=error.device)
        planes = [one.index_select(axis, kept) for one in planes]
    field = network.reader.field(judged.batch.features, reading.log_shares, reading.digest)
    error, variance, mask, pair = planes
    return region_crps(error, variance, mask, pair, field) + 0.03 * (spread + 1e-6).log().square().mean()
