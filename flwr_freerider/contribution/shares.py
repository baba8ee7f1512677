"""From the books to a period's shares: a share is worth times attendance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flwr_freerider.contribution.books import Books
from flwr_freerider.detection.chance import HINTED
from flwr_freerider.detection.geometry import ratio

METHOD = 2  # Raise it with any change that moves a share, so that a statement can be checked.
MISSED = 0.85  # of its usual points, since it may have skipped the rounds that suit it least
LEAST_COMPARED = 0.25  # of all that the rounds have offered


@dataclass(frozen=True)
class Period:
    """Worth counts from the first round of all, and attendance only within the period.

    Each array has an entry for each member of the books.
    """

    books: Books
    first: int
    last: int

    @cached_property
    def rows(self) -> slice:
        """Up to the period's end."""
        return slice(int(self.books.rounds.searchsorted(self.last, "right")))

    @cached_property
    def due(self) -> np.ndarray:
        return self._within(self.books.due)

    @cached_property
    def worked(self) -> np.ndarray:
        return self._within(self.books.worked)

    @cached_property
    def attendance(self) -> np.ndarray:
        return np.asarray(np.minimum(ratio(self.worked, self.due, 1), 1))

    @property
    def points(self) -> np.ndarray:
        return self.books.points[self.rows]

    @cached_property
    def typical(self) -> np.ndarray:
        """Each round's mean points among those that were measured, as a column."""
        measured = np.count_nonzero(~np.isnan(self.points), axis=1)
        return ratio(np.nansum(self.points, axis=1), measured)[:, None]

    @cached_property
    def rate(self) -> np.ndarray:
        """A member's points beside a typical member's, in the rounds in which it was measured."""
        return ratio(np.nansum(self.points, axis=0), self._compared.sum(axis=0))

    @cached_property
    def credited(self) -> np.ndarray:
        """By round and member: its points, with an estimate where they were not measured."""
        is_unmeasured = np.isnan(self.points)
        missed = np.clip(self.books.due - self.books.worked, 0, 1)[self.rows] * is_unmeasured
        passed_over = (is_unmeasured - missed) * self.rate * self.typical
        return np.asarray(np.nan_to_num(self.points) + passed_over + self._for_missed(missed))

    @cached_property
    def worth(self) -> np.ndarray:
        """1 is a typical member's. If the loss has never moved, all are worth the same."""
        return ratio(self.credited.sum(axis=0), self.typical.sum(), 1)

    @cached_property
    def total(self) -> float:
        return float(self.worth @ self.attendance)

    @cached_property
    def shares(self) -> np.ndarray:
        return ratio(self.worth * self.attendance, self.total)

    @cached_property
    def is_comparable(self) -> np.ndarray:
        """Late rounds offer a typical member nothing to add, so they alone do not show worth."""
        seen = self._compared.sum(axis=0) >= LEAST_COMPARED * self.typical.sum()
        return np.asarray(seen | (self.attendance == 0))

    @cached_property
    def example_error(self) -> np.ndarray:
        return np.asarray(self.books.error[self.rows][-1])

    @cached_property
    def bounds(self) -> np.ndarray:
        """Each share's 95% interval, for other examples and other luck in training."""
        margin = HINTED * np.hypot(self.example_error, self._training_error())
        low, high = np.maximum(np.sqrt(self.worth) + np.array([-margin, margin]), 0) ** 2
        low, high = low * self.is_comparable, np.maximum(high, ~self.is_comparable)
        return np.asarray(
            np.minimum(ratio(np.array([low, high]) * self.attendance, self.total), 1).T
        )

    def interval(self, column: int) -> tuple[float | None, float | None]:
        """There is none if the loss gives a single number."""
        share, (low, high) = float(self.shares[column]), self.bounds[column].tolist()
        return (min(low, share), max(high, share)) if self.books.examples > 1 else (None, None)

    def _for_missed(self, missed: np.ndarray) -> np.ndarray:
        """No more than the median member's points, less what it has had beyond those.

        A gain that it did not bring in one round is still on offer when it does come.
        """
        is_unmeasured = np.isnan(self.points).all(axis=1, keepdims=True)
        medians = np.nanmedian(np.where(is_unmeasured, 0, self.points), axis=1, keepdims=True)
        own, usual = np.nansum(self.points, axis=0), (medians * ~np.isnan(self.points)).sum(axis=0)
        estimates = MISSED * np.minimum(ratio(own, usual, 1) * (own > 0), 1) * medians * missed
        made_up = ratio(np.maximum(own - usual, 0), estimates.sum(axis=0))
        return np.asarray(estimates * np.maximum(1 - made_up, 0))

    def _training_error(self) -> np.ndarray:
        """Of the root of the rate, from how the points scatter about it from round to round."""
        offered = self._compared.sum(axis=0)
        residuals = np.nan_to_num(self.points) - self.rate * self._compared
        # A round that outweighs the others pulls the rate towards itself, and so hides its scatter.
        leverage = np.minimum(ratio(self._compared, offered), 0.5)
        error = ratio(np.sqrt((residuals**2 / (1 - leverage)).sum(axis=0)), offered)
        return np.asarray(np.sqrt(self.rate + error) - np.sqrt(self.rate))

    @cached_property
    def _compared(self) -> np.ndarray:
        return np.asarray(self.typical * ~np.isnan(self.points))

    def _within(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(table[self.rows][self.books.rounds[self.rows] >= self.first].sum(axis=0))
