"""Measuring round after round, and turning the accounts into shares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flwr_freerider.contribution.account import FADE, Account, Contribution
from flwr_freerider.contribution.gains import Axis, gains, harms
from flwr_freerider.contribution.resampling import LossError, ResampledLoss, spread
from flwr_freerider.detection.chance import HINTED
from flwr_freerider.detection.geometry import ratio
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.weights import Weights, biases, is_trainable, weight_matrices
from flwr_freerider.state import Saved, Stateful

MOST_CLIENTS = 1000  # measured in one round
STEPS_KNOWN = 2
FELT = 0.1  # of the round's median gain, uphill or down: an update with less counts as partly idle


class Submission(NamedTuple):
    """What one client sent in a round."""

    node_id: int
    reply: Weights | None  # a whole model; None if it was unusable, suspect or nothing new
    examples: float  # as it claims
    weight: float  # in the aggregate; 0 if it was left out


class Meter(Stateful):
    accounts: Saved[dict[int, Account]]
    _earlier: Saved[list[Weights]]  # the last models that were sent, the latest first
    _lengths: Saved[set[int]]  # of the loss's answers
    _rounds: Saved[int] = 0

    def __init__(self) -> None:
        self.accounts, self._earlier, self._lengths = {}, [], set()

    def measure(
        self, loss: Callable[[Weights], ArrayLike], model: Weights, sent: Sequence[Submission]
    ) -> None:
        """Credit one round's submissions. A `LossError` leaves the accounts as they were."""
        # In a larger crowd the clients take turns.
        turns = {node: account.turns for node, account in self.accounts.items()}
        sent = sorted(sent, key=lambda one: turns.get(one.node_id, 0))[:MOST_CLIENTS]
        earlier, self._earlier = self._earlier, [model, *self._earlier][:STEPS_KNOWN]
        replies = {one.node_id: one.reply for one in sent if one.reply}
        keys = _trained(model, list(replies.values()))
        axes = {node: Axis(model, reply, keys) for node, reply in replies.items()}
        if not (axes := {node: axis for node, axis in axes.items() if axis.length}):
            return
        earlier = [old for old in earlier if all(_is_like(old.get(k), model[k]) for k in keys)]
        known = [Axis(older, newer, keys) for newer, older in pairwise([model, *earlier])]
        resampled = ResampledLoss(loss)
        known.append(Axis(None, model, keys))
        bias = [key for key in biases(model, keys[-1])[-1:] if key not in keys]
        found = gains(resampled, model, known, list(axes.values()), bias)
        averaged, raised = [one for one in sent if one.reply and one.weight], {}
        if len(averaged) > 1:
            weights = np.array([one.weight for one in averaged])
            rows = harms(resampled, [replies[one.node_id] for one in averaged], weights)
            raised = {one.node_id: row for one, row in zip(averaged, rows, strict=True)}
        is_new = bool(self._lengths) and resampled.length not in self._lengths
        self._lengths.add(resampled.length)
        if is_new:
            raise LossError("changed the number of its values")
        self._credit(sent, dict(zip(axes, found, strict=True)), raised)

    def informed(self, assessments: Mapping[int, Assessment]) -> dict[int, Assessment]:
        """The detector's assessments of a round's clients, in the light of their gains."""
        accounts = {node: self.accounts.get(node) or Account() for node in assessments}
        free = [node for node, one in assessments.items() if one.standing != Standing.CONVICTED]
        peers_work = 2 * sum(accounts[node].adds for node in free) >= len(free) - 1 > 0
        return {
            node: accounts[node].informed(assessment, peers_work=peers_work)
            for node, assessment in assessments.items()
        }

    def contributions(self) -> dict[int, Contribution]:
        if not self.accounts:
            return {}
        rates = np.array([one.rate for one in self.accounts.values()])
        shares = ratio(rates, rates.sum(axis=0), 1 / len(rates))
        # On this scale a share's error hardly depends on the share.
        angles = np.arcsin(np.sqrt(np.minimum(shares, 1)))
        margins = HINTED * spread(angles)[:, None] * [-1, 1]
        bounds = (np.sin(np.clip(angles[:, :1] + margins, 0, np.pi / 2)) ** 2).tolist()
        found = {}
        for (node, account), share, (low, high) in zip(
            self.accounts.items(), shares[:, 0].tolist(), bounds, strict=True
        ):
            found[node] = Contribution(share, harmful=account.is_harmful)
            if 1 not in self._lengths:
                found[node] = replace(found[node], low=min(low, share), high=max(high, share))
        return found

    def _credit(
        self,
        sent: Sequence[Submission],
        signed: dict[int, np.ndarray],
        raised: dict[int, np.ndarray],
    ) -> None:
        # A gain that the average does not take up is on offer again in the next round. So later
        # rounds count for less, or that one gain would be paid many times.
        self._rounds += 1
        earned = {node: np.maximum(gain, 0) / self._rounds for node, gain in signed.items()}
        total, usual_count = sum(earned.values()), median(one.examples for one in sent)
        # Over the resamples, since an update may help as many examples as it hurts.
        effects = {node: float(abs(gain).mean()) for node, gain in signed.items()}
        felt = FELT * median(effects.values())
        for node, _, examples, _ in sent:
            account = self.accounts.setdefault(node, Account())
            activity = min(1.0, float(ratio(effects.get(node, 0.0), felt)))
            account.turns += 1
            account.everyones = account.everyones + np.float32(total / len(sent))
            account.activity += activity
            account.recent_activity += (1 - FADE) * (activity - account.recent_activity)
            if node in earned:
                peers = np.maximum(total - earned[node], 0) / max(1, len(earned) - 1)
                account.rounds += 1
                account.gain = account.gain + np.float32(earned[node])
                account.peers = account.peers + np.float32(peers)
                account.harm = account.harm + np.float32(raised.get(node, 0))
                account.size = min(1.0, examples / usual_count) if usual_count else 1.0


def _trained(model: Weights, replies: list[Weights]) -> list[str]:
    """The weight matrices that change, or else the vectors.

    Without names, a bias cannot be told from a running variance, which must not be extrapolated.
    """
    keys = [key for key, array in model.items() if is_trainable(key, array)]
    changed = (key for key in keys if any(not np.array_equal(r[key], model[key]) for r in replies))
    return weight_matrices({key: model[key] for key in changed})


def _is_like(old: np.ndarray | None, array: np.ndarray) -> bool:
    return old is not None and old.shape == array.shape
