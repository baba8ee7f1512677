"""Layers that run and update many clients' copies at once.

Dense activations are (client, batch, feature). Images travel between convolutions as
(batch, client * channel, height, width), channels last, which is what a grouped convolution takes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

aten = torch.ops.aten


class StackedLayer:
    def __init__(self, name: str, module: nn.Module, stack: dict[str, Tensor], first: bool) -> None:
        self.keys = [f"{name}.{part}" for part, _ in module.named_parameters()]
        self.parameters = [stack[key] for key in self.keys]
        self.first = first  # no weights come before it, so its input needs no gradient

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def descend(self, gradient: Tensor) -> Tensor:
        """Subtract the weights' gradient from them, and return the input's."""
        raise NotImplementedError

    def weights(self) -> dict[str, np.ndarray]:
        return {
            key: value.cpu().contiguous().numpy()
            for key, value in zip(self.keys, self.parameters, strict=True)
        }


class Dense(StackedLayer):
    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        self.weight, self.bias = (value[: len(x)] for value in self.parameters)
        return torch.baddbmm(self.bias.unsqueeze(1), x, self.weight.mT)

    def descend(self, gradient: Tensor) -> Tensor:
        below = gradient if self.first else torch.bmm(gradient, self.weight)
        self.weight.baddbmm_(gradient.mT, self.x, alpha=-1)
        self.bias.sub_(gradient.sum(dim=1))
        return below


class Convolution(StackedLayer):
    def __init__(self, name: str, module: nn.Conv2d, stack: dict[str, Tensor], first: bool) -> None:
        super().__init__(name, module, stack, first)
        self.padding = module.padding
        self.parameters[0] = self.parameters[0].movedim(2, -1).contiguous().movedim(-1, 2)

    def forward(self, x: Tensor) -> Tensor:
        if self.first:
            x = _to_images(x)
        self.x, self.clients = x, x.shape[1] // self.parameters[0].shape[2]
        self.weight, self.bias = (value[: self.clients].flatten(0, 1) for value in self.parameters)
        return functional.conv2d(x, self.weight, self.bias, 1, self.padding, 1, self.clients)

    def descend(self, gradient: Tensor) -> Tensor:
        geometry = ([1, 1], self.padding, [1, 1], False, [0, 0], self.clients)
        below, for_weight, for_bias = aten.convolution_backward(
            gradient, self.x, self.weight, self.bias.shape, *geometry, [not self.first, True, True]
        )
        self.weight.sub_(for_weight)
        self.bias.sub_(for_bias)
        return gradient if self.first else below


class Pooling(StackedLayer):
    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        pooled, self.winners = functional.max_pool2d_with_indices(x, 2)
        return pooled

    def descend(self, gradient: Tensor) -> Tensor:
        geometry = ([2, 2], [2, 2], [0, 0], [1, 1], False)
        below: Tensor = aten.max_pool2d_with_indices_backward(
            gradient, self.x, *geometry, self.winners
        )
        return below


class Rectifier(StackedLayer):
    def forward(self, x: Tensor) -> Tensor:
        self.output = x.relu_()
        return x

    def descend(self, gradient: Tensor) -> Tensor:
        below: Tensor = aten.threshold_backward(gradient, self.output, 0)
        return below


class Flatten(StackedLayer):
    def __init__(self, name: str, module: nn.Module, stack: dict[str, Tensor], first: bool) -> None:
        super().__init__(name, module, stack, first)
        self.channels = [value.shape[1] for value in stack.values() if value.dim() == 5]

    def forward(self, x: Tensor) -> Tensor:
        if not self.first:
            x = x.unflatten(1, (-1, self.channels[-1])).transpose(0, 1)
        self.shape = x.shape
        return x.flatten(2)

    def descend(self, gradient: Tensor) -> Tensor:
        return gradient if self.first else _to_images(gradient.reshape(self.shape))


def _to_images(x: Tensor) -> Tensor:
    """(client, batch, channel, height, width) to what a grouped convolution takes."""
    channels_last = x.permute(1, 3, 4, 0, 2).clone(memory_format=torch.contiguous_format)
    return channels_last.flatten(3).permute(0, 3, 1, 2)


LAYERS: dict[type, type[StackedLayer]] = {
    nn.Linear: Dense,
    nn.Conv2d: Convolution,
    nn.MaxPool2d: Pooling,
    nn.ReLU: Rectifier,
    nn.Flatten: Flatten,
}


def stack_layer(
    name: str, module: nn.Module, stack: dict[str, Tensor], first: bool
) -> StackedLayer:
    return LAYERS[type(module)](name, module, stack, first)
