"""Putting one model's updates to the test of `likeness`, and remembering who has passed it."""

from collections.abc import Collection, Sequence

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.batches import serial_blas
from flwr_freerider.detection.past import PastHistory, Peer
from flwr_freerider.detection.weights import Weights
from flwr_freerider.gate.likeness import Likeness
from flwr_freerider.state import Saved, Stateful

LARGEST_PANEL = 32
FADE = 0.9  # of a client's earlier tries


class Entrance(Stateful):
    passed: Saved[set[int]]
    _tries: Saved[dict[int, Weights]]  # sums of failed changes, in which privacy noise cancels

    def __init__(self) -> None:
        self.passed, self._tries = set(), {}

    @serial_blas()
    def test(
        self, updates: Sequence[Update], due: Collection[int], trusted: Collection[int]
    ) -> dict[int, bool] | None:
        """Whether each node that is due shows training. None if that cannot be told here.

        The updates are all the kept ones of one model.
        """
        likeness, history = Likeness(updates[0]), updates[0].history
        panel = [] if isinstance(history, PastHistory) else self._panel(updates, due)
        wanted = {*due, *panel}
        changes = {u.node_id: likeness.change(Peer.of(u)) for u in updates if u.node_id in wanted}
        trainers = [changes[node] for node in panel]
        if isinstance(history, PastHistory):
            trainers = list(map(likeness.change, history.peers))
        elif not self.passed.issuperset(panel):
            trainers = likeness.largest_group(trainers, np.array([n in trusted for n in panel]))

        nodes = [update.node_id for update in updates if update.node_id in due]
        tries = [self._with_earlier_tries(node, changes[node]) for node in nodes]
        is_retry = np.array([node in self._tries for node in nodes])
        found = likeness.are_like(tries, trainers, is_retry)
        if found is None:
            return None
        for node, change, is_like in zip(nodes, tries, found, strict=True):
            if not (is_like or node in self.passed):
                self._tries[node] = {key: one.astype(np.float16) for key, one in change.items()}
        return dict(zip(nodes, found.tolist(), strict=True))

    def admit(self, node_id: int) -> None:
        self.passed.add(node_id)
        self._tries.pop(node_id, None)

    def _panel(self, updates: Sequence[Update], due: Collection[int]) -> list[int]:
        """Some of those that have shown training before, or else of all, in a secret order."""
        history, nodes = updates[0].history, [update.node_id for update in updates]
        proven = [node for node in nodes if node in self.passed and node not in due]
        panel = proven if len(proven) > 1 else nodes
        return sorted(panel, key=lambda node: history.rank(node, 0))[:LARGEST_PANEL]

    def _with_earlier_tries(self, node_id: int, change: Weights) -> Weights:
        tries = self._tries.get(node_id, {})
        if [one.shape for one in tries.values()] != [one.shape for one in change.values()]:
            return change
        return {key: one + FADE * tries[key].astype(np.float32) for key, one in change.items()}
