"""Telling what a model's arrays are from their names and shapes alone."""

import numpy as np

Weights = dict[str, np.ndarray]


def is_trainable(key: str, array: np.ndarray) -> bool:
    """False for counters and running statistics, as far as names and shapes tell."""
    statistic = any(word in key for word in ("running_", "moving_"))
    return array.dtype.kind == "f" and array.ndim > 0 and array.size > 0 and not statistic


def weight_matrices(weights: Weights) -> list[str]:
    """The trainable arrays with two or more axes, or the vectors of a model that has none."""
    keys = [key for key, array in weights.items() if is_trainable(key, array)]
    return [key for key in keys if weights[key].ndim > 1] or keys


def as_matrix(array: np.ndarray) -> np.ndarray:
    """Units along one side. PyTorch puts a kernel's units first, and Keras last."""
    if array.shape[0] >= array.shape[-1]:
        return array.reshape(array.shape[0], -1)
    return array.reshape(-1, array.shape[-1])


def biases(model: Weights, head: str) -> list[str]:
    """Vectors that come after the head and fit a side of it."""
    keys, sides = list(model), {1, *model[head].shape}
    return [
        key
        for key in keys[keys.index(head) + 1 :]
        if is_trainable(key, model[key]) and model[key].ndim == 1 and len(model[key]) in sides
    ]
