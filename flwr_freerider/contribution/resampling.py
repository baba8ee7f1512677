"""The server's loss on its examples, and means over resamples of them, which give the intervals.

Most figures in this package are arrays: the estimate first, and then one for each resample.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from flwr_freerider.detection.weights import Weights

RESAMPLES = 100
MOST_GROUPS = 2048  # more examples are resampled in groups, which bounds the memory
LARGEST = 1e20  # a larger loss counts as infinite, since its sums would overflow
MOST_METRICS = 4  # so few values are a loss with other figures, and no examples


class LossError(Exception):
    """The message completes "the loss function ..."."""


class CheckedLoss:
    """The user's function for one round, in which it must give as many losses each time."""

    def __init__(self, loss: Callable[[Weights], ArrayLike]) -> None:
        self._loss, self.length = loss, 0

    def __call__(self, model: Weights) -> np.ndarray:
        try:
            found = self._loss(model)
            values = len(found) if isinstance(found, tuple | list | dict) else 0
            if not 1 < values <= MOST_METRICS:
                losses = np.ravel(found.tolist() if hasattr(found, "tolist") else found).astype(
                    float
                )
                values = losses.size
        except Exception as error:  # the user's code must not cost the run
            raise LossError(f"failed with {type(error).__name__}: {error}") from error
        if 1 < values <= MOST_METRICS:
            raise LossError(
                f"gave {values} values, such as a loss and an accuracy. Return the loss alone, for "
                "each example or as one number"
            )
        if not (losses.size and (abs(losses) < LARGEST).all()):
            raise LossError("gave NaN, infinity or no value")
        if self.length not in (0, losses.size):
            raise LossError("changed the number of its values")
        self.length = losses.size
        return losses


def means(values: np.ndarray) -> np.ndarray:
    """Of a value for each example."""
    sums = np.bincount(np.arange(values.size) % MOST_GROUPS, values)
    return np.asarray(_weights(values.size) @ sums)


def spread(figures: np.ndarray) -> np.ndarray:
    """The standard error of the estimate."""
    return np.asarray(figures[..., 1:].std(axis=-1, ddof=1))


@lru_cache(maxsize=2)
def _weights(examples: int) -> np.ndarray:
    """A Bayesian bootstrap. It is the same in every round, as the examples are."""
    sizes = np.bincount(np.arange(examples) % MOST_GROUPS)
    draws = np.random.default_rng(0).exponential(size=(RESAMPLES, len(sizes)))
    weights = np.vstack([np.ones(len(sizes)), draws])
    return np.asarray(weights / (weights @ sizes)[:, None])
