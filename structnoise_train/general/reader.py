"""The networks that read a file's spectra, once for each file."""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from structnoise_infer.frozen.error_field import BANDS, EDGES, PARAMETERS
from structnoise_infer.stats.periodograms import COLUMNS, FEATURES, GRID, RADIUS, ROWS
from structnoise_train.general.steered import DIGEST
from structnoise_train.networks.unet import Block, UNet, activate

FILTERS = 4
"""The last of them passes the noise that stands above the white floor. The others are free."""
_MARGIN, _WIDTH, _TYPICAL_LOG_VARIANCE = 8, 32, -3
# Among the survey's features: the median window against the mean, and the darks.
_EVIDENCE = slice(2, 3), slice(FEATURES - 2, FEATURES)


class Reading(NamedTuple):
    """`kernels` are (N, FILTERS + 1, GRID, GRID); the extra one is the envelope of the last filter.

    `field` holds the parameters of each file's `ErrorField`.
    """

    log_shares: Tensor
    kernels: Tensor
    digest: Tensor
    field: Tensor


class Splitter(UNet):
    """Says how much of each frequency is noise. It learns from the true spectra alone."""

    def __init__(self) -> None:
        super().__init__(FEATURES + 2, 2, (24, 32, 32, 32))
        self.out.weight.data *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        """(N, 2, rows, columns): the noise's and the signal's power, as logs of shares of the base."""
        # Put zero frequency inside the picture, with the mirrored half-plane beside it.
        mirrored = features.flip(2).roll(1, 2)
        left, right = mirrored[..., 1 : _MARGIN + 1].flip(3), mirrored[..., -_MARGIN:-1].flip(3)
        found = self.run(_centred(torch.cat([left, features, right], 3)))[0]
        total, odds = _centred(found)[..., _MARGIN : 1 - _MARGIN].chunk(2, 1)
        odds = (3 * odds).clamp(-12, 12)
        return total.clamp(-4, 4) - F.softplus(torch.cat([-odds, odds], 1))


class FieldHead(nn.Module):
    """From a file's spectra to its `ErrorField`. It corrects the spectrum of a Wiener filter's error."""

    down: Tensor
    across: Tensor
    log_areas: Tensor

    def __init__(self) -> None:
        super().__init__()
        edges = torch.from_numpy(EDGES).float()
        for name, frequencies in (("down", ROWS[:, 0]), ("across", COLUMNS[0])):
            at, margin = torch.from_numpy(frequencies).abs(), 0.6 / GRID
            near = ((at > edges[:-1, None] - margin) & (at < edges[1:, None] + margin)).float()
            self.register_buffer(name, near / near.sum(1, True), persistent=False)
        widths = edges.diff().clamp(min=1 / 512)
        self.register_buffer("log_areas", torch.outer(widths, widths).log().flatten(), persistent=False)
        self.first, self.second = nn.Linear(DIGEST + 2 * BANDS**2 + 2, 128), nn.Linear(128, 128)
        self.out = nn.Linear(128, PARAMETERS)
        self.out.weight.data *= 0.1

    def forward(self, features: Tensor, log_shares: Tensor, digest: Tensor) -> Tensor:
        noise, signal = (log_shares.detach() + features[:, FEATURES + 2 : FEATURES + 3]).chunk(2, 1)
        spectra = torch.cat([noise - F.softplus(noise - signal), noise], 1).exp()
        levels = (self.down @ spectra @ self.across.T + 1e-6).log().flatten(2)
        means = levels.mean(2, True)
        known = [(levels - means).flatten(1) / 2, means.flatten(1) / 3, digest.detach()]
        found = self.out(activate(self.second(activate(self.first(torch.cat(known, 1))))))
        slope = (2 * found[:, 1:2]).sigmoid()
        bias = 2 * found[:, :1] + slope * _TYPICAL_LOG_VARIANCE
        return torch.cat([bias, slope, 2 * found[:, 2:] + levels[:, 0] + 0.6 * self.log_areas], 1)


