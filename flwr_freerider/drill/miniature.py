"""A large model cut down around its probe, so that forging it takes a bounded time."""

import numpy as np

from flwr_freerider.detection.history import History
from flwr_freerider.detection.weights import Weights, as_matrix

# A forger who had only the probed block would fit it more closely than a real rider does.
WIDER = 4  # than the probed block, on each side


class Miniature(History):
    """A copy of the guard's history, whose probe reads the same weights in the cut model."""

    def __init__(self, history: History, model: Weights) -> None:
        super().__init__()
        self.restore(history.state())
        probe = super().probe(model)
        places = {key: _around(index, model[key]) for key, index in probe.items()}
        self._places = {key: at for key, at in places.items() if at.size < model[key].size}
        self._probe = probe | {
            key: np.searchsorted(at.ravel(), probe[key]) for key, at in self._places.items()
        }

    def probe(self, model: Weights) -> Weights:
        return self._probe

    def cut(self, model: Weights) -> Weights:
        return model | {key: model[key].take(at) for key, at in self._places.items()}


def _around(index: np.ndarray, array: np.ndarray) -> np.ndarray:
    """The flat indices, in rising order, of a rectangle that holds the probed one."""
    shape = as_matrix(array).shape
    rows, columns = map(_widened, np.divmod(index, shape[1]), shape)
    return np.asarray(rows[:, None] * shape[1] + columns) if array.ndim > 1 else rows


def _widened(lines: np.ndarray, side: int) -> np.ndarray:
    probed = np.unique(lines)
    others = np.setdiff1d(np.arange(min(side, WIDER * len(probed))), probed)
    return np.union1d(probed, others[: (WIDER - 1) * len(probed)])
