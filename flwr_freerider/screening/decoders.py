"""Ready-made values for `decode=`, for clients that send something other than their weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.weights import Weights
from flwr_freerider.errors import FreeRiderError

Decoder = Callable[[Weights, Weights], Mapping[str, np.ndarray] | Sequence[np.ndarray]]


@dataclass(frozen=True)
class Step:
    """Reads a reply as a step from the sent model: weights = sent + scale × reply."""

    scale: float

    def __call__(self, sent: Weights, reply: Weights) -> Weights:
        return {
            key: sent[key] + self.scale * step
            for key, step in reply.items()
            if key in sent and step.shape == sent[key].shape and step.dtype.kind == "f"
        }


from_changes = Step(1.0)


def from_gradients(learning_rate: float) -> Decoder:
    """For clients that send gradients, or with a rate of 1, the sent model minus their own.

    >>> from_gradients(0.5)({"w": np.ones(2)}, {"w": np.array([1.0, -1.0])})
    {'w': array([0.5, 1.5])}
    """
    if not isinstance(learning_rate, int | float) or not 0 < learning_rate < math.inf:
        raise FreeRiderError(f"learning_rate must be a positive number, not {learning_rate!r}")
    return Step(-learning_rate)
