"""Telling weights from changes and gradients, which have the very same shapes and types."""

from collections import Counter

import numpy as np

from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.sent import SentModel
from flwr_freerider.screening.stages import Decision, Read, is_quorum, shares
from flwr_freerider.state import Saved, Stateful

EXACT = 1e-4  # of a step's energy: what rounding may leave unexplained


class ReplyKind(Stateful):
    """Weights carry the model that was sent, and the server moves towards their mean.

    Changes do neither: the server moves along their mean.
    """

    known: Saved[str] = ""  # "weights" or "changes", once the server's step has shown which
    _last: Saved[Weights]  # samples of the sent model, and of two means of the replies

    def __init__(self) -> None:
        self._last = {}

    def are_weights(self, replies: list[Read]) -> bool:
        if self.known:
            return self.known == "weights"
        votes = Counter(carries(one, one.sent.matrices) for one in replies if one.is_usable)
        return not votes[False] or is_quorum(votes[True], votes[True] + votes[False])

    def remember(self, aggregated: list[Decision]) -> None:
        self._last, replies = {}, [decision.read for decision in aggregated]
        if len({one.sent for one in replies}) == 1:
            sent, weights = replies[0].sent, shares(aggregated)
            for key in sent.matrices:
                if all(key in one.weights for one in replies):
                    rows = np.array([one.overlaps[key].sample for one in replies], float)
                    self._last[key] = np.stack([sent.samples[key], weights @ rows, rows.mean(0)])

    def follow(self, model: SentModel) -> None:
        """See what the server made of them."""
        last, self._last = self._last, {}
        keys = [
            k for k in model.matrices if k in last and last[k].shape[1] == model.samples[k].size
        ]
        if not keys:
            return
        before, *means = np.hstack([last[key] for key in keys])
        step = np.hstack([model.samples[key] for key in keys]) - before
        if not step.any():
            return
        towards = min(_unexplained(step, mean - before) for mean in means)
        along = min(_unexplained(step, mean) for mean in means)
        if along < EXACT and towards > 100 * max(along, 1e-10):
            self.known = "changes"
        elif towards < EXACT and along > 100 * max(towards, 1e-10):
            self.known = "weights"
        elif self.known == "changes":
            self.known = ""


def carries(reply: Read, keys: list[str]) -> bool | None:
    """Whether these arrays hold the sent ones. None if that cannot be told: zeros, or an echo."""
    energy, overlap, own, moved = 0.0, 0.0, 0.0, False
    for key in keys:
        if found := reply.overlaps.get(key):
            energy, overlap = energy + reply.sent.energies[key], overlap + found.with_sent
            own, moved = own + found.with_itself, moved or found.moved
    if not (energy and moved):
        return None
    # Far more than the sent model is a sign of weights only if it points the same way.
    return overlap > energy / 2 and (overlap < 1.5 * energy or 4 * overlap**2 > energy * own)


def _unexplained(step: np.ndarray, direction: np.ndarray) -> float:
    energy = float(step @ step) * float(direction @ direction)
    return 1 - float(step @ direction) ** 2 / energy if energy else 1.0
