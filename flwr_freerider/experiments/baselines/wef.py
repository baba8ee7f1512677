"""WEF-Defense (Chen et al., 2022): clients report how often each weight moved as they trained."""

from collections.abc import Sequence

import numpy as np

from flwr_freerider.client.plain import moved
from flwr_freerider.detection.base import MIN_ROUNDS_FOR_VERDICT, Case, Detector, Finding, Update
from flwr_freerider.detection.weights import weight_matrices

WIDEST_MATRIX = 1024  # weights kept for each client


class WefDefense(Detector):
    """Whoever runs the federation puts each round's matrices in `reports`, by node id."""

    epsilon = 0.05  # among ten clients, and less among more

    def __init__(self) -> None:
        self.reports: dict[int, np.ndarray] = {}

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        matrices = np.array([self._add_report(update) for update in updates], float)
        findings = []
        for update, suspicion in zip(
            updates, suspicions(matrices, self.epsilon).tolist(), strict=True
        ):
            update.memory["apart"] = flagged = suspicion > 0
            reason = "how often its weights moved stood apart from the others" * flagged
            findings.append(Finding(flagged, reason, {"suspicion": suspicion}))
        return findings

    def verdict(self, case: Case) -> str | None:
        """Matrices add up, so the latest round speaks for all."""
        proven = case.rounds >= MIN_ROUNDS_FOR_VERDICT and case.memory["apart"]
        return case.summary() if proven else None

    def _add_report(self, update: Update) -> np.ndarray:
        """Its matrix so far, as a mean over its rounds, so that clients may be sampled.

        With no report, the reply counts as a single epoch.
        """
        report = self.reports.get(update.node_id)
        if report is None:
            report = moved(np.atleast_2d(update.delta(weight_matrices(update.sent)[-1])))
        places = np.linspace(0, report.size - 1, min(report.size, WIDEST_MATRIX)).astype(int)
        total, rounds = report.ravel()[places].astype(np.float32), 1
        if np.shape(update.memory.get("total", ())) == total.shape:
            total, rounds = total + update.memory["total"], update.memory["rounds"] + 1
        update.memory.update(total=total, rounds=rounds)
        return np.asarray(total / rounds)


def deviations(matrices: np.ndarray) -> np.ndarray:
    """The paper's Dev: how far each client is from the rest in distance, cosine and frequency."""
    gram = matrices @ matrices.T
    squares = np.diag(gram)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * gram, 0).sum(axis=1))
    cosines = gram / np.maximum(np.sqrt(squares[:, None] * squares), 1e-12)
    np.fill_diagonal(cosines, 0)
    features = np.array([distances, cosines.mean(axis=1), matrices.mean(axis=1)])
    offsets = np.abs(features - features.mean(axis=1, keepdims=True))
    return np.asarray((offsets / np.maximum(offsets.sum(axis=1, keepdims=True), 1e-9)).sum(axis=0))


def suspicions(matrices: np.ndarray, epsilon: float) -> np.ndarray:
    """Above 0 for the clients within ε of the largest Dev, so there is always one."""
    deviation = deviations(matrices)
    return np.asarray(deviation - deviation.max() + epsilon * 10 / len(matrices))
