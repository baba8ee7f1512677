"""What goes out to a node, as the adapters describe it and as the guard remembers it."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.gate.rung import Rung
from flwr_freerider.screening.codec import Tensors, readable

LARGEST_NORM = 1e15  # squares and their sums still fit single precision
SAMPLE = 1024


class Metadata(Protocol):
    @property
    def message_id(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Request:
    """One message on its way to a node."""

    node_id: int
    model: Tensors
    metadata: Metadata | None = None  # a grid writes the message's id here as it sends it
    other_arrays: Tensors = field(default_factory=dict)  # by their places, if they may be withheld


class Swap(NamedTuple):
    """The arrays that a node is sent in place of its request's."""

    model: Tensors
    other_arrays: Tensors


@dataclass(frozen=True, eq=False)
class SentModel:
    """A model that went out. Nodes that were sent the same one share this object."""

    arrays: Weights = field(default_factory=dict)  # the readable ones
    weights: Weights = field(default_factory=dict)  # those of them that replies are compared with
    rung: Rung | None = None  # if it is an earlier model, for a node that is held back
    tensors: Tensors = field(default_factory=dict)

    @classmethod
    def of(cls, tensors: Tensors, rung: Rung | None = None) -> "SentModel":
        arrays = readable(tensors)
        weights = {key: array for key, array in arrays.items() if norm_of(array) < LARGEST_NORM}
        return cls(arrays, weights, rung, tensors)

    @cached_property
    def matrices(self) -> list[str]:
        return weight_matrices(self.weights)


def norm_of(array: np.ndarray) -> float:
    """The Euclidean norm of an array of any shape and number type."""
    flat = array.ravel(order="K")
    if flat.dtype.char not in "fd":
        flat = flat.astype(np.float32 if flat.itemsize < 8 else np.float64)
    return math.sqrt(np.vdot(flat, flat))


def sample(array: np.ndarray) -> np.ndarray:
    """The same few entries of every array of this size."""
    return array.take(_places(array.size)).astype(np.float64)


@lru_cache(maxsize=1024)
def _places(size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(size, min(size, SAMPLE), replace=False))
