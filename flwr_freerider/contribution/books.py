"""The record from which any period's shares can be worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np


def _table() -> np.ndarray:
    return np.empty((0, 0))


def _column() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class Books:
    """Each table has a row for each round, and a column for each member.

    Attributes:
        rounds: Their numbers.
        sampled: The share of the connected members that were asked. One that was offline would
            have been asked with this chance, so it owes that much of a turn.
        due: The turns that a member owed.
        worked: Those in which it gave a kept update.
        points: Its gain, times the round's weight. NaN if it was not measured.
        error: The standard error, from the examples, of the root of its worth up to that round.
        examples: How many values the loss gives.
        opening: The first row sums up so many rounds, which an earlier format kept as one.
    """

    members: tuple[str, ...] = ()
    rounds: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    sampled: np.ndarray = field(default_factory=_column)
    due: np.ndarray = field(default_factory=_table)
    worked: np.ndarray = field(default_factory=_table)
    points: np.ndarray = field(default_factory=_table)
    error: np.ndarray = field(default_factory=_table)
    examples: int = 0
    opening: int = 0

    def with_members(self, members: list[str]) -> "Books":
        """A new member was absent from all rounds so far."""
        if not (new := sorted(set(members) - set(self.members))):
            return self

        def widened(table: np.ndarray, column: np.ndarray | float) -> np.ndarray:
            return np.hstack([table, np.broadcast_to(column, (len(table), len(new)))])

        return replace(
            self,
            members=(*self.members, *new),
            due=widened(self.due, self.sampled[:, None]),
            worked=widened(self.worked, 0),
            points=widened(self.points, np.nan),
            error=widened(self.error, 0),
        )

    def with_round(
        self, round: int, sampled: float, due: Mapping[str, float], worked: Mapping[str, float]
    ) -> "Books":
        """With nobody measured yet."""

        def row(values: Mapping[str, float]) -> list[float]:
            return [values.get(member, 0.0) for member in self.members]

        return replace(
            self,
            rounds=np.append(self.rounds, round),
            sampled=np.append(self.sampled, sampled),
            due=np.vstack([self.due, row(due)]),
            worked=np.vstack([self.worked, row(worked)]),
            points=np.vstack([self.points, np.full(len(self.members), np.nan)]),
            error=np.vstack([self.error, self.error[-1] if len(self.error) else row({})]),
        )

    def with_cells(self, table: str, round: int, values: Mapping[str, float]) -> "Books":
        cells, row = getattr(self, table).copy(), self.rounds.searchsorted(round)
        for column, member in enumerate(self.members):
            cells[row, column] = values.get(member, cells[row, column])
        return replace(self, **{table: cells})

    def is_measured(self, round: int, member: str) -> bool:
        return not np.isnan(
            self.points[self.rounds.searchsorted(round), self.members.index(member)]
        )
