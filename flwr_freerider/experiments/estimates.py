"""Figures with their 95% intervals: Wilson's for a rate, and a bootstrap for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """Without a value there was nothing to measure. Without bounds, nothing to resample."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def rate(cls, part: int, whole: int) -> "Estimate":
        """In percent.

        >>> print(f"{Estimate.rate(6, 6):.0f}")
        100 [61–100]
        """
        if not whole:
            return cls()
        low, high = stats.binomtest(int(part), int(whole)).proportion_ci(method="wilson")
        return cls(100 * part / whole, 100 * float(low), 100 * float(high))

    @classmethod
    def ratio(cls, parts: Sequence[float], wholes: Sequence[float]) -> "Estimate":
        """Of two sums with a term for each run. Whole runs are resampled.

        >>> print(f"{Estimate.ratio([1, 3, 0], [1, 1, 0]):.1f}", f"{Estimate.ratio([2], [4]):.1f}")
        2.0 [1.0–3.0] 0.5
        """
        top, bottom = np.array([parts, wholes], float)[:, np.array(wholes) > 0]
        if not len(top):
            return cls()
        value = float(top.sum() / bottom.sum())
        if np.allclose(top, value * bottom):
            return cls(value)
        found = stats.bootstrap(
            (top, bottom),
            lambda tops, bottoms, axis: tops.sum(axis) / bottoms.sum(axis),
            paired=True,
            n_resamples=RESAMPLES,
            batch=100,
            method="percentile",
            random_state=0,
        )
        return cls(value, *map(float, found.confidence_interval))

    @classmethod
    def of_tallies(cls, tallies: Sequence[Sequence[int]], metric: str) -> "Estimate":
        """Precision or F1 in percent, from each run's caught, falsely accused and missed.

        Here a detector that names nobody has precision 0, not 1.
        """
        caught, false, missed = np.array(tallies).T
        if metric == "precision":
            named = int((caught + false).sum())
            return cls.rate(int(caught.sum()), named) if named else cls(0.0)
        return cls.ratio((200 * caught).tolist(), (2 * caught + false + missed).tolist())

    @property
    def bounds(self) -> tuple[float, float, float]:
        """For a plot: the value, and the interval's ends or else the value again."""
        value = self.value or 0.0
        return value, value if self.low is None else self.low, self.high or value

    def __format__(self, form: str) -> str:
        if self.value is None:
            return "–"
        interval = "" if self.low is None else f" [{self.low:{form}}–{self.high:{form}}]"
        return f"{self.value:{form}}{interval}"
