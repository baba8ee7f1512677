"""Does the update carry the server's secret marks back, as a replayed global step does?

Training damps a small random change to the weights. Replaying the last step extrapolates it, and
replaying an older one undoes the marks of the model that it started from. A client that mixes in
its own last model shows the opposite signs, so the test is one-sided.
"""

import math

import numpy as np

from flwr_freerider.detection.chance import CERTAIN, chance_of
from flwr_freerider.detection.checks.base import BuiltInCheck, Found
from flwr_freerider.detection.evidence import Abstain, Replay
from flwr_freerider.detection.geometry import length, orthonormal, outside, ratio, rows_of, unit
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.reasons import BlindSpot, Sign
from flwr_freerider.detection.round import Round
from flwr_freerider.state import Saved

# Momentum and control variates carry training's push against a mark into later rounds.
CARRIED_OVER, CARRIED_DAMPINGS = 0.2, 3.0


class Watermark(BuiltInCheck):
    name = "watermark"
    _tested: Saved[dict[int, int]]  # the model on whose marks each client was last tested

    def __init__(self) -> None:
        self._tested = {}

    def examine(self, round: Round) -> Found:
        if not (layers := round.marked_layers):
            yield _why_unmarked(round)
            return
        newest = _combined(layers, [_z_newest(round, layer) for layer in layers])
        by_lag = _combined(layers, [_z_older(round, layer) for layer in layers])
        older, version = by_lag.max(axis=1), round.history.versions[-1].number
        round.show("watermark", newest)
        round.show("older-watermark", older)
        # The same marks again would be the same evidence.
        for row in rows_of(round.fresh & [self._tested.get(n) != version for n in round.nodes]):
            self._tested[round.nodes[row]] = version
            # The newest marks give an exact null. The older ones rest on an allowance, so they
            # count only when they are beyond doubt.
            if older[row] > max(CERTAIN, newest[row]):
                z, lags, sign = older[row], by_lag.shape[1], Sign.OLDER_STEP
            else:
                z, lags, sign = newest[row], 1, Sign.LAST_STEP
            figures = f"the marks scored {z:.1f}, where honest training is mostly under 3"
            yield row, Replay(lags * chance_of(z), sign, figures)

    def forget(self, node_id: int) -> None:
        self._tested.pop(node_id, None)


def _why_unmarked(round: Round) -> Abstain:
    if not round.moving_layers:
        return Abstain(BlindSpot.NO_CHANGE, routine=True)
    if not round.history.marking:
        return Abstain(BlindSpot.NO_WATERMARK, routine=True)
    if len(round.history.versions) < 2:
        return Abstain(BlindSpot.NO_STEP, routine=True)
    return Abstain(BlindSpot.UNMARKED)


def _combined(layers: list[Layer], scores: list[np.ndarray]) -> np.ndarray:
    """Large layers count alike, so that replay in any one of them shows."""
    weights = np.array([(one.length > 0) * math.sqrt(min(one.weights, 1024)) for one in layers])
    return np.asarray(np.einsum("cl,lc...->c...", unit(weights.T), np.array(scores)))


def _z_newest(round: Round, layer: Layer) -> np.ndarray:
    """Standard normal for any update that ignores the marks. What predates them is taken out."""
    *_, before, now = round.history.versions
    mark, model = now.marks[layer.key], now.blocks[layer.key]
    steps = round.history.steps(layer.key)
    older_mark = before.marks.get(layer.key, steps[0])
    known = orthonormal([steps[0], older_mark, *steps[1 : layer.weights // 16]])
    rest = np.sqrt(np.maximum(1 - length(layer.along(known)) ** 2, 1e-4))
    # A client that scales its weights up, as renormalising does, scales the marks up with them.
    growth = np.maximum(ratio(layer.along(model), model @ model), 0)
    lean = layer.along(outside(mark, known)) - growth * (mark @ mark)
    return ratio(lean * math.sqrt(layer.weights), rest * length(mark))


def _z_older(round: Round, layer: Layer) -> np.ndarray:
    """A column for each earlier model."""
    *older, now = round.history.versions
    newest = now.marks[layer.key]
    marks = np.stack([old.marks.get(layer.key, np.zeros_like(newest)) for old in older])
    # What others put of a mark into the global model, an honest client may take out.
    leaks = np.triu(marks @ np.stack(round.history.steps(layer.key)[::-1]).T).cumsum(axis=1)
    dampings = ratio(-layer.along(newest) * layer.length, newest @ newest)
    share = CARRIED_OVER + CARRIED_DAMPINGS * max(0, np.quantile(dampings, 0.5))
    allowed = share * np.vecdot(marks, marks) + abs(leaks).max(axis=1)
    excess = -layer.along(marks) * layer.length[:, None] - allowed
    return ratio(excess * math.sqrt(layer.weights), np.outer(layer.length, length(marks)))
