"""Each loss finds another summary of the targets: their mean, their median or their mode."""

from collections.abc import Callable

from torch import Tensor

# In units of the noise's sd. Under a loss with a cusp, the errors nearest to zero decide the gradient.
_L1_WIDTH, _L0_WIDTH = 0.08, 0.45
# In units of the targets' median.
_HDR_FLOOR = 0.01
# In units of the estimate.
_FIREFLY = 3


def _l1(estimate: Tensor, target: Tensor, done: float) -> Tensor:
    return ((estimate - target).square() + _L1_WIDTH**2).sqrt()


def _l0(estimate: Tensor, target: Tensor, done: float) -> Tensor:
    """A smooth count of the errors that exceed a width. While that is large, it is the squared error."""
    # It narrows fast at first, since until then the network learns the outliers' pull.
    width = _L0_WIDTH + 0.3 * (1 - done) + 2 * (1 - done) ** 20
    return -width * (-((estimate - target) / width).square()).expm1()


def _relative(estimate: Tensor, target: Tensor, done: float) -> Tensor:
    """A firefly would drown a batch's gradient. Its light is spread over its crop, and so still counts."""
    error = (estimate - target) / (estimate.detach().abs() + _HDR_FLOOR)
    excess = (error.detach() + _FIREFLY).clamp(max=0)
    return (error - excess + excess.mean((2, 3), keepdim=True)).square()


LOSSES: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "l2": lambda estimate, target, done: (estimate - target).square(),
    "l1": _l1,
    "l0": _l0,
    "hdr": _relative,
}
# Fixed measures with the same best estimate. A relative error alone would always favour a brighter one.
VALIDATION: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l2": lambda estimate, target: (estimate - target).square() / 2,
    "l1": lambda estimate, target: _l1(estimate, target, 1),
    "l0": lambda estimate, target: _l0(estimate, target, 1),
    "hdr": lambda estimate, target: (
        (target + _HDR_FLOOR) / (estimate.abs() + _HDR_FLOOR) + (estimate.abs() + _HDR_FLOOR).log()
    ),
}
