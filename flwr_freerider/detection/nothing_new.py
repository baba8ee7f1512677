"""The nothing-new test: could this reply have been made from the models that were sent alone?"""

from collections.abc import Sequence

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.layer import SINGLE_PRECISION, Layer, orthonormal, outside, row_rms
from flwr_freerider.detection.weights import Weights, as_matrix, is_trainable

ROUNDING = 4 * SINGLE_PRECISION  # of a few arithmetic operations
HALF_PRECISION_FLOOR = 2**-25  # half the smallest float16


def constant(layer: Layer) -> np.ndarray:
    return np.asarray((layer.reply == layer.reply[:, :1]).all(axis=1) & (layer.change > 0))


def unchanged(layer: Layer) -> np.ndarray:
    """Equal to what was sent, but for rounding to the reply's own precision."""
    same = layer.change <= ROUNDING * layer.size
    for row in np.flatnonzero(layer.precision > SINGLE_PRECISION):
        half_step = np.abs(layer.reply[row]) * layer.precision[row] / 2 + HALF_PRECISION_FLOOR
        same[row] |= (np.abs(layer.delta[row]) <= half_step).all()
    return np.asarray(same)


def wholly_unchanged(update: Update) -> bool:
    """Whether the weights outside the probe are unchanged too. A sparse update may miss it."""
    for key, sent in update.sent.items():
        if is_trainable(key, sent) and not np.array_equal(sent, reply := update.reply[key]):
            halved = reply.dtype == np.float16 or (reply.astype(np.float16) == reply).all()
            before = sent.astype(np.float16) if halved else sent
            if np.abs(reply - before).max() > ROUNDING * max(float(np.abs(sent).max()), 0.1):
                return False
    return True


def blend_basis(history: History, key: str, sent: np.ndarray) -> np.ndarray:
    """Every shift and scaling of the model and, if they were marked, blend with earlier ones.

    Without marks, slow full-batch training can be a blend of earlier steps to the last bit.
    """
    vectors = [np.ones_like(sent), sent]
    if history.versions and key in history.versions[-1].marks:
        earlier = list(history.versions)[-2::-1]
        vectors += [sent - v.sent(key) for v in earlier if key in v.marks or v is earlier[-1]]
    return orthonormal(vectors)


def explained(layer: Layer, rest: np.ndarray) -> np.ndarray:
    """A change well above rounding, of which the unexplained rest is only rounding."""
    rounding = ROUNDING * layer.size + 1e-5 * layer.change
    novelty = row_rms(rest)
    return np.asarray((novelty <= rounding) & (novelty < 0.002 * layer.change))


class Remixes:
    """Finds updates whose rows are mixes of a global step's rows, as a truncated SVD's are.

    Real updates can lie in the true step's row space, but the marks tilt that of the step that
    clients see. Testing takes a layer whose shorter side is wholly probed.
    """

    def __init__(self, history: History, model: Weights) -> None:
        self._versions = {version.number: version for version in history.versions}
        marks = history.versions[-1].marks if history.versions else {}
        self._shapes = {
            key: index.shape
            for key, index in history.probe(model).items()
            if key in marks and min(as_matrix(model[key]).shape) == len(index) <= index.shape[1] / 2
        }
        self._key = max(self._shapes, key=lambda key: marks[key].size, default=None)
        self._bases: dict[int, np.ndarray] = {}

    def found(self, layers: Sequence[Layer], last_seen: Sequence[int]) -> np.ndarray:
        """A client's step starts at the version before, or at the last one that it trained on."""
        remixed = np.zeros(len(last_seen), bool)
        for layer in (layer for layer in layers if layer.key == self._key):
            # One sum of the rows stands for them all.
            sums = np.cos(np.arange(layer.shape[0])) @ layer.delta.reshape(-1, *layer.shape)
            sums /= np.sqrt(layer.shape[0] / 2)
            for start in {max(self._versions) - 1, *last_seen} & self._versions.keys():
                rest = outside(sums, self._basis(layer.key, start))
                remixed |= explained(layer, rest) & (row_rms(sums) > 100 * row_rms(rest))
        return remixed

    def _basis(self, key: str, start: int) -> np.ndarray:
        if start not in self._bases:
            step = self._versions[max(self._versions)].sent(key) - self._versions[start].sent(key)
            rows = step.reshape(self._shapes[key]).astype(np.float64)
            self._bases[start] = np.linalg.qr(rows.T).Q.T * step.any()
        return self._bases[start]
