"""The watermark test: a replayed global step carries the server's secret marks back to it.

Training damps a small random change to the weights. Replay extrapolates it: the update is positive
on the newest marks, or negative on older ones. A client that mixes in its own last model shows the
opposite signs, so both tests are one-sided.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from flwr_freerider.detection.history import History, rms
from flwr_freerider.detection.layer import Layer, orthonormal, outside, ratio, row_rms

FLAG_NEWEST, FLAG_OLDER = 5.0, 6.0
DAMPING_ALLOWED = 0.2  # share of an older mark that momentum and the like may carry over
BETS = np.array([1.0, 2.0, 4.0, 8.0, 16.0])
STAKE = 0.2  # the part of the evidence that is bet each round; an honest round loses no more


class Marks:
    """One round's watermark tests. Each z is standard normal if an update ignores the marks."""

    def __init__(self, history: History) -> None:
        versions = list(history.versions)
        self._newest = versions[-1].marks if versions else {}
        self._older = versions[:-1]
        self._steps, self._older_marks, self._allowed = {}, {}, {}
        for key, block in versions[-1].blocks.items() if len(versions) > 1 else ():
            steps = [new.blocks[key] - old.blocks[key] for old, new in pairwise(versions)]
            self._steps[key] = orthonormal(steps[::-1])
            marks = np.stack([old.marks.get(key, np.zeros_like(block)) for old in self._older])
            # What others put of a mark into the global model, an honest client may take out.
            leaks = np.triu(marks @ np.stack(steps).T).cumsum(axis=1)
            self._older_marks[key] = marks
            self._allowed[key] = DAMPING_ALLOWED * np.vecdot(marks, marks) + abs(leaks).max(axis=1)

    def __bool__(self) -> bool:
        return bool(self._newest)

    def newest(self, layers: Sequence[Layer]) -> np.ndarray:
        """The true steps are known and predate the marks, so they are taken out as mere noise."""
        scores = []
        for layer in layers:
            if (mark := self._newest.get(layer.key)) is not None:
                rest = outside(layer.delta, self._steps[layer.key])
                scale = row_rms(rest) * rms(mark) * math.sqrt(mark.size)
                scores.append((ratio(rest @ mark, scale), _weight(layer) * (scale > 0)))
        return _combine(scores) if scores else np.zeros(len(layers[0].reply))

    def older(self, layers: Sequence[Layer]) -> np.ndarray:
        scores = []
        for layer in layers:
            if (marks := self._older_marks.get(layer.key)) is not None:
                scale = np.outer(layer.change, row_rms(marks)) * math.sqrt(marks.shape[1])
                excess = -(layer.delta @ marks.T) - self._allowed[layer.key]
                scores.append((ratio(excess, scale), _weight(layer) * (scale > 0)))
        return _combine(scores).max(axis=1) if scores else np.zeros(len(layers[0].reply))


def accumulate(evidence: float, z: float, tests: int, most: float) -> float:
    """The log evidence against a client after its `tests`-th z, of which it gains `most` at most.

    exp(bz - b²/2) has mean 1 or less for an honest client. A new stake of 1/(n(n+1)) joins at the
    n-th test, so late riders start afresh, and the stakes sum to 1. By Ville's inequality the
    evidence then ever reaches 1/p with a chance of p at most, however often it is looked at.
    """
    winnings = np.logaddexp.reduce(BETS * z - BETS**2 / 2) + math.log(STAKE / len(BETS))
    gain = min(float(np.logaddexp(math.log(1 - STAKE), winnings)), most)
    fresh = -math.log(tests * (tests + 1))
    return (float(np.logaddexp(evidence, fresh)) if tests > 1 else fresh) + gain


def _weight(layer: Layer) -> float:
    """Large layers count alike, so that replay in any one of them shows."""
    return math.sqrt(min(layer.reply.shape[1], 1024))


def _combine(scores: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    z, weights = np.array(scores).swapaxes(0, 1)
    return ratio((z * weights).sum(axis=0), np.sqrt((weights**2).sum(axis=0)))
