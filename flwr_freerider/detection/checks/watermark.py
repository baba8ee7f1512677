"""A replayed global step carries the server's secret marks back to it.

Training damps a small random change to the weights, and replay extrapolates it. So the test is
one-sided, and its z is standard normal for any update that ignores the marks.
"""

import math
from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.evidence import Abstain, Evidence, PValue, Replay
from flwr_freerider.detection.geometry import length, orthonormal, outside, ratio, unit
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round

SEEN = "its update repeated the last global step, with the secret marks that the server put in it"


@dataclass
class Tested:
    version: int = 0  # of the model whose marks it was last tested on


class Watermark(CheckWithMemory[Tested]):
    name = "watermark"
    memory = Tested

    def examine(self, round: Round) -> Answer:
        if abstention := unmarked(round):
            return abstention
        newest, clients = round.history.versions[-1], self.recall(round)
        layers = [layer for layer in round.moving_layers if layer.key in newest.marks]
        scores = combined(layers, [_z(round, layer) for layer in layers])
        round.show(self.name, scores)
        # The same marks again would be the same evidence.
        tested = round.fresh & [client.version != newest.number for client in clients]
        answer: list[Evidence | None] = [None] * len(round)
        for row in np.flatnonzero(tested).tolist():
            clients[row].version, z = newest.number, float(scores[row])
            answer[row] = Replay(PValue(math.erfc(z / math.sqrt(2)) / 2, SEEN, f"z = {z:.1f}"))
        return answer


def unmarked(round: Round) -> Abstain | None:
    """Why there are no marks to test, if there are none."""
    history = round.history
    marks = history.versions[-1].marks if history.versions else {}
    if any(layer.key in marks for layer in round.moving_layers):
        return None
    if not round.moving_layers:
        return Abstain("no reply changed the model", routine=True)
    if not history.marking:
        return Abstain("the model goes out with no watermark", routine=True)
    if len(history.versions) < 2:
        return Abstain("there is no global step to mark yet", routine=True)
    return Abstain("the model is too small to mark, or too little of it changes")


def combined(layers: list[Layer], scores: list[np.ndarray]) -> np.ndarray:
    """Large layers count alike, so that replay in any one of them shows."""
    weights = np.array([(one.length > 0) * math.sqrt(min(one.weights, 1024)) for one in layers])
    return np.asarray(np.einsum("cl,lc...->c...", unit(weights.T), np.array(scores)))


def _z(round: Round, layer: Layer) -> np.ndarray:
    """What predates the newest marks is taken out, as mere noise."""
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
