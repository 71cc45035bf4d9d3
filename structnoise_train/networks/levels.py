"""Keep an estimate's level true to the scan, whatever background the network has come to expect."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_REGION = 192
KEEPER_HALO = _REGION // 2 + 48
"""The context that a tile needs for its regions, at whose rim a rough estimate will do."""


class LevelKeeper(nn.Module):
    """The residual's mean over a region should be noise. What is more than noise can explain is given back.

    Regions are made of cells of side `cell`, which divides the planes' sides.
    """

    dark_cover: Tensor
    dark_power: Tensor

    def __init__(self, cell: int) -> None:
        super().__init__()
        self.cell, self.reach = cell, _REGION // 2 // cell
        self.register_buffer("dark_cover", torch.ones(()))
        self.register_buffer("dark_power", torch.ones(()))

    def fit(self, darks: Tensor, mask: Tensor) -> LevelKeeper:
        padding = (0, -darks.shape[-1] % self.cell, 0, -darks.shape[-2] % self.cell)
        means, cover = self._regions(F.pad(darks, padding), F.pad(mask, padding))
        self.dark_cover, self.dark_power = cover.mean(), (means.square() * cover).mean()
        return self

    def forward(self, estimate: Tensor, image: Tensor, mask: Tensor) -> Tensor:
        means, cover = self._regions(image - estimate, mask)
        # Fewer pixels give a noisier mean. More than the darks had need not give a quieter one.
        chance = self.dark_power / cover.minimum(self.dark_cover)
        lost = means * (1 - chance / (means.square() + 1e-12)).relu()
        return estimate + F.interpolate(lost, scale_factor=self.cell, mode="bilinear")

    def _regions(self, planes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The mean around each cell, and the share of that region that has pixels."""
        cells = (F.avg_pool2d(one, self.cell) for one in (planes * mask, mask))
        sums, cover = (F.avg_pool2d(one, 2 * self.reach + 1, 1, self.reach) for one in cells)
        cover = cover.clamp(min=1e-6)
        return sums / cover, cover
