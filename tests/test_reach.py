"""The context that a tile is given covers all that its networks see."""

import pytest
import torch

from structnoise_train.config import PRESETS, LadderConfig, configure
from structnoise_train.networks.decoder import Decoder
from structnoise_train.networks.unet import UNet


def farthest(inputs, outputs, box, cells):
    """How many pixels beyond the columns `box` the outputs there depend on."""
    gradients = torch.autograd.grad(outputs[..., box].sum(), inputs)
    reaches = []
    for gradient, cell in zip(gradients, cells, strict=True):
        seen = gradient.abs().sum((0, 1, 2)).nonzero().flatten()
        reaches += [box.start - cell * int(seen[0]), cell * (int(seen[-1]) + 1) - box.stop]
    return max(reaches)


@pytest.mark.parametrize(("depth", "light"), [(1, 0), (1, 2), (2, 1)])
def test_a_unet_sees_as_far_as_it_says(depth, light):
    torch.manual_seed(0)
    network = UNet(1, 1, (4, 4, 4, 4), depth, light=light).double()
    image = torch.randn(1, 1, 16, 640, dtype=torch.float64, requires_grad=True)
    assert farthest([image], network.run(image)[0], slice(320, 336), [1]) == network.reach(2)


@pytest.mark.parametrize(
    "config",
    [
        LadderConfig(),
        PRESETS["large"].ladder,
        LadderConfig(light_decoder=False),
        configure(method="hdn3-6").ladder,
    ],
)
def test_a_decoder_sees_as_far_as_it_says(config):
    torch.manual_seed(0)
    decoder, cells = Decoder(config), [2, 4, 8]
    for parameter in decoder.parameters():
        parameter.data.normal_(0, 0.1)
    features, normals = (
        [torch.randn(1, n, 16 // cell, 256 // cell) for n, cell in zip(widths, cells, strict=False)]
        for widths in (config.encoder, config.latents)
    )
    normals = [normal.requires_grad_() for normal in normals]
    sample = decoder(decoder.contexts(features), normals)
    assert farthest(normals, sample, slice(128, 136), cells) == decoder.halo
