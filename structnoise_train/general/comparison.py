"""The gate's criteria for a general model, on made-up files that it was not trained on."""

import torch

from structnoise_train.export.gate import Criterion
from structnoise_train.general.network import General
from structnoise_train.general.task import GeneralTask

_TIE, _MORE_HARM = 0.02, 0.25


@torch.no_grad()
def compare(task: GeneralTask, trained: General, default: General) -> tuple[Criterion, ...]:
    (error, harm), (its_error, its_harm) = (_figures(task, one) for one in (trained, default))
    return (
        Criterion("squared error, over the input's", error, its_error, (1 + _TIE) * its_error),
        Criterion("error that it adds, over the input's", harm, its_harm, (1 + _MORE_HARM) * its_harm),
    )


def _figures(task: GeneralTask, network: General) -> tuple[float, float]:
    """Geometric means, so that no single file decides."""
    files = torch.cat([torch.stack([one.share, one.harm + 1e-3]) for one in task.trials(network)], 1)
    error, harm = files.log().mean(1).exp().tolist()
    return error, harm
