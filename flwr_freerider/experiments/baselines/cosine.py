"""A baseline: RFFL's reputation (Xu and Lyu, 2021), earned by agreeing with the aggregate."""

from collections.abc import Sequence

import numpy as np

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.detection.weights import is_trainable


class CosineReputation(Detector):
    """Reputations are kept as multiples of a fair share, so that clients may be sampled."""

    fade = 0.95  # α
    threshold = 1 / 3  # of a fair share
    grace = 10  # rounds, in which nobody is removed

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        members = np.array([not update.memory.get("removed") for update in updates])
        before = np.array([update.memory.get("reputation", 1.0) for update in updates]) * members
        weights = before
        if not any(update.memory for update in updates):  # the first round goes by the counts
            before, weights = 0 * before, np.array([update.examples or 1 for update in updates])
        aggregate = sum(weight * _direction(u) for weight, u in zip(weights, updates, strict=True))
        length = np.linalg.norm(aggregate) or 1.0
        cosines = np.array([np.dot(_direction(update), aggregate) / length for update in updates])
        after = (self.fade * before + (1 - self.fade) * cosines * members.sum()) * members
        after = after * members.sum() / after.sum() if after.sum() > 0 else 1.0 * members
        return list(map(self._finding, updates, cosines.tolist(), after.tolist()))

    def _finding(self, update: Update, cosine: float, reputation: float) -> Finding:
        memory = update.memory
        if not memory.get("removed"):
            rounds = memory.get("rounds", 0) + 1
            is_removed = rounds > self.grace and reputation < self.threshold
            memory.update(reputation=reputation, rounds=rounds, removed=is_removed)
        removed, reputation = bool(memory["removed"]), memory["reputation"]
        reason = f"its reputation was {reputation:.2f} of a fair share" * removed
        return Finding(removed, reason, {"disagreement": 1 - cosine, "suspicion": 1 - reputation})

    def verdict(self, case: Case) -> str | None:
        return case.summary() if case.memory.get("removed") else None


def _direction(update: Update) -> np.ndarray:
    keys = [key for key, array in update.sent.items() if is_trainable(key, array)]
    flat = np.concatenate([update.delta(key).ravel() for key in keys])
    return np.asarray(flat / (np.linalg.norm(flat) or 1.0))
