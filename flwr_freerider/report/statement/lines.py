"""The statement, and each member's line in it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from os import PathLike
from pathlib import Path

import numpy as np

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.contribution.books import Books
from flwr_freerider.contribution.gains import FEWEST_EXAMPLES
from flwr_freerider.contribution.shares import METHOD, Period
from flwr_freerider.detection.chance import HINTED
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.statement import pages
from flwr_freerider.report.statement.amounts import as_pool, divided
from flwr_freerider.text import counted, natural, printable

PRECISE_ENOUGH = 0.25  # of an equal share: the most that the choice of examples may move a share
USUAL_EXAMPLES = 500
NOT_COMPARED = (
    "It was not measured in the early rounds, where most of the gain lay, so its worth cannot be "
    "compared with the others'. Its share may well be too low."
)


@dataclass(frozen=True)
class Line:
    """One member's part of a statement.

    Attributes:
        share: Its worth times its attendance, as a part of all members', from 0 to 1.
        low: The lower end of the share's 95% interval, or None if `loss` gives a single number.
        high: The upper end.
        amount: Its part of the pool, if one was given.
        worked: The period's rounds in which it gave a kept update.
        due: Those in which it was asked or was offline. With sampling, a round offline counts as
            the chance that it would have been asked.
        worth: What its updates add, where a typical member's add 1.
        note: Why the share is in doubt, if it is.

    Examples:
        >>> print(Line(0.25, 0.2, 0.3, Decimal("250.00"), 9, 10, 1.1))
        25.0% (20.0% to 30.0%), 250.00, worked 9 of 10 rounds due
    """

    share: float
    low: float | None
    high: float | None
    amount: Decimal | None
    worked: float
    due: float
    worth: float
    note: str = ""

    def __str__(self) -> str:
        amount = "" if self.amount is None else f", {self.amount:,f}"
        share = Contribution(self.share, self.low, self.high)
        return f"{share}{amount}, worked {self.worked:g} of {self.due:g} rounds due"


class Statement(Mapping[str, Line]):
    """A period's shares. It maps each member's name to its `Line`. Print it for a summary.

    Attributes:
        first: The period's first round.
        last: Its last round.
        pool: The sum that the amounts add up to, if one was given.
        method: The version of the method that gave the shares.
        examples: How many examples the server's loss was measured on.
        examples_needed: About how many it would take to pay by, or None if there are enough.
        notes: What the reader should know before paying by it.
    """

    def __init__(self, period: Period, pool: object, run_name: str, date: str) -> None:
        self.period, self.run_name, self.date = period, run_name, date
        self.first, self.last, self.method = period.first, period.last, METHOD
        self.pool = None if pool is None else as_pool(pool)
        self.examples, self.examples_needed = period.books.examples, _examples_needed(period)
        members, shares = period.books.members, period.shares.tolist()
        amounts = [None] * len(shares) if self.pool is None else divided(self.pool, shares)
        self._lines = {
            members[n]: _line(period, n, amounts[n])
            for n in sorted(range(len(members)), key=lambda n: natural(members[n]))
        }
        self.notes = list(self._caveats())

    def __getitem__(self, member: str) -> Line:
        return self._lines[member]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        lines = [f"  {name}: {line}. {line.note}".rstrip() for name, line in self.items()]
        heading = f"Shares of rounds {self.first} to {self.last}:"
        return "\n".join(map(printable, [heading, *lines, *self.notes]))

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write a row for each member, for a spreadsheet."""
        pages.write_csv(self, Path(path))

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write the board's page, which names every member. It prints well."""
        pages.write_board(self, Path(path))

    def write_member(self, member: str, path: str | PathLike[str]) -> None:
        """Write one member's page, which explains its share and names no other member."""
        if member not in self:
            raise FreeRiderError(f"this statement has no member named {member!r}")
        pages.write_member(self, member, Path(path))

    def _caveats(self) -> Iterator[str]:
        if self.examples == 1:
            yield (
                "The loss gives a single number, so nothing tells how sure these shares are. Have "
                "it give one for each example before you pay by them."
            )
        elif self.examples_needed:
            yield (
                f"The server's {counted(self.examples, 'example')} are too few to pay by: other "
                f"examples could move a share by over {PRECISE_ENOUGH:.0%} of an equal one. About "
                f"{self.examples_needed:,} would do."
            )


def period_of(books: Books, first: int | None, last: int | None) -> Period:
    """All the rounds so far, unless the caller says otherwise."""
    latest = int(books.rounds[-1])
    first, last = 1 if first is None else first, latest if last is None else last
    are_whole = all(isinstance(one, int | np.integer) for one in (first, last))
    if not (are_whole and 1 <= first <= last <= latest):
        raise FreeRiderError(
            f"rounds {first!r} to {last!r} are no period within rounds 1 to {latest}"
        )
    if 1 < first <= books.opening or last < books.opening:
        raise FreeRiderError(
            f"rounds 1 to {books.opening} were stored as one by an earlier release, so a period "
            "must have all of them or none"
        )
    period = Period(books, first, last)
    if np.isnan(period.points).all() or not (period.worked.any() and period.total):
        raise FreeRiderError(f"no member's work was measured in rounds {first} to {last}")
    return period


def _line(period: Period, column: int, amount: Decimal | None) -> Line:
    worked, due = (round(float(turns[column]), 2) for turns in (period.worked, period.due))
    return Line(
        float(period.shares[column]),
        *period.interval(column),
        amount,
        int(worked) if worked.is_integer() else worked,
        int(due) if due.is_integer() else due,
        float(period.worth[column]),
        "" if period.is_comparable[column] else NOT_COMPARED,
    )


def _examples_needed(period: Period) -> int | None:
    """A share's error falls with the root of their number."""
    examples, errors = period.books.examples, period.example_error[period.rate > 0]
    if examples < FEWEST_EXAMPLES:
        return USUAL_EXAMPLES
    margin = 2 * HINTED * float(np.median(errors)) if len(errors) else 0  # at a worth of 1
    needed = examples * (margin / PRECISE_ENOUGH) ** 2
    if needed <= examples:
        return None
    unit = 10 ** (int(math.log10(needed)) - 1)
    return int(math.ceil(needed / unit) * unit)