class Reader(nn.Module):
    """From a survey's features to filters that pick out what may be noise, and a digest of the file."""

    places: Tensor
    waves: Tensor
    taper: Tensor

    def __init__(self) -> None:
        super().__init__()
        rows, columns, radius = (torch.from_numpy(one).float() for one in (ROWS, COLUMNS, RADIUS))
        places = [
            (radius + 1 / GRID).log() / 2 + 1,
            (-GRID / 2 * rows.abs()).exp(),
            (-GRID / 2 * columns).exp(),
        ]
        phases = (
            2 * torch.pi / GRID * torch.outer(torch.arange(GRID) - GRID // 2, torch.arange(GRID)).double()
        )
        self.register_buffer("places", torch.stack(places)[None], persistent=False)
        self.register_buffer("waves", torch.stack([phases.cos(), phases.sin()]).float(), persistent=False)
        self.register_buffer("taper", torch.hann_window(GRID).sqrt(), persistent=False)
        self.splitter, self.field = Splitter(), FieldHead()
        self.stem, self.lines = nn.Conv2d(16, _WIDTH, 3, padding=1), nn.Conv2d(3 * _WIDTH, _WIDTH, 1)
        self.fine, self.coarse = (nn.ModuleList(Block(_WIDTH) for _ in range(2)) for _ in range(2))
        self.told, self.told_digest = nn.Linear(2, _WIDTH), nn.Linear(2, DIGEST)
        self.out, self.digest = nn.Conv2d(_WIDTH, FILTERS, 1), nn.Linear(2 * _WIDTH, DIGEST)

    def forward(self, features: Tensor) -> Reading:
        split, log_base, power, amount = features.split_with_sizes([FEATURES + 2, 1, 1, 1], 1)
        log_shares = self.splitter(split).float()
        noise, signal = (log_shares.detach() + log_base).chunk(2, 1)
        # White noise has about the geometric mean of a spectrum whose peaks and lines are narrow.
        loudness = noise - noise.mean((2, 3), True)
        loud = (noise - signal).sigmoid() * (3 * loudness - 2).sigmoid()
        judged = [
            (noise - signal).clamp(-9, 9) / 3,
            noise / 3,
            loudness / 2,
            2 * loud,
            (noise - signal).sigmoid(),
        ]
        ones, evidence = torch.ones_like(power), (split[:, part] for part in _EVIDENCE)
        known = torch.cat([amount.log() / 2, self.places * ones, *judged, *evidence], 1)
        told = split[:, FEATURES:, 0, 0]
        state = self._read(_centred(power), _centred(known), told)
        logits = _centred(self.out(state)).float()
        loud = loud.clamp(1e-3, 1 - 1e-3)
        gains = torch.cat([logits[:, :-1], logits[:, -1:] + (loud / (1 - loud)).log()], 1).sigmoid()
        digest = activate(self.digest(torch.cat([state.mean((2, 3)), state.amax((2, 3)) / 4], 1)))
        digest = (digest + self.told_digest(told)).float()
        with torch.autocast(gains.device.type, enabled=False):
            return Reading(log_shares, self._kernels(gains), digest, self.field(features, log_shares, digest))

    def _read(self, power: Tensor, known: Tensor, told: Tensor) -> Tensor:
        local = (F.avg_pool2d(power, 3, 1, 1, count_include_pad=False) + 1e-5).log()
        wide = F.avg_pool2d(local, (9, 1), 1, (4, 0), count_include_pad=False)
        wide = F.avg_pool2d(wide, (1, 9), 1, (0, 4), count_include_pad=False)
        views = [(power + 1e-5).log() - wide, local - wide, wide / 3, (wide - wide.mean((2, 3), True)) / 2]
        state = self.stem(torch.cat([*views, known], 1).contiguous(memory_format=torch.channels_last))
        state = self.fine[0](state + self.told(told)[..., None, None])
        coarse = F.avg_pool2d(state, 4, ceil_mode=True)
        for block in self.coarse:
            coarse = block(coarse)
        # A 1×1 convolution of three maps side by side, each part applied before its map is enlarged.
        active, (by_column, by_row, by_cell) = activate(state), self.lines.weight.chunk(3, 1)
        state = state + F.interpolate(F.conv2d(coarse, by_cell), scale_factor=4)[..., : state.shape[3]]
        state = state + F.conv2d(active.mean(2, True), by_column, self.lines.bias)
        return activate(self.fine[1](state + F.conv2d(active.mean(3, True), by_row)))

    def _kernels(self, gains: Tensor) -> Tensor:
        """The inverse transform of real gains, centred and tapered."""
        (cos, sin), half = self.waves * self.taper[:, None] / GRID, GRID // 2 + 1
        twice = torch.cat([gains[..., :1], 2 * gains[..., 1:-1], gains[..., -1:]], 3)
        kernels = cos @ twice @ cos[:, :half].T - sin @ twice @ sin[:, :half].T
        envelope = kernels[:, -1:].detach().abs()
        return torch.cat([kernels, envelope / envelope.sum((2, 3), True)], 1)


def _centred(spectra: Tensor) -> Tensor:
    """Zero frequency moves from the first row to the middle one, or back."""
    return spectra.roll(GRID // 2, 2)


@cache
def _frequency_weights(device: torch.device) -> Tensor:
    return torch.tensor(1 / (RADIUS + 0.05), dtype=torch.float32, device=device)


def reading_loss(log_shares: Tensor, true_shares: Tensor, base: Tensor) -> Tensor:
    """Whittle's likelihood of both true periodograms, plus the log error of the Wiener filter."""
    weights = _frequency_weights(base.device)
    # Power under a thousandth of the total moves no filter, and cannot be read.
    ratio = (true_shares + 1e-3) / (log_shares.exp() + 1e-3)
    whittle = ((30 * (ratio / 30).log1p() - ratio.log()) * weights).mean() / weights.mean()
    # The signal's share is how much of the noise passes, and the other way round.
    error = (log_shares.softmax(1).flip(1).square() * true_shares * base).sum((1, 2, 3))
    return whittle + (error + 1e-5 * base.sum((1, 2, 3))).log().mean()
