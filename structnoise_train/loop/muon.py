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
            # Kernels of one shape are orthogonalised together, in a few batched products.
            alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
            for kernel in group["params"]:
                if kernel.grad is not None:
                    state = self.state[kernel]
                    if not state:
                        state["momentum"] = torch.zeros_like(kernel)
                    ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
                    alike.setdefault(kernel.shape, []).append((kernel, ahead.permute(0, 2, 3, 1).flatten(1)))
            for (outputs, inputs, *taps), pairs in alike.items():
                updates = _orthogonalise(torch.stack([ahead for _, ahead in pairs]))
                for (kernel, _), update in zip(pairs, updates, strict=True):
                    kernel.mul_(1 - group["lr"] * group["weight_decay"])
                    kernel.sub_(update.view(outputs, *taps, inputs).permute(0, 3, 1, 2), alpha=group["lr"])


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
