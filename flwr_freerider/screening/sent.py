"""What goes out to a node, as the adapters describe it and as the guard remembers it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.screening.codec import Tensors, readable

LARGEST_NORM = 1e15  # squares and their sums still fit single precision
SAMPLE = 1024


class Payload(NamedTuple):
    """The arrays in a message."""

    model: Tensors
    others: Sequence[Tensors] = ()
    markable: bool = True  # the adapter can swap arrays of the model


class Metadata(Protocol):
    @property
    def message_id(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Request:
    """One message on its way to a node."""

    node_id: int
    payload: Payload
    metadata: Metadata | None = None  # a grid writes the message's id here as it sends it


class Mark(NamedTuple):
    """The watermark on one array."""

    places: np.ndarray  # flat indices
    offsets: np.ndarray


class Overlap(NamedTuple):
    """A sample of one of a reply's arrays, and its dot products."""

    sample: np.ndarray
    with_sent: float
    with_itself: float
    moved: bool


@dataclass(frozen=True, eq=False)
class SentModel:
    """Nodes that were sent the same model share one of these."""

    keys: tuple[str, ...] = ()
    arrays: Weights = field(default_factory=dict)  # the readable ones, without marks
    weights: Weights = field(default_factory=dict)  # the comparable ones, as they were sent
    marks: dict[str, Mark] = field(default_factory=dict)
    in_place_of: "SentModel | None" = None  # the true model, if this is a damaged one

    @classmethod
    def of(cls, tensors: Tensors) -> "SentModel":
        arrays = readable(tensors)
        weights = {key: array for key, array in arrays.items() if length(array) < LARGEST_NORM}
        return cls(tuple(tensors), arrays, weights)

    @cached_property
    def matrices(self) -> list[str]:
        return weight_matrices(self.weights)

    @cached_property
    def unmarked(self) -> Weights:
        return {key: self.arrays[key] for key in self.weights}

    @cached_property
    def samples(self) -> Weights:
        return {key: sample(self.weights[key]) for key in self.matrices}

    @cached_property
    def energies(self) -> dict[str, float]:
        return {key: float(values @ values) for key, values in self.samples.items()}

    def overlap(self, key: str, array: np.ndarray) -> Overlap:
        compact = array.take(_places(array.size))
        own, sent = compact.astype(np.float64), self.samples[key]
        moved = own[0] != sent[0] or not (own == sent).all()
        return Overlap(compact, float(own.dot(sent)), float(own.dot(own)), bool(moved))


def length(array: np.ndarray) -> float:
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
