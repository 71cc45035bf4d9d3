"""Which ladder and which task a recipe stands for."""

import torch

from structnoise_train.data.standardised import Data, Split
from structnoise_train.format1 import AdaptiveLadder, began_in_format_1
from structnoise_train.networks.ladder import Ladder
from structnoise_train.networks.levels import LevelKeeper
from structnoise_train.networks.noise import NoiseModel
from structnoise_train.options import Recipe
from structnoise_train.unsupervised.from_general import GuidedLadder
from structnoise_train.unsupervised.ladder_task import HdnTask, LadderTask
from structnoise_train.unsupervised.refined import FineTuningTask, RefinedTask


def ladder_task(recipe: Recipe, data: Data, noise: NoiseModel) -> LadderTask:
    assert data.images is not None
    torch.manual_seed(recipe.seed)
    if recipe.start:
        guided = GuidedLadder(recipe, data, data.images, pretrained=True)
        return FineTuningTask(guided, recipe.config, data, noise, recipe.seed)
    task = RefinedTask if recipe.config.refine else HdnTask
    return task(Ladder.of(recipe.config.ladder), recipe.config, data, noise, recipe.seed)


def empty_ladder(recipe: Recipe, data: Data, images: Split) -> Ladder:
    """One that takes the weights of the recipe's checkpoint."""
    ladder: Ladder
    if began_in_format_1(recipe):
        ladder = AdaptiveLadder(data, images)
    elif recipe.start:
        ladder = GuidedLadder(recipe, data, images, pretrained=False)
    else:
        ladder = Ladder.of(recipe.config.ladder)
    if recipe.config.refine:
        ladder.encoder.keeper = LevelKeeper(ladder.encoder.stride)
    return ladder
