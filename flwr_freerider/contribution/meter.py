"""Measuring round after round, into the members' accounts and the books."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flwr_freerider.contribution import effects
from flwr_freerider.contribution.account import FADE, Account, Contribution
from flwr_freerider.contribution.books import Books
from flwr_freerider.contribution.gains import Gains, Scale, gains
from flwr_freerider.contribution.landscape import Landscape
from flwr_freerider.contribution.resampling import CheckedLoss, LossError
from flwr_freerider.contribution.shares import Period
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.state import Saved, Stateful

MOST_MEMBERS = 1000  # measured in one round
SLIGHT = 0.1  # of the usual gain, uphill or down, over the resamples

LossFunction = Callable[[Mapping[str, Any]], ArrayLike]  # of arrays, or of a model's bytes


@dataclass(frozen=True)
class Roll:
    """Who was there in a round. `connected` has all that were asked."""

    known: Collection[str]
    connected: Collection[str]
    asked: Collection[str]
    worked: Collection[str]


@dataclass(frozen=True)
class Yardstick:
    """A measured round, for those that train its model later."""

    scale: Scale
    weight: float
    typical: np.ndarray


class Meter(Stateful):
    books: Saved[Books] = Books()
    accounts: Saved[dict[str, Account]]
    _yardsticks: Saved[dict[int, Yardstick]]  # by round
    _lengths: Saved[set[int]]  # of the loss's answers
    _rounds: Saved[int] = 0  # that were measured

    def __init__(self) -> None:
        self.accounts, self._yardsticks, self._lengths = {}, {}, set()

    def call_roll(self, round: int, roll: Roll) -> None:
        books = self.books.with_members([*roll.known])
        sampled = len(roll.asked) / len(roll.connected) if roll.connected else 0.0
        due = {member: sampled for member in roll.known if member not in roll.connected}
        due |= dict.fromkeys(roll.asked, 1.0)
        self.books = books.with_round(round, sampled, due, dict.fromkeys(roll.worked, 1.0))
        for member in roll.asked:
            account = self.accounts.setdefault(member, Account())
            account.recent_activity = FADE * account.recent_activity + (1 - FADE) * (
                member in roll.worked
            )

    def next_in_turn(self, members: Collection[str]) -> list[str]:
        """In a larger crowd than can be measured, the members take turns."""
        ordered = sorted(members, key=lambda m: ((self.accounts.get(m) or Account()).rounds, m))
        return sorted(ordered[:MOST_MEMBERS])

    def measure(
        self, loss: LossFunction, landscape: Landscape, counts: Mapping[str, float]
    ) -> None:
        """Credit the updates of the round whose roll was last called. It may raise `LossError`."""
        found, round = self._gains(loss, landscape), int(self.books.rounds[-1])
        # A gain that the average does not take up is on offer again in the next round. So later
        # rounds count for less, or that one gain would be paid many times.
        self._rounds += 1
        weight, members = 1 / self._rounds, list(found.signed)
        copies = dict(zip(members, effects.copies(found.effects).tolist(), strict=True))
        are_felt = effects.are_felt(found.effects) | (not found.has_examples)
        felt = dict(zip(members, are_felt.tolist(), strict=True))
        signed = {member: weight * found.signed[member] / copies[member] for member in members}
        total = np.maximum([*signed.values()], 0).sum(axis=0)
        yardstick = self._yardsticks[round] = Yardstick(found.scale, weight, total / len(members))
        usual_count = median(counts.values())
        usual_gain = median(float(abs(gain).mean()) for gain in signed.values())
        for member, gain in signed.items():
            peers = np.maximum(total - np.maximum(gain, 0), 0) / max(1, len(members) - 1)
            account = self._credit(member, gain, yardstick.typical, peers)
            account.size = min(1.0, counts[member] / usual_count) if usual_count else 1.0
            is_slight = abs(gain).mean() < SLIGHT * usual_gain
            if copies[member] > 1 or is_slight or not felt[member]:
                account.recent_activity = max(0, account.recent_activity - (1 - FADE))
        self.books = self.books.with_cells("worked", round, {m: 0 for m in members if not felt[m]})
        self._enter(round, signed)

    def lacking(self, round: int, members: Collection[str]) -> list[str]:
        """Those that could still be measured on an earlier round's model."""
        if round not in self._yardsticks:
            return []
        return self.next_in_turn([m for m in members if not self.books.is_measured(round, m)])

    def measure_late(self, loss: LossFunction, landscape: Landscape, round: int) -> None:
        """Credit updates of an earlier round's model, as if they had come in that round."""
        yardstick = self._yardsticks[round]
        found = self._gains(loss, landscape, yardstick.scale)
        signed = {member: yardstick.weight * gain for member, gain in found.signed.items()}
        for member, gain in signed.items():
            self._credit(member, gain, yardstick.typical, yardstick.typical)
        self._enter(round, signed)

    def keep_yardsticks(self, rounds: Collection[int]) -> None:
        self._yardsticks = {n: one for n, one in self._yardsticks.items() if n in rounds}

    def rename(self, old: str, new: str) -> None:
        if old in self.books.members and new not in self.books.members:
            members = tuple(new if member == old else member for member in self.books.members)
            self.books = replace(self.books, members=members)
            self.accounts[new] = self.accounts.pop(old, Account())

    def informed(
        self, assessments: Mapping[int, Assessment], members: Mapping[int, str]
    ) -> dict[int, Assessment]:
        """The detector's assessments of a round's nodes, in the light of their members' gains."""
        accounts = {node: self.accounts.get(members[node]) or Account() for node in assessments}
        free = [node for node, one in assessments.items() if one.standing != Standing.CONVICTED]
        peers_work = 2 * sum(accounts[node].adds for node in free) >= len(free) - 1 > 0
        return {
            node: accounts[node].informed(assessment, peers_work=peers_work)
            for node, assessment in assessments.items()
        }

    def contributions(self) -> dict[str, Contribution]:
        """Over all rounds so far."""
        if not self._rounds:
            return {}
        period = Period(self.books, 1, int(self.books.rounds[-1]))
        harmful = {member for member, account in self.accounts.items() if account.is_harmful}
        return {
            member: Contribution(float(period.shares[n]), *period.interval(n), member in harmful)
            for n, member in enumerate(self.books.members)
        }

    def _gains(self, loss: LossFunction, landscape: Landscape, scale: Scale | None = None) -> Gains:
        """A new number of values costs one round, as the examples may have been changed."""
        found = gains(checked := CheckedLoss(loss), landscape, scale)
        is_new = bool(self._lengths) and checked.length not in self._lengths
        self._lengths.add(checked.length)
        if is_new:
            raise LossError("changed the number of its values")
        self.books = replace(self.books, examples=checked.length)
        return found

    def _credit(
        self, member: str, gain: np.ndarray, typical: np.ndarray, peers: np.ndarray
    ) -> Account:
        account = self.accounts.setdefault(member, Account())
        account.rounds += 1
        account.gain = account.gain + np.float32(np.maximum(gain, 0))
        account.everyones = account.everyones + np.float32(typical)
        account.peers = account.peers + np.float32(peers)
        account.harm = account.harm - np.float32(np.sign(gain) * np.sqrt(abs(gain)))
        return account

    def _enter(self, round: int, signed: Mapping[str, np.ndarray]) -> None:
        points = {member: max(float(gain[0]), 0) for member, gain in signed.items()}
        errors = {member: self.accounts[member].error for member in signed}
        books = self.books.with_cells("points", round, points)
        self.books = books.with_cells("error", int(books.rounds[-1]), errors)
