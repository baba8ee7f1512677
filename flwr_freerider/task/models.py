"""The built-in models, the user's own, and moving weights in and out of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from inspect import signature

import numpy as np
import torch
from torch import nn

from flwr_freerider import plugins
from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.devices import exact, inputs_on, seeded
from flwr_freerider.task.samples import Samples

Shape = tuple[int, ...]
EVALUATION_BATCH = 100  # larger batches of convolutions fall out of the processor's cache
LARGE_BATCH_VALUES = 2**19  # on a GPU or in dense layers, a batch's inputs hold up to this many
DENSE_PARTS = (nn.Sequential, nn.Flatten, nn.Linear, nn.ReLU)


def linear(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))


def mlp(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), 64), nn.ReLU(), nn.Linear(64, classes)
    )


def convnet(
    shape: Shape, classes: int, channels: tuple[int, int], hidden: int, regularised: bool = False
) -> nn.Module:
    """Two 5x5 convolutions with pooling, then two dense layers."""
    if len(shape) != 3 or min(shape[1:]) < 4:
        raise FreeRiderError(f"a CNN needs images of 4x4 or more, not examples of shape {shape}")
    padding = 2 if min(shape[1:]) < 16 else 0
    layers: list[nn.Module] = []
    depth, *sides = shape
    for width in channels:
        layers.append(nn.Conv2d(depth, width, 5, padding=padding))
        layers += [nn.BatchNorm2d(width)] * regularised
        # Pooling first gives the same result as ReLU first, on a quarter of the values.
        layers += [nn.MaxPool2d(2), nn.ReLU()]
        depth, sides = width, [(side + 2 * padding - 4) // 2 for side in sides]
    layers += [nn.Flatten(), nn.Linear(depth * math.prod(sides), hidden), nn.ReLU()]
    layers += [nn.Dropout(0.25)] * regularised
    return nn.Sequential(*layers, nn.Linear(hidden, classes))


def resnet18(shape: Shape, classes: int) -> nn.Module:
    """With the stem for small images, and GroupNorm, since batch statistics differ by client."""
    from torchvision import models

    if len(shape) != 3:
        raise FreeRiderError(f"a ResNet needs images, not examples of shape {shape}")
    model: nn.Module = models.resnet18(num_classes=classes, norm_layer=partial(nn.GroupNorm, 2))
    model.conv1 = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False)
    model.maxpool = nn.Identity()
    return model


MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "linear": linear,
    "mlp": mlp,
    "cnn": lambda shape, classes: convnet(shape, classes, (10, 20), 50),
    "cnn-bn": lambda shape, classes: convnet(shape, classes, (10, 20), 50, regularised=True),
    "moon-cnn": lambda shape, classes: convnet(shape, classes, (32, 64), 512),
    "resnet18": resnet18,
}


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build the same model on the server and on a client."""

    name: str
    input_shape: Shape
    classes: int
    projection_dim: int = 0

    def build(self, weights: Weights | None = None) -> nn.Module:
        if self.name in MODELS:
            model = MODELS[self.name](self.input_shape, self.classes)
        else:
            model = self._build_own()
        if self.projection_dim:
            name, head = output_layer(model)
            width, dim = head.in_features, self.projection_dim
            projection = (nn.Linear(width, width), nn.ReLU(), nn.Linear(width, dim))
            projected = nn.Sequential(*projection, nn.Linear(dim, head.out_features))
            if not name:
                model = projected
            else:
                model.set_submodule(name, projected)
        if weights is not None:
            _load(model, weights)
        return model

    def scratch(self, weights: Weights | None = None, device: str = "cpu") -> nn.Module:
        """A model to evaluate with at once. The next call reuses it, since building is slow."""
        model = _scratch_model(self, device)
        if weights is not None:
            _load(model, weights)
        return model

    def _build_own(self) -> nn.Module:
        if not plugins.is_plugin(self.name):
            raise FreeRiderError(
                f"unknown model {self.name!r}: choose from {', '.join(MODELS)} or module:factory"
            )
        known = {"input_shape": self.input_shape, "num_classes": self.classes}
        try:
            factory = plugins.resolve(self.name)
            model = factory(
                **{k: v for k, v in known.items() if k in signature(factory).parameters}
            )
        except Exception as error:
            raise FreeRiderError(f"cannot build the model {self.name!r}: {error}") from error
        if not isinstance(model, nn.Module):
            raise FreeRiderError(f"{self.name} returned {type(model).__name__}, not a torch Module")
        return model

    def initial_weights(self, seed: int) -> Weights:
        """Fresh weights, once a trial pass has shown that the model fits the data."""
        with seeded(seed), torch.no_grad():
            model = self.build().eval()
            try:
                shape = tuple(model(torch.zeros(2, *self.input_shape)).shape)
            except Exception as error:
                raise FreeRiderError(
                    f"the model {self.name!r} cannot take examples of shape {self.input_shape}: "
                    f"{error}"
                ) from error
        if len(shape) != 2 or shape[1] < self.classes:
            raise FreeRiderError(
                f"the model {self.name!r} gives outputs of shape {shape[1:]}, but the data has "
                f"{self.classes} classes"
            )
        return weights_of(model)


@lru_cache(maxsize=4)
def _scratch_model(architecture: Architecture, device: str) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        model = architecture.build().to(device).eval()
        if architecture.name in MODELS:
            # Much faster pooling, but a user's own `view` could not take the layout.
            model.to(memory_format=torch.channels_last)
    return model


def _load(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})


def output_layer(model: nn.Module) -> tuple[str, nn.Linear]:
    dense = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not dense:
        raise FreeRiderError(
            "MOON, wef and the projection head need a model that ends in nn.Linear"
        )
    return dense[-1]


def weights_of(model: nn.Module) -> Weights:
    return {key: value.cpu().contiguous().numpy() for key, value in model.state_dict().items()}


def outputs_of(model: nn.Module, samples: Samples, device: str) -> torch.Tensor:
    size = EVALUATION_BATCH
    if device == "cuda" or all(type(part) in DENSE_PARTS for part in model.modules()):
        size = max(size, LARGE_BATCH_VALUES // math.prod(samples.x.shape[1:]))
    batches = (samples[start : start + size] for start in range(0, len(samples), size))
    with torch.no_grad(), exact(device):
        return torch.cat([model(inputs_on(device, batch)) for batch in batches])


def accuracy(
    architecture: Architecture, weights: Weights, samples: Samples, device: str = "cpu"
) -> float:
    predicted = outputs_of(architecture.scratch(weights, device), samples, device).argmax(dim=1)
    return float((predicted.cpu().numpy() == samples.y).mean())


def losses(
    architecture: Architecture, weights: Weights, samples: Samples, device: str = "cpu"
) -> np.ndarray:
    """Each example's cross-entropy."""
    outputs = outputs_of(architecture.scratch(weights, device), samples, device).cpu()
    return nn.functional.cross_entropy(
        outputs, torch.tensor(samples.y).long(), reduction="none"
    ).numpy()


@torch.enable_grad()
def input_slopes(
    architecture: Architecture, weights: Weights, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """The gradient of the cross-entropy by the inputs."""
    inputs = torch.tensor(x, requires_grad=True)
    loss = nn.functional.cross_entropy(architecture.scratch(weights)(inputs), torch.tensor(y))
    return torch.autograd.grad(loss, inputs)[0].contiguous().numpy()
