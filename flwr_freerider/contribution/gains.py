"""How far the server's loss can fall along each update, beyond what any rider could offer.

The server chooses how far to go, so an update's size and its claimed count earn nothing. It also
gets the last global steps and the model itself for free, so replaying or rescaling those earns
nothing either. The loss is taken to be quadratic along these few axes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from statistics import median_low
from typing import NamedTuple

import numpy as np

from flwr_freerider.contribution.landscape import Axis, Landscape
from flwr_freerider.contribution.resampling import LossError, means
from flwr_freerider.detection.geometry import norm, ratio, spread_evenly
from flwr_freerider.detection.rounding import ROUNDING
from flwr_freerider.detection.weights import Weights

PROBE = 0.1  # of a step: how far from the model the loss is tried
OFFSET_STEP, SHORT_OFFSET_STEP = 3.0, 0.1  # for the head's bias, in the model's outputs
FEWEST_EXAMPLES = 30  # fewer values are treated as one
REPEATABLE = 0.02  # of what a probe changes
VALUES_COMPARED = 256

Loss = Callable[[Weights], np.ndarray]


class Scale(NamedTuple):
    """What a round's gains were measured with. An update that comes later needs the same."""

    step: float
    ridge: float


@dataclass(frozen=True)
class Gains:
    """
    Attributes:
        signed: Each member's gain, which is negative if its update leads uphill.
        effects: A row for each member: its update's slope on some of the examples or, unless the
            loss `has_examples`, some of the update itself.
    """

    signed: dict[str, np.ndarray]
    effects: np.ndarray
    has_examples: bool
    scale: Scale


@dataclass(frozen=True, eq=False)
class Probe:
    """The loss along one axis, for each example and for one step."""

    axis: Axis
    step: float
    rise: np.ndarray  # at `PROBE` steps
    slopes: np.ndarray  # downhill
    curvatures: np.ndarray


class Quadratic:
    """The loss around a model, by finite differences."""

    def __init__(self, loss: Loss, model: Weights, known: list[Axis], step: float) -> None:
        self._loss, self._model = loss, model
        self._here = loss(model)
        self.has_examples = len(self._here) >= FEWEST_EXAMPLES
        self._known = [self.probe(axis, step) for axis in known]
        # Those among the known axes are needed for every update.
        self._cosine = lru_cache(32)(_cosine)
        self._across = lru_cache(32)(self._by_differences)

    def probe(self, axis: Axis, step: float) -> Probe:
        ahead, behind = self._rise((axis, step)), self._rise((axis, -step))
        slopes, curvatures = (behind - ahead) / (2 * PROBE), (ahead + behind) / PROBE**2
        return Probe(axis, step, ahead, slopes, curvatures)

    def problem(self, update: Probe, offset: Axis | None) -> "Problem":
        """With a loss for each example, the curvature across two axes takes no further call.

        It is then the mean product of their slopes, as in Fisher's matrix, with each example
        weighted by how much it curves for its slope.
        """
        probes = [*self._known, update]
        squares = np.sum([one.slopes**2 for one in probes], axis=0)
        weights = ratio(np.sum([np.maximum(one.curvatures, 0) for one in probes], axis=0), squares)
        if offset:
            probes.insert(-1, self._probe_offset(offset))
        slopes = np.column_stack([means(one.slopes) for one in probes])
        curvature = np.empty((*slopes.shape, len(probes)))
        cosines = np.empty((len(probes), len(probes)))
        for (i, one), (j, other) in combinations_with_replacement(enumerate(probes), 2):
            across = (
                weights * one.slopes * other.slopes
                if self.has_examples
                else self._across(one, other)
            )
            curvature[:, i, j] = curvature[:, j, i] = means(across)
            is_free = offset in (one.axis, other.axis)
            cosines[i, j] = cosines[j, i] = 0 if is_free else self._cosine(one.axis, other.axis)
        return Problem(slopes, curvature, cosines)

    def check_repeatable(self, probe: Probe) -> None:
        difference = self._rise((probe.axis, probe.step)) - probe.rise
        if norm(difference) > REPEATABLE * norm(probe.rise) + ROUNDING * norm(self._here):
            raise LossError(
                "gave other values for the same model. Switch dropout off, as model.eval() does, "
                "and do not shuffle or augment the examples"
            )

    def _probe_offset(self, offset: Axis) -> Probe:
        """Where only its slopes are needed, one call a short way along it will do."""
        if not self.has_examples:
            return self.probe(offset, OFFSET_STEP)
        ahead = self._rise((offset, SHORT_OFFSET_STEP))
        return Probe(offset, SHORT_OFFSET_STEP, ahead, -ahead / PROBE, np.zeros_like(ahead))

    def _by_differences(self, first: Probe, second: Probe) -> np.ndarray:
        if first is second:
            return first.curvatures
        both = self._rise((first.axis, first.step), (second.axis, second.step))
        return np.asarray((both - first.rise - second.rise) / PROBE**2)

    def _rise(self, *moves: tuple[Axis, float]) -> np.ndarray:
        moved = dict(self._model)
        for axis, step in moves:
            for key in axis.keys:
                moved[key] = moved[key] + PROBE * step / axis.norm * axis[key]
        return np.asarray(self._loss(moved) - self._here)


