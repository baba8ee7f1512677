"""What updates do to each example's loss shows which of them are copies, and which do nothing."""

import numpy as np

from flwr_freerider.detection.geometry import norm, unit

COPY, OTHERS_APART = 0.15, 4  # a distance, and how many times as far the next update must be
FELT = 0.2  # of the others' usual effect


def copies(effects: np.ndarray) -> np.ndarray:
    """For each update, how many have the same effect, itself included.

    Noise that is added to a copy hardly changes its effect.
    """
    directions = unit(effects)
    distances = np.sqrt(np.maximum(2 - 2 * directions @ directions.T, 0))
    np.fill_diagonal(distances, 0)
    nearest_other = np.where(distances < COPY, np.inf, distances).min(axis=1, keepdims=True)
    is_copy = distances <= np.minimum(COPY, nearest_other / OTHERS_APART)
    return np.where(np.isfinite(nearest_other[:, 0]), is_copy.sum(axis=1), 1)


def are_felt(effects: np.ndarray) -> np.ndarray:
    """Whether each update moves the examples' losses as training does. Noise as large does not."""
    sizes = norm(effects)
    return np.asarray(sizes >= FELT * np.quantile(sizes, 0.5, method="higher"))
