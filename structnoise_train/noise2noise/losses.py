"""Each loss finds another summary of the targets: their mean, their median or their mode."""

from collections.abc import Callable

from torch import Tensor

# In units of the noise's sd. Without it, the few errors nearest to zero would be the whole gradient.
_L0_FLOOR = 0.01
# In units of the targets' median.
_HDR_FLOOR = 0.01


def _l0(estimate: Tensor, target: Tensor, done: float) -> Tensor:
    """A power of the error that falls from 2 to 0, scaled so that it becomes its logarithm."""
    # It falls fast at first, since until it is under 1 the network learns the outliers' pull.
    power = max(2 * (1 - done) ** 3, 0.01)
    return (((estimate - target).abs() + _L0_FLOOR) ** power - 1) / power


def _relative(estimate: Tensor, target: Tensor, done: float) -> Tensor:
    return ((estimate - target) / (estimate.detach().abs() + _HDR_FLOOR)).square()


LOSSES: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "l2": lambda estimate, target, done: (estimate - target).square(),
    "l1": lambda estimate, target, done: (estimate - target).abs(),
    "l0": _l0,
    "hdr": _relative,
}
# Fixed measures with the same best estimate. A relative error alone would always favour a brighter one.
VALIDATION: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l2": lambda estimate, target: (estimate - target).square() / 2,
    "l1": lambda estimate, target: (estimate - target).abs(),
    "l0": lambda estimate, target: _l0(estimate, target, 1),
    "hdr": lambda estimate, target: (
        (target + _HDR_FLOOR) / (estimate.abs() + _HDR_FLOOR) + (estimate.abs() + _HDR_FLOOR).log()
    ),
}
