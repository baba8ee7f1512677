"""Replaying an older global step undoes the marks of the model that the step started from.

A client that mixes in its own last model shows the opposite sign, so the test is one-sided.
"""

import math

import numpy as np

from flwr_freerider.detection.checks.base import Answer, Check
from flwr_freerider.detection.checks.watermark import combined, unmarked
from flwr_freerider.detection.evidence import Evidence, Replay, Strike
from flwr_freerider.detection.geometry import length, ratio
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round

UNDONE = 6.0  # z
# Momentum and control variates carry training's push against a mark into later rounds.
CARRIED_OVER, CARRIED_DAMPINGS = 0.2, 3.0
SEEN = "its update repeated an earlier global step, undoing the secret marks on an earlier model"


class OlderMarks(Check):
    name = "older-watermark"

    def examine(self, round: Round) -> Answer:
        if abstention := unmarked(round):
            return abstention
        marks = round.history.versions[-1].marks
        layers = [layer for layer in round.moving_layers if layer.key in marks]
        scores = combined(layers, [_z(round, layer) for layer in layers]).max(axis=1)
        round.show(self.name, scores)
        answer: list[Evidence | None] = [None] * len(round)
        for row in np.flatnonzero(round.fresh & (scores > UNDONE)).tolist():
            figures = f"z = {scores[row]:.1f}, where the least suspect peer has {scores.min():z.1f}"
            answer[row] = Replay(Strike(SEEN, figures))
        return answer


def _z(round: Round, layer: Layer) -> np.ndarray:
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
