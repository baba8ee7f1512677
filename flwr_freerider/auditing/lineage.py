"""Whether each round's replies build on the global model that is stored beside them.

Against any other model, an echo's update is the server's own step, which looks like training.
Nothing in a reply says what it started from. But a global model is made from the replies of the
round before, so one that is made from other replies lies in the wrong folder.
"""

from collections import deque
from dataclasses import dataclass
from enum import Enum

import numpy as np

from flwr_freerider.detection.rounding import is_rounded
from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.screening.sent import LARGEST_NORM, norm_of, sample

ROUNDS_KEPT, LAYERS_READ = 4, 8
ROUNDING = 1e-6  # of a model's norm
EXACT = 1e-3  # of a step's norm


class Fault(Enum):
    """Each completes "the global model ..."."""

    AHEAD = "is the average of the replies beside it"
    STALE = "is older than the last round's replies"
    REPEATED = "is that of an earlier round, though the replies had moved on"
    STRAY = "lies far from the replies beside it, which go on from the last round's"


@dataclass(frozen=True)
class Sketch:
    """The same few weights of a round's global model and of each whole reply."""

    model: np.ndarray
    replies: np.ndarray

    @classmethod
    def of(cls, model: Weights, replies: list[Weights]) -> "Sketch":
        keys = [key for key in weight_matrices(model) if norm_of(model[key]) < LARGEST_NORM]
        keys = sorted(key for key in keys if 2 * sum(key in one for one in replies) > len(replies))
        keys = keys[:: 1 + len(keys) // LAYERS_READ]
        first, *rows = (
            np.concatenate([[], *(sample(one[key]) for key in keys)])
            for one in [model, *replies]
            if all(key in one and one[key].shape == model[key].shape for key in keys)
        )
        rows = [row for row in rows if norm_of(row) < LARGEST_NORM]
        return cls(first, np.reshape(rows, (len(rows), len(first))))

    @property
    def centre(self) -> np.ndarray:
        return np.asarray(np.median(self.replies, axis=0))


class Lineage:
    def __init__(self) -> None:
        self._earlier: deque[Sketch] = deque(maxlen=ROUNDS_KEPT)  # the latest first
        self._models: set[int] = set()  # the hashes of all so far

    def fault(self, now: Sketch) -> Fault | None:
        """Call it for each round in turn."""
        if not now.replies.size:
            return None
        earlier = [one for one in self._earlier if one.model.shape == now.model.shape]
        self._earlier.appendleft(now)
        is_repeated = (key := hash(now.model.tobytes())) in self._models
        self._models.add(key)
        if not earlier:
            return Fault.AHEAD if _is_average(now) else None
        last, *older = earlier
        step, rounding = norm_of(now.model - last.model), ROUNDING * norm_of(now.model)
        if step <= rounding:
            has_settled = norm_of(last.centre - now.model) <= 10 * rounding or _is_average(last)
            return None if has_settled else Fault.REPEATED
        if is_repeated:
            return Fault.REPEATED
        momentum = [last.model - older[0].model] if older else []
        own, *others = (
            _unexplained(now.model - last.model, source.replies - last.model, momentum)
            for source in earlier
        )
        if own <= rounding:
            return None
        is_older = min(others, default=np.inf) < min(rounding, EXACT * step, own / 100)
        if is_older or _was_echoed(now.model, last):
            return Fault.STALE
        if _is_average(now) and 20 * step > norm_of(now.replies[0] - now.model):
            return Fault.AHEAD
        # The model jumped, and the replies stayed where they were.
        gap, moved = norm_of(now.centre - now.model), norm_of(now.centre - last.centre)
        return Fault.STRAY if min(own, gap) > step / 2 > max(4 * moved, gap / 4) else None


def _unexplained(step: np.ndarray, updates: np.ndarray, momentum: list[np.ndarray]) -> float:
    """How much of the server's step is neither a mix of these updates nor their median.

    An update along the step itself is left out: it may be an echo of the model in question.
    """
    along = (updates @ step) ** 2 > 0.9999 * (updates**2).sum(axis=1) * (step @ step)
    rows = updates if along.all() else updates[~along]
    mixes = rows if len(rows) < len(step) / 2 else [rows.mean(axis=0)]
    bases = (np.array([*one, *momentum]).T for one in (mixes, [np.median(rows, axis=0)]))
    return min(norm_of(step - basis @ np.linalg.lstsq(basis, step)[0]) for basis in bases)


def _was_echoed(model: np.ndarray, last: Sketch) -> bool:
    """Whether a reply of the round before was this model already, and the rest went on from it.

    A server that adopts one reply, as Krum does, takes one from the middle of the rest.
    """
    same = np.array(
        [is_rounded(model, reply) or is_rounded(reply, model) for reply in last.replies]
    )
    step, rest = model - last.model, last.replies[~same] - model
    if not same.any() or len(rest) < 3 or (rest @ step).min() <= 0:
        return False
    onward = np.median(rest, axis=0)
    return bool(onward @ step > 0.3 * norm_of(onward) * norm_of(step))


def _is_average(round: Sketch) -> bool:
    """Whether the updates cancel under some weighting, as only a converged run's do."""
    updates = np.array([row / norm_of(row) for row in round.replies - round.model if row.any()])
    if not 1 < len(updates) < updates.shape[-1] / 2:
        return False
    strengths, mixes = np.linalg.eigh(updates @ updates.T)
    # Updates that are alike cancel too, but with opposite signs, or with the others left out.
    shares = mixes[:, 0] * np.sign(mixes[:, 0].sum())
    is_mean = shares.sum() > 0.99 * abs(shares).sum() and np.mean(shares > 1e-3) > 0.75
    return bool(strengths[0] < 1e-4 and is_mean)
