"""A small federation in NumPy alone, whose model really learns."""

from collections.abc import Callable, Sequence

import numpy as np

from flwr_freerider.attacks import ATTACKS
from flwr_freerider.attacks.base import View, rms
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.weights import Weights

FEATURES, HIDDEN, CLASSES, EXAMPLES = 40, 32, 10, 30
TRAINED = "trained"
RIDERS = ("constant", "uniform", "echo", "linear", "delta", "delta-noise", "pruned", "mimic")
# From an array as it was sent and its change by training, to the reply
ODD_REPLIES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "unchanged": lambda sent, _: sent,
    "identical": lambda sent, _: sent + 0.01 * np.sin(100 * sent),
    "huge": lambda sent, change: sent + 1e9 * change,
    "faint": lambda sent, change: sent + 1e-6 * change,
    "half precision": lambda sent, change: (sent + change).astype(np.float16),
}


class ToyFederation:
    """Each client gives one kind of reply: `TRAINED`, or one of `RIDERS` or `ODD_REPLIES`."""

    def __init__(self, kinds: Sequence[str]) -> None:
        self.kinds, self.round = kinds, 0
        self.nodes = [2**63 + number for number in range(len(kinds))]  # as large as Flower's
        self.updates: list[Update] = []
        self._rng = np.random.default_rng(0)
        self._history = History(b"contract")
        self._centres = self._rng.normal(size=(CLASSES, FEATURES))
        self._seen: list[Weights] = []
        self._model = _frozen(
            {
                "body.weight": self._rng.normal(0, 0.15, (HIDDEN, FEATURES)),
                "body.bias": np.zeros(HIDDEN),
                "head.weight": self._rng.normal(0, 0.15, (CLASSES, HIDDEN)),
                "head.bias": np.zeros(CLASSES),
            }
        )

    def advance(self) -> None:
        """Send the model out, gather the next round's `updates`, and average them."""
        self.round += 1
        self._history.add(sent := self._model)
        self._seen.append(sent)
        self.updates = [
            Update(node, sent, _frozen(self._reply(kind, sent)), EXAMPLES, history=self._history)
            for node, kind in zip(self.nodes, self.kinds, strict=True)
        ]
        # The bound keeps huge replies from ending the run.
        steps = {key: np.mean([u.delta(key) for u in self.updates], axis=0) for key in sent}
        self._model = _frozen({k: v + steps[k].clip(-1, 1) for k, v in self._model.items()})

    def _reply(self, kind: str, sent: Weights) -> Weights:
        if kind in RIDERS:
            first, second = (*self._seen, sent)[:2]
            first_change = rms(*(second[key] - first[key] for key in first))
            view = View(self.round, sent, self._seen[-3:], first_change, self._rng)
            return ATTACKS[kind].forge(view) or sent
        edit = ODD_REPLIES.get(kind, np.add)
        return {key: edit(sent[key], change) for key, change in self._descend(sent).items()}

    def _descend(self, model: Weights) -> Weights:
        """One step down the cross-entropy of fresh examples."""
        labels = self._rng.integers(CLASSES, size=EXAMPLES)
        x = self._centres[labels] + self._rng.normal(size=(EXAMPLES, FEATURES))
        hidden = np.maximum(x @ model["body.weight"].T + model["body.bias"], 0)
        logits = hidden @ model["head.weight"].T + model["head.bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        head = 0.1 * (np.eye(CLASSES)[labels] - odds / odds.sum(axis=1, keepdims=True)) / EXAMPLES
        body = head @ model["head.weight"] * (hidden > 0)
        changes = body.T @ x, body.sum(axis=0), head.T @ hidden, head.sum(axis=0)
        return dict(zip(model, changes, strict=True))


def _frozen(weights: Weights) -> Weights:
    arrays = {key: np.array(value, np.float32) for key, value in weights.items()}
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
