"""The nothing-new test: could this reply have been made from the models that were sent alone?"""

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.layer import SINGLE_PRECISION, Layer, orthonormal, outside, row_rms
from flwr_freerider.detection.weights import is_trainable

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


def blended(layer: Layer, basis: np.ndarray) -> np.ndarray:
    """A change well above rounding, of which only rounding is left outside the basis."""
    rounding = ROUNDING * layer.size + 1e-5 * layer.change
    novelty = row_rms(outside(layer.delta, basis))
    return np.asarray((novelty <= rounding) & (novelty < 0.002 * layer.change))
