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

    def begin(self, inputs: Tensor) -> None:
        """Get ready for a stretch of steps on these (client, step, example, ...) model inputs."""

    def end(self) -> None:
        """Finish the stretch."""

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
    def begin(self, inputs: Tensor) -> None:
        self.weight, bias = (value[: len(inputs)] for value in self.parameters)
        self.transposed, self.bias = self.weight.mT, bias.unsqueeze(1)

    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        return torch.baddbmm(self.bias, x, self.transposed)

    def descend(self, gradient: Tensor) -> Tensor:
        below = torch.bmm(gradient, self.weight)
        self.weight.baddbmm_(gradient.mT, self.x, alpha=-1)
        self.bias.sub_(gradient.sum(dim=1, keepdim=True))
        return below


class InputDense(Dense):
    """A first layer's inputs are known ahead, so its wide weights are touched once a stretch.

    A step with gradient g on inputs x moves the output for later inputs y by -(y·x + 1)g, where
    the 1 is the bias. So each step corrects the outputs, and the weights catch up at the end.
    """

    def begin(self, inputs: Tensor) -> None:
        super().begin(inputs)
        x = inputs.flatten(3).flatten(1, 2)
        self.outputs = super().forward(x)
        self.batches = iter(self.outputs.chunk(inputs.shape[1], dim=1))
        kernel = torch.bmm(x, x.mT).add_(1) if inputs.shape[1] > 1 else None
        self.kernels = iter(() if kernel is None else kernel.chunk(inputs.shape[1], dim=2)[:-1])
        self.gradients: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        return next(self.batches).contiguous()

    def descend(self, gradient: Tensor) -> Tensor:
        self.gradients.append(gradient)
        if (kernel := next(self.kernels, None)) is not None:
            self.outputs.baddbmm_(kernel, gradient, alpha=-1)
        return gradient

    def end(self) -> None:
        gradients = torch.cat(self.gradients, dim=1)
        self.weight.baddbmm_(gradients.mT, self.x, alpha=-1)
        self.bias.sub_(gradients.sum(dim=1, keepdim=True))


class Convolution(StackedLayer):
    def __init__(self, name: str, module: nn.Conv2d, stack: dict[str, Tensor], first: bool) -> None:
        super().__init__(name, module, stack, first)
        self.padding = module.padding
        self.parameters[0] = self.parameters[0].movedim(2, -1).contiguous().movedim(-1, 2)

    def begin(self, inputs: Tensor) -> None:
        self.clients = len(inputs)
        self.weight, self.bias = (value[: self.clients].flatten(0, 1) for value in self.parameters)

    def forward(self, x: Tensor) -> Tensor:
        self.x = _to_images(x) if self.first else x
        return functional.conv2d(self.x, self.weight, self.bias, 1, self.padding, 1, self.clients)

    def descend(self, gradient: Tensor) -> Tensor:
        geometry = ([1, 1], self.padding, [1, 1], False, [0, 0], self.clients)
        below, for_weight, for_bias = aten.convolution_backward(
            gradient, self.x, self.weight, self.bias.shape, *geometry, [not self.first, True, True]
        )
        self.weight.sub_(for_weight)
        self.bias.sub_(for_bias)
        return gradient if self.first else below


class PatchConvolution(StackedLayer):
    """A product of the weights with each image's patches, since cuDNN is slow with many groups."""

    def __init__(self, name: str, module: nn.Conv2d, stack: dict[str, Tensor], first: bool) -> None:
        super().__init__(name, module, stack, first)
        self.side, self.padding = module.kernel_size[0], int(module.padding[0])

    def begin(self, inputs: Tensor) -> None:
        weight, bias = (value[: len(inputs)] for value in self.parameters)
        self.weight, self.bias = weight.flatten(2), bias.unsqueeze(2)

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(0, 1) if self.first else x.unflatten(1, (len(self.weight), -1))
        self.size = x.shape[3:]
        if self.padding:
            x = functional.pad(x, [self.padding] * 4)
        height, width = (length - self.side + 1 for length in x.shape[3:])
        windows = x.unfold(3, height, 1).unfold(4, width, 1)
        self.patches = windows.reshape(*x.shape[:2], -1, height * width)
        return (self.weight @ self.patches).add_(self.bias).view(len(x), -1, height, width)

    def descend(self, gradient: Tensor) -> Tensor:
        below = gradient
        gradient = gradient.reshape(*self.patches.shape[:2], -1, self.patches.shape[3])
        if not self.first:
            by_patch = (self.weight.mT @ gradient).flatten(1, 2)
            below = functional.fold(by_patch, self.size, self.side, padding=self.padding)
        self.weight.sub_((gradient @ self.patches.mT).sum(dim=0))
        self.bias.sub_(gradient.sum(dim=(0, 3)).unsqueeze(2))
        return below


class Pooling(StackedLayer):
    def forward(self, x: Tensor) -> Tensor:
        self.x = x
        pooled, self.winners = functional.max_pool2d_with_indices(x, [2, 2])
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
        below: Tensor = aten.threshold_backward.default(gradient, self.output, 0)
        return below


class Flatten(StackedLayer):
    def __init__(self, name: str, module: nn.Module, stack: dict[str, Tensor], first: bool) -> None:
        super().__init__(name, module, stack, first)
        self.channels = [value.shape[1] for value in stack.values() if value.dim() == 5]

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(1, (-1, self.channels[-1])).transpose(0, 1)
        self.shape = x.shape
        return x.flatten(2)

    def descend(self, gradient: Tensor) -> Tensor:
        return _to_images(gradient.reshape(self.shape))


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
GPU_LAYERS = LAYERS | {nn.Conv2d: PatchConvolution}


def stack_layer(
    name: str, module: nn.Module, stack: dict[str, Tensor], first: bool, device: str
) -> StackedLayer:
    kinds = GPU_LAYERS if device == "cuda" else LAYERS
    kind = InputDense if first and isinstance(module, nn.Linear) else kinds[type(module)]
    return kind(name, module, stack, first)
