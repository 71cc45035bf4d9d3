"""Muon (Jordan et al., 2024): momentum whose update is made orthogonal.

torch's own takes no convolution kernels and works in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for group in self.param_groups:
            kernels = [kernel for kernel in group["params"] if kernel.grad is not None]
            if not kernels:
                continue
            for kernel in kernels:
                if not self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            gradients, momenta = (
                [one.grad for one in kernels],
                [self.state[one]["momentum"] for one in kernels],
            )
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
            # Kernels of one shape are orthogonalised together, in a few batched products.
            alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
            for pair in zip(kernels, torch._foreach_lerp(gradients, momenta, _MOMENTUM), strict=True):
                alike.setdefault(pair[0].shape, []).append(pair)
            for (outputs, inputs, *taps), pairs in alike.items():
                updates = _orthogonalise(
                    torch.stack([ahead.permute(0, 2, 3, 1) for _, ahead in pairs]).flatten(2)
                )
                updates = updates.view(-1, outputs, *taps, inputs).permute(0, 1, 4, 2, 3)
                torch._foreach_sub_([kernel for kernel, _ in pairs], updates.unbind(), alpha=group["lr"])


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration, which drives the singular values of wide matrices towards 1.

    It runs on their small Gram matrices, and is applied to the wide ones once.
    """
    a, b, c = _COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    gram, product = matrices @ matrices.mT, None
    for left in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(0, 1, 2).add_(a)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if left else gram
    assert product is not None
    return product @ matrices
