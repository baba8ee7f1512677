"""Small models that really train, one for each kind that users bring.

A model has `initial()`, and `fit(weights, partition, rng)`, which gives new weights and a count.
"""

import warnings
from functools import cache

import numpy as np
import torch
from sklearn import datasets, linear_model
from torch import nn
from torch.nn import functional


@cache
def data(name):
    if name == "tokens":
        tokens = np.random.default_rng(0).zipf(1.3, (600, 6)) % 2000
        return tokens, tokens[:, 0] % 4
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = (x / 16 if name == "digits" else (x - x.mean(axis=0)) / x.std(axis=0)).astype(np.float32)
    return x, (y / 100).astype(np.float32) if name == "diabetes" else y


@cache
def share(name, partition):
    """Shares differ in size, and each leans towards one label."""
    x, y = data(name)
    rng = np.random.default_rng(partition)
    odds = 1 + 4 * (y == rng.choice(y))
    rows = rng.choice(len(y), 40 + 8 * (partition % 4), replace=False, p=odds / odds.sum())
    return x[rows], y[rows]


class Softmax:
    """Plain NumPy, for tests in which the model does not matter."""

    def initial(self):
        weight = np.random.default_rng(0).normal(0, 0.1, (10, 64))
        return {"weight": weight.astype(np.float32), "bias": np.zeros(10, np.float32)}

    def fit(self, weights, partition, rng):
        x, y = share("digits", partition)
        weight, bias = (np.array(array, np.float32) for array in weights.values())
        for batch in np.array_split(rng.permutation(len(y)), 4):
            logits = x[batch] @ weight.T + bias
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            error = odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[y[batch]]
            weight -= 0.03 * error.T @ x[batch]
            bias -= 0.03 * error.sum(axis=0)
        return dict(zip(weights, (weight, bias), strict=True)), len(y)


class Torch:
    def __init__(self, build, data="digits", loss=functional.cross_entropy, rate=0.1, half=False):
        self.build, self.data, self.loss, self.rate, self.half = build, data, loss, rate, half

    def initial(self):
        torch.manual_seed(0)
        self.network = self.build()
        return self.read()

    def fit(self, weights, partition, rng):
        self.write(weights)
        x, y = map(torch.from_numpy, share(self.data, partition))
        trainable = [p for p in self.network.parameters() if p.requires_grad]
        for batch in np.array_split(rng.permutation(len(y)), 3):
            loss = self.loss(self.network(x[batch]), y[batch])
            for weight, slope in zip(trainable, torch.autograd.grad(loss, trainable), strict=True):
                weight.data.add_(slope, alpha=-self.rate)
        return self.read(), len(y)

    def read(self):
        state = self.network.state_dict()
        return {k: (v.half() if self.half else v).numpy().copy() for k, v in state.items()}

    def write(self, weights):
        pairs = zip(self.network.state_dict(), weights.values(), strict=True)
        self.network.load_state_dict({key: torch.tensor(array) for key, array in pairs})


class KerasOrdered(Torch):
    """As `get_weights()` gives them: no names, units on the last axis, and no batch counter."""

    def read(self):
        arrays = [array.T for array in super().read().values() if array.ndim]
        return {str(position): array for position, array in enumerate(arrays)}

    def write(self, weights):
        tensors = [tensor for tensor in self.network.state_dict().values() if tensor.ndim]
        for tensor, array in zip(tensors, weights.values(), strict=True):
            tensor.copy_(torch.tensor(array.T))


class ScikitLearn:
    def __init__(self, build, data="digits", outputs=10):
        self.build, self.data, self.outputs = build, data, outputs

    def initial(self):
        features = data(self.data)[0].shape[1]
        return {"coef": np.zeros((self.outputs, features)), "intercept": np.zeros(self.outputs)}

    def fit(self, weights, partition, rng):
        x, y = share(self.data, partition)
        # Every client needs every class, or its coefficients would have another shape.
        first = np.unique(data(self.data)[1], return_index=True)[1]
        x, y = np.vstack([x, data(self.data)[0][first]]), np.append(y, data(self.data)[1][first])
        model = self.build()
        model.coef_, model.intercept_ = (np.array(array, float) for array in weights.values())
        with warnings.catch_warnings(action="ignore"):
            model.fit(x.astype(float), y)
        return dict(zip(weights, (model.coef_, model.intercept_), strict=True)), len(y)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(64, 64).requires_grad_(False)
        self.down, self.up = nn.Linear(64, 8, bias=False), nn.Linear(8, 64, bias=False)
        nn.init.zeros_(self.up.weight)
        self.head = nn.Linear(64, 10).requires_grad_(False)

    def forward(self, x):
        return self.head(torch.relu(self.backbone(x) + self.up(self.down(x))))


def mlp(*sizes):
    return lambda: nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))


def cnn():
    convolution = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU()]
    return nn.Sequential(*convolution, nn.Flatten(), nn.Linear(216, 10))


def embeddings():
    return nn.Sequential(nn.EmbeddingBag(2000, 16, sparse=True), nn.Linear(16, 4))


def binary(logits, y):
    return functional.binary_cross_entropy_with_logits(logits[:, 0], y.float())


def squared(outputs, y):
    return functional.smooth_l1_loss(outputs[:, 0], y)


MODELS = {
    "batch-norm": Torch(cnn),
    "keras-ordered": KerasOrdered(cnn),
    "float16": Torch(mlp(64, 32, 10), half=True),
    "single-output": Torch(mlp(30, 32, 1), "breast_cancer", binary),
    "regression": Torch(mlp(10, 64, 1), "diabetes", squared, rate=0.03),
    "sparse-embeddings": Torch(embeddings, "tokens", rate=0.5),
    "adapters": Torch(Adapted, rate=0.5),
    "few-dozen": Torch(mlp(4, 5, 3), "iris"),
    "sklearn": ScikitLearn(lambda: linear_model.LogisticRegression(warm_start=True, max_iter=2)),
    "sklearn-converged": ScikitLearn(lambda: linear_model.LogisticRegression(warm_start=True)),
    "sklearn-refit": ScikitLearn(linear_model.RidgeClassifier),
    "sklearn-binary": ScikitLearn(
        lambda: linear_model.LogisticRegression(warm_start=True), "breast_cancer", outputs=1
    ),
}
