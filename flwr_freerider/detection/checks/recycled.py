"""An update that is made of global steps, to the last bit.

Slow training can lie in the span of the true steps. But the marks tilt the steps that clients see,
and only a copy follows them. So this check needs the watermark.
"""

from dataclasses import dataclass

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.checks.watermark import unmarked
from flwr_freerider.detection.evidence import Abstain, Evidence, Strike
from flwr_freerider.detection.geometry import length, orthonormal, outside, ratio
from flwr_freerider.detection.layer import Layer
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.weights import as_matrix

LARGEST = 50  # in its peers' updates. Beside a larger step, training could pass for rounding
BLEND = "its reply was an exact blend of models that the server had sent"
REMIX = "its update was an exact remix of the rows of a global step"


@dataclass
class LastModel:
    version: int = 0


class Recycled(CheckWithMemory[LastModel]):
    name = "recycled"
    memory = LastModel

    def examine(self, round: Round) -> Answer:
        clients, versions = self.recall(round), round.history.versions
        starts = {client.version for client in clients}
        for client in clients:
            client.version = versions[-1].number if versions else 0
        if abstention := unmarked(round):
            return abstention
        marked = [layer for layer in round.moving_layers if layer.key in versions[-1].marks]
        blends = {layer: _blended(round, layer) for layer in marked}
        blended = round.in_any_layer(list(blends.values())) & round.in_every_layer(
            [stale | blends.get(layer, False) for layer, stale in round.stale.items()]
        )
        found = round.fresh & (blended | _remixed(round, marked, starts))
        if found.any() and not round.are_enough(round.fresh & ~found):
            return Abstain("every update was made of global steps", routine=True)
        if found.any():
            usual = np.quantile(round.length[round.fresh & ~found], 0.25)
            found &= round.length < LARGEST * usual
        answer: list[Evidence | None] = [None] * len(round)
        for row in np.flatnonzero(found).tolist():
            answer[row] = Strike(BLEND if blended[row] else REMIX)
        return answer


def _blended(round: Round, layer: Layer) -> np.ndarray:
    key, sent, earlier = layer.key, layer.sent[0], list(round.history.versions)[-2::-1]
    steps = [sent - v.sent(key) for v in earlier if key in v.marks or v is earlier[-1]]
    return layer.explained_by(orthonormal([*steps[:1], sent, np.ones_like(sent), *steps[1:]]))


def _remixed(round: Round, marked: list[Layer], starts: set[int]) -> np.ndarray:
    """As a truncated SVD's rows are. It takes a layer whose shorter side is wholly probed."""
    model, found = round.updates[0].sent, np.zeros(len(round), bool)
    fit = [
        layer
        for layer in marked
        if 1 < min(as_matrix(model[layer.key]).shape) == layer.shape[0] <= layer.shape[1] / 2
    ]
    if not fit:
        return found
    layer = max(fit, key=lambda layer: layer.weights)
    models = {version.number: version.sent(layer.key) for version in round.history.versions}
    # One sum of the rows stands for them all.
    sums = np.cos(np.arange(layer.shape[0], dtype=np.float32)) @ layer.unit.reshape(
        -1, *layer.shape
    )
    # A client's step starts at the version before, or at the last one that it was sent.
    for start in {max(models) - 1, *starts} & models.keys() - {max(models)}:
        step = (layer.sent[0] - models[start]).reshape(layer.shape).astype(float)
        rest = ratio(length(outside(sums, np.linalg.qr(step.T).Q.T)), length(sums), np.inf)
        found |= rest <= np.minimum(layer.rounding, 0.002)
    return found
