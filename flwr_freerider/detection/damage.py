"""Damaged models, which are sent to a silent client as a question, and reading its answer."""

from typing import NamedTuple

import numpy as np

from flwr_freerider.detection.geometry import rms
from flwr_freerider.detection.history import History
from flwr_freerider.detection.layer import ROUNDING
from flwr_freerider.detection.marks import FROZEN
from flwr_freerider.detection.weights import (
    Weights,
    as_matrix,
    biases,
    is_trainable,
    weight_matrices,
)


class Damage(NamedTuple):
    """What is done to the model's head."""

    scale: float
    noise: float  # in multiples of its weights
    bias: float  # of one output


# No one kind suits all. A smooth loss answers a head that is confidently wrong, for one class and
# then for another. A count of errors answers only a head so faint that one step overturns it.
DAMAGES = (
    Damage(-3, 3, -5),
    Damage(-10, 10, 10),
    Damage(-0.001, 0.001, 0.001),
    Damage(0, 0, 8),
    Damage(-1, 0, -3),
    Damage(1, 30, 0),
)
FEWEST_QUESTIONS = 3  # so that each of those is tried
# A client with momentum adds to a damage that is new to it, so the later ones come twice.
ORDER = (0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 0, 0)
SEED = 0xDA3A6E  # from a usual one, the noise could be the model's own first weights


def damaged(model: Weights, history: History, number: int) -> Weights:
    """The arrays that differ in the damaged model of this number."""
    kind = ORDER[number % len(ORDER)]
    key, damage = _head(model, history), DAMAGES[kind]
    head, rng = model[key], np.random.default_rng([SEED, kind])
    size = max(rms(head), max(as_matrix(head).shape) ** -0.5)  # a penalty may have left nothing
    arrays = {key: damage.scale * head + damage.noise * size * rng.standard_normal(head.shape)}
    for bias in biases(model, key)[-1:]:
        arrays[bias] = np.zeros(len(model[bias]))
        outputs = len(arrays[bias])
        arrays[bias][kind % outputs] = damage.bias if outputs == 1 else abs(damage.bias)
    return {key: _within_range(array, model[key].dtype) for key, array in arrays.items()}


def is_returned(sent: Weights, reply: Weights) -> bool:
    """Whether the reply is the sent model: as it was, rounded, or scaled and shifted as a whole."""
    keys = [key for key in reply if is_trainable(key, sent[key])]
    changed = [key for key in keys if not _is_rounded(sent[key], reply[key])]
    gap = sum(np.square(reply[key] - sent[key], dtype=float).sum() for key in changed)
    if gap <= ROUNDING**2 * sum(np.square(sent[key], dtype=float).sum() for key in keys):
        return bool(keys)
    largest = max(changed, key=lambda key: sent[key].size)
    if sent[largest].size < 8:  # two numbers would fit too much of it
        return False
    terms = np.column_stack([sent[largest].ravel(), np.ones(sent[largest].size)])
    scale, shift = np.linalg.lstsq(terms, reply[largest].ravel().astype(float))[0]
    slack = ROUNDING * (abs(shift) + abs(scale) * rms(sent[largest]))
    return all(
        np.allclose(reply[key], scale * sent[key].astype(float) + shift, ROUNDING, slack / 100)
        for key in changed
    )


def _is_rounded(sent: np.ndarray, reply: np.ndarray) -> bool:
    single, own = sent.astype(np.float32), reply.astype(np.float32)
    if np.allclose(own, single, rtol=ROUNDING, atol=0):
        return True
    is_bfloat = sent.itemsize > 2 and not (own.view(np.uint32) & 0xFFFF).any()
    with np.errstate(over="ignore"):
        is_half = np.array_equal(own, single.astype(np.float16))
    return is_half or (is_bfloat and np.allclose(own, single, rtol=2**-8, atol=0))


def _head(model: Weights, history: History) -> str:
    """The last weight matrix that training has moved, since a frozen one cannot be repaired."""
    keys, first, last = weight_matrices(model), {}, {}
    if history.versions:
        first, last = history.versions[0].blocks, history.versions[-1].blocks
    moved = [k for k in keys if k in last and rms(last[k] - first[k]) > FROZEN * rms(last[k])]
    return (moved or keys)[-1]


def _within_range(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    limit = float(np.finfo(dtype).max)
    return np.asarray(np.clip(array, -limit, limit), dtype)