@dataclass(frozen=True)
class Problem:
    """The quadratic along the free axes and one update, which comes last.

    Attributes:
        slopes: By resample and axis.
        curvature: By resample and pair of axes.
        cosines: Of the axes. The ridge holds back those whose own entry is 1.
    """

    slopes: np.ndarray
    curvature: np.ndarray
    cosines: np.ndarray

    @property
    def steepest(self) -> float:
        return float(abs(self.slopes[0] * self.cosines.diagonal()).max())

    def gain(self, ridge: float) -> np.ndarray:
        """What the update adds to the best step along the others, with the sign of its own step."""
        penalty = ridge * (self.cosines + np.diag(1e-3 * self.cosines.diagonal() + 1e-6))
        inverse = np.linalg.pinv(_convex(self.curvature) + penalty, hermitian=True)[:, -1]
        step = np.vecdot(inverse, self.slopes)
        return ratio(step * abs(step), 2 * inverse[:, -1])


def gains(loss: Loss, landscape: Landscape, scale: Scale | None = None) -> Gains:
    """The landscape must have an update."""
    step = scale.step if scale else median_low(axis.norm for axis in landscape.updates.values())
    surface = Quadratic(loss, landscape.model, landscape.known, step)
    problems, effects = dict[str, Problem](), []
    for member, axis in landscape.updates.items():
        update = surface.probe(axis, step)
        if not problems:
            surface.check_repeatable(update)
        problems[member] = surface.problem(update, landscape.offsets.get(member))
        effects.append(_effect(update) if surface.has_examples else _sample(axis))
    steepest = max(problem.steepest for problem in problems.values())
    ridge = scale.ridge if scale else landscape.ridge * steepest + 1e-12
    signed = {member: problem.gain(ridge) for member, problem in problems.items()}
    return Gains(signed, np.array(effects), surface.has_examples, Scale(step, ridge))


def _cosine(first: Axis, second: Axis) -> float:
    return 1.0 if first is second else first.dot(second) / (first.norm * second.norm)


def _effect(update: Probe) -> np.ndarray:
    return spread_evenly(update.slopes, VALUES_COMPARED)


def _sample(update: Axis) -> np.ndarray:
    return np.hstack([spread_evenly(update[key].ravel(), VALUES_COMPARED) for key in update.keys])


def _convex(curvature: np.ndarray) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    return np.asarray((eigenvectors * np.maximum(eigenvalues, 0)[:, None]) @ eigenvectors.mT)
