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
"""Give this as `decode=` if your clients send their trained model minus the one they were sent.

Examples:
    >>> import numpy as np
    >>> from flwr_freerider import FreeRiderGuard, from_changes
    >>> guard = FreeRiderGuard(decode=from_changes)
    >>> from_changes({"w": np.ones(2)}, {"w": np.array([0.5, -0.5])})
    {'w': array([1.5, 0.5])}
"""


def from_gradients(learning_rate: float) -> Decoder:
    """Make a value for `decode=`, if your clients send gradients.

    Args:
        learning_rate: The size of the server's step. Give 1 if clients send the model that they
            were sent minus their trained one.

    Examples:
        >>> decode = from_gradients(0.5)
        >>> decode({"w": np.ones(2)}, {"w": np.array([1.0, -1.0])})
        {'w': array([0.5, 1.5])}
    """
    if not isinstance(learning_rate, int | float) or not 0 < learning_rate < math.inf:
        raise FreeRiderError(f"learning_rate must be a positive number, not {learning_rate!r}")
    return Step(-learning_rate)
