"""How far the server's loss can fall along each update, beyond what any rider could offer.

The server chooses how far to go, so an update's size and its claimed count earn nothing. It also
gets the last global steps and the model itself for free, so replaying or rescaling those earns
nothing either. The loss is taken to be quadratic along these few axes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement
from statistics import median_low

import numpy as np

from flwr_freerider.detection.geometry import ratio
from flwr_freerider.detection.weights import Weights

PROBE = 0.1  # of a step: how far from the model the loss is tried
RIDGE = 0.5  # of the round's steepest slope, which keeps a gain within about two steps
OFFSET_STEP = 3.0  # for the head's bias, in the units of the model's outputs

Loss = Callable[[Weights], np.ndarray]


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
    def length(self) -> float:
        return math.sqrt(self.dot(self))


class Quadratic:
    """The loss around a model, by finite differences. Each axis has a step of its own length."""

    def __init__(self, loss: Loss, model: Weights, steps: Mapping[Axis, float]) -> None:
        self._loss, self._model, self._steps = loss, model, steps
        self._here = loss(model)
        self._ahead = {axis: self._rise([axis], PROBE) for axis in steps}
        self._behind = {axis: self._rise([axis], -PROBE) for axis in steps}
        self.slopes = {one: (self._behind[one] - self._ahead[one]) / (2 * PROBE) for one in steps}

    def across(self, first: Axis, second: Axis) -> tuple[np.ndarray, float]:
        """The curvature across two axes, and their cosine."""
        if first is second:
            return (self._ahead[first] + self._behind[first]) / PROBE**2, 1.0
        rise = self._rise([first, second], PROBE) - self._ahead[first] - self._ahead[second]
        return rise / PROBE**2, first.dot(second) / (first.length * second.length)

    def _rise(self, axes: list[Axis], share: float) -> np.ndarray:
        moved = dict(self._model)
        for axis in axes:
            for key in axis.keys:
                moved[key] = moved[key] + share * self._steps[axis] / axis.length * axis[key]
        return self._loss(moved) - self._here


def gains(
    loss: Loss, model: Weights, known: list[Axis], updates: list[Axis], bias: Sequence[str]
) -> np.ndarray:
    """A row for each update, which must not be zero. It is negative if the update leads uphill.

    An update from skewed data mostly shifts the outputs towards its own classes. That would hide
    what else it holds, so its change of the head's `bias` is one more free axis.
    """
    known = [axis for axis in known if axis.length]
    offsets = {update: Axis(update.start, update.end, bias) for update in updates}
    offsets = {update: offset for update, offset in offsets.items() if offset.length}
    usual = median_low(update.length for update in updates)
    steps = dict.fromkeys(known + updates, usual) | dict.fromkeys(offsets.values(), OFFSET_STEP)
    surface = Quadratic(loss, model, steps)
    across, found = cache(surface.across), []
    ridge = RIDGE * np.max([abs(surface.slopes[axis]) for axis in known + updates], axis=0) + 1e-12
    for update in updates:
        axes = [*known, *([offsets[update]] if update in offsets else []), update]
        curvature, cosines = np.empty((len(ridge), len(axes), len(axes))), np.eye(len(axes))
        for i, j in combinations_with_replacement(range(len(axes)), 2):
            curvature[:, i, j], cosines[i, j] = curvature[:, j, i], cosines[j, i] = across(
                axes[i], axes[j]
            )
        if update in offsets:
            cosines[-2, -2] = 0  # nothing holds the offset back
        penalty = ridge[:, None, None] * (cosines + 1e-3 * np.eye(len(axes)))
        slopes = np.column_stack([surface.slopes[axis] for axis in axes])
        found.append(_last_gain(slopes, _convex(curvature) + penalty))
    return np.array(found)


def harms(loss: Loss, replies: Sequence[Weights], weights: np.ndarray) -> np.ndarray:
    """By how much each reply, as it was sent, raises the loss of the weighted average."""
    model, shares = replies[0], weights / weights.sum()
    keys = [key for key, array in model.items() if array.dtype.kind == "f"]
    mean = {
        key: sum(
            float(share) * Axis(None, reply, keys)[key]
            for share, reply in zip(shares, replies, strict=True)
        )
        for key in keys
    }

    def without(reply: Weights, share: float) -> np.ndarray:
        rest = ((mean[key] - share * Axis(None, reply, keys)[key]) / (1 - share) for key in keys)
        return loss(
            model | {k: np.asarray(v, model[k].dtype) for k, v in zip(keys, rest, strict=True)}
        )

    with_all = without(model, 0.0)
    # Beside a reply with nearly all the weight, the rest would be rounding error.
    return np.array(
        [
            with_all - without(reply, share) if share < 0.999 else 0 * with_all
            for reply, share in zip(replies, shares.tolist(), strict=True)
        ]
    )


def _convex(curvature: np.ndarray) -> np.ndarray:
    strengths, turns = np.linalg.eigh(curvature)
    return np.asarray((turns * np.maximum(strengths, 0)[:, None]) @ turns.mT)


def _last_gain(slopes: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """What the last axis adds to the best step along the others, with the sign of its own step."""
    inverse = np.linalg.pinv(curvature, hermitian=True)[:, -1]
    step = np.vecdot(inverse, slopes)
    return ratio(step * abs(step), 2 * inverse[:, -1])
