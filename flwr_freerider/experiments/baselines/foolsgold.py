"""FoolsGold (Fung, Yoon and Beschastnikh, 2020): clients whose histories are alike are sybils."""

from collections.abc import Sequence

import numpy as np

from flwr_freerider.detection.base import MIN_ROUNDS_FOR_VERDICT, Case, Detector, Finding, Update
from flwr_freerider.detection.weights import weight_matrices

WIDEST_HISTORY = 1024  # weights kept for each client


class FoolsGold(Detector):
    """The paper scales updates down. Here those that it scales down furthest are flagged."""

    # The paper gives no weight at all above 0.62, where many honest clients with like data are.
    threshold = 0.99

    def __init__(self, output_layer: str | None = None) -> None:
        self._layer = output_layer

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        histories = np.array([self._extend_history(update) for update in updates], float)
        findings = []
        for update, suspicion in zip(updates, suspicions(histories).tolist(), strict=True):
            update.memory["sybil"] = flagged = suspicion > self.threshold
            reason = "its updates so far were much like another client's" * flagged
            findings.append(Finding(flagged, reason, {"suspicion": suspicion}))
        return findings

    def verdict(self, case: Case) -> str | None:
        """Histories add up, so the latest round speaks for all."""
        proven = case.rounds >= MIN_ROUNDS_FOR_VERDICT and case.memory["sybil"]
        return case.summary() if proven else None

    def _extend_history(self, update: Update) -> np.ndarray:
        """The sum of its changes to the output layer: the paper's indicative features."""
        change = update.delta(self._layer or weight_matrices(update.sent)[-1]).ravel()
        places = np.linspace(0, change.size - 1, min(change.size, WIDEST_HISTORY)).astype(int)
        history: np.ndarray = change[places].astype(np.float32)
        if np.shape(update.memory.get("history", ())) == history.shape:
            history += update.memory["history"]
        update.memory["history"] = history
        return history


def suspicions(histories: np.ndarray) -> np.ndarray:
    """One minus each client's learning rate before the logit, by the paper's Algorithm 1.

    >>> suspicions(np.array([[1.0, 0], [2, 0], [0, 1]])).tolist()
    [1.0, 1.0, 0.0]
    """
    lengths = np.linalg.norm(histories, axis=1, keepdims=True)
    directions = histories / np.where(lengths > 0, lengths, 1)
    similarity = np.clip(directions @ directions.T, 0, 1)
    np.fill_diagonal(similarity, 0)
    nearest = similarity.max(axis=1)
    # Pardoning: likeness to a client that is still more like a third counts for less.
    pardon = np.minimum(nearest[:, None] / np.maximum(nearest, 1e-12), 1)
    rates = 1 - (similarity * pardon).max(axis=1)
    return np.asarray(1 - rates / (rates.max() or 1))
