"""A round's model, and the directions in which the server tries its loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from flwr_freerider.detection.weights import Weights, biases, is_trainable, weight_matrices


@dataclass(frozen=True, eq=False)
class Axis:
    """The way from one model to another. It is worked out array by array, to spare memory."""

    start: Weights | None  # None stands for zeros
    end: Weights
    keys: Sequence[str]

    def __getitem__(self, key: str) -> np.ndarray:
        end = self.end[key]
        start = 0 if self.start is None else self.start[key]
        return np.asarray(np.subtract(end, start, dtype=np.result_type(end, np.float32)))

    def dot(self, other: "Axis") -> float:
        return sum(float(np.vdot(self[key], other[key])) for key in self.keys if key in other.keys)

    @cached_property
    def norm(self) -> float:
        return math.sqrt(self.dot(self))


@dataclass(frozen=True)
class Landscape:
    """No axis here is zero.

    Attributes:
        known: The directions that any rider has too.
        updates: Each member's.
        offsets: A member's change of the head's bias. An update from skewed data mostly shifts the
            outputs towards its own classes, which would hide what else it holds.
        ridge: As a share of the round's steepest slope. A half keeps a gain within about two steps.
    """

    model: Weights
    known: list[Axis]
    updates: dict[str, Axis]
    offsets: dict[str, Axis] = field(default_factory=dict)
    ridge: float = 0.5


def of_network(
    model: Weights, earlier: Sequence[Weights], replies: Mapping[str, Weights]
) -> Landscape:
    """The model and its steps from the `earlier` ones are known. The latest of those is first."""
    keys = _trained(model, list(replies.values()))
    earlier = [
        old for old in earlier if all(np.shape(old.get(k, ())) == model[k].shape for k in keys)
    ]
    known = [Axis(older, newer, keys) for newer, older in pairwise([model, *earlier])]
    bias = [key for key in biases(model, keys[-1])[-1:] if key not in keys] if keys else []

    def axes(keys: Sequence[str]) -> dict[str, Axis]:
        found = {member: Axis(model, reply, keys) for member, reply in replies.items()}
        return {member: axis for member, axis in found.items() if axis.norm}

    known = [axis for axis in [*known, Axis(None, model, keys)] if axis.norm]
    return Landscape(model, known, axes(keys), axes(bias))


def _trained(model: Weights, replies: list[Weights]) -> list[str]:
    """The weight matrices that change, or else the vectors.

    Without names, a bias cannot be told from a running variance, which must not be extrapolated.
    """
    keys = [key for key, array in model.items() if is_trainable(key, array)]
    changed = (key for key in keys if any(not np.array_equal(r[key], model[key]) for r in replies))
    return weight_matrices({key: model[key] for key in changed})
