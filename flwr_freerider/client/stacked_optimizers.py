"""PyTorch's optimizers, for a stack of clients' weights of which only some take each step."""

import torch
from torch import Tensor

from flwr_freerider.client.plain import MOMENTUM

BETAS, EPSILON = (0.9, 0.999), 1e-8  # PyTorch's defaults, as the plain loop has them


class Sgd:
    def __init__(self, weights: Tensor, rate: float) -> None:
        self._weights, self._rate = weights, rate

    def step(self, clients: slice, gradient: Tensor) -> None:
        self._weights[clients].sub_(gradient, alpha=self._rate)


class Momentum(Sgd):
    def __init__(self, weights: Tensor, rate: float) -> None:
        super().__init__(weights, rate)
        self._velocity = torch.zeros_like(weights)

    def step(self, clients: slice, gradient: Tensor) -> None:
        super().step(clients, self._velocity[clients].mul_(MOMENTUM).add_(gradient))


class Adam(Sgd):
    """Algorithm 1 of Kingma and Ba (2015). Each client counts its own steps."""

    def __init__(self, weights: Tensor, rate: float) -> None:
        super().__init__(weights, rate)
        self._mean, self._square = torch.zeros_like(weights), torch.zeros_like(weights)
        self._steps = torch.zeros(len(weights), *[1] * (weights.dim() - 1), dtype=torch.float64)

    def step(self, clients: slice, gradient: Tensor) -> None:
        steps = self._steps[clients].add_(1)
        mean = self._mean[clients].lerp_(gradient, 1 - BETAS[0])
        square = self._square[clients].mul_(BETAS[1])
        square.addcmul_(gradient, gradient, value=1 - BETAS[1])
        first, second = ((1 - beta**steps).to(mean.dtype) for beta in BETAS)
        scale = square.sqrt().mul_(first / second.sqrt()).add_(first * EPSILON)
        self._weights[clients].addcdiv_(mean, scale, value=-self._rate)


OPTIMIZERS: dict[str, type[Sgd]] = {"sgd": Sgd, "momentum": Momentum, "adam": Adam}
