"""A loss and its gradients as CUDA graphs. Launched one by one, small kernels leave a GPU mostly idle."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

type Figures = dict[str, Tensor]
type Loss[Network] = Callable[[Network, Sequence[Tensor]], tuple[Tensor, Figures]]


class Recorder[Network: nn.Module]:
    """Records each `kind` of step when it first comes, and from then on replays it.

    Steps of one kind have the same loss and shapes, and take nothing from the host.
    """

    def __init__(self, network: Network) -> None:
        self._weights = list(network.parameters())
        # It shares the weights' memory but not their place in autograd, which is tied to another stream.
        self._twin = copy.deepcopy(network)
        self._twin.load_state_dict(network.state_dict(), assign=True)
        self._pool = torch.cuda.graph_pool_handle()
        self._replays: dict[Hashable, Callable[[Sequence[Tensor]], tuple[Tensor, Figures]]] = {}

    def __call__(
        self, kind: Hashable, loss: Loss[Network], inputs: Sequence[Tensor]
    ) -> tuple[Tensor, Figures]:
        with torch.cuda.device(self._weights[0].device):
            if kind not in self._replays:
                self._replays[kind] = self._record(loss, [one.clone() for one in inputs])
            return self._replays[kind](inputs)

    def _record(
        self, loss: Loss[Network], held: list[Tensor]
    ) -> Callable[[Sequence[Tensor]], tuple[Tensor, Figures]]:
        def step() -> tuple[Tensor, Figures, Sequence[Tensor | None]]:
            total, figures = loss(self._twin, held)
            gradients = torch.autograd.grad(total, list(self._twin.parameters()), allow_unused=True)
            return total.detach(), {name: one.detach() for name, one in figures.items()}, gradients

        # Libraries make their plans on a first run, which cannot be recorded.
        step()
        # Another thread may be pinning batches meanwhile.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            total, figures, gradients = step()
        used = [pair for pair in zip(self._weights, gradients, strict=True) if pair[1] is not None]
        weights, found = zip(*used, strict=True)

        def replay(inputs: Sequence[Tensor]) -> tuple[Tensor, Figures]:
            torch._foreach_copy_(held, list(inputs))
            graph.replay()
            known = _Known.apply(total, found, *weights)
            return known, {name: one.clone() for name, one in figures.items()}

        return replay


class _Known(torch.autograd.Function):
    """A value whose gradients with respect to the weights have been computed already."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *scales: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, scales[0])
