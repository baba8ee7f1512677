"""Writing a statement: as CSV, as the board's page, and as a page for one member."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flwr_freerider.contribution.shares import Period
from flwr_freerider.report.html import write_page
from flwr_freerider.report.page.statement import BOARD_PAGE, MEMBER_PAGE
from flwr_freerider.report.spreadsheet import as_text
from flwr_freerider.storage import replacing

if TYPE_CHECKING:
    from flwr_freerider.report.statement.lines import Statement

FIGURES = ("share", "low", "high", "amount", "worked", "due", "worth")
ALL_POINTS = 1000  # a typical member's, so that a page's figures are easy to read


class Row(NamedTuple):
    """One round of a member's arithmetic."""

    rounds: str
    is_in_period: bool
    due: float
    worked: float
    points: float
    is_estimate: bool
    typical: float


def write_csv(statement: "Statement", path: Path) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["member", *FIGURES, "note", "first", "last", "method", "examples"])
    common = statement.first, statement.last, statement.method, statement.examples
    for member, line in statement.items():
        figures = vars(line) | {"amount": None if line.amount is None else f"{line.amount:f}"}
        row = [figures[name] for name in FIGURES]
        writer.writerow([as_text(member), *row, as_text(line.note), *common])
    with replacing(path, durable=False) as file:
        file.write(text.getvalue().encode("utf-8-sig"))


def write_board(statement: "Statement", path: Path) -> None:
    write_page(path, BOARD_PAGE, lines=statement.items(), **_common(statement))


def write_member(statement: "Statement", member: str, path: Path) -> None:
    """The template is given no other member's name or line."""
    period = statement.period
    column = period.books.members.index(member)
    write_page(
        path,
        MEMBER_PAGE,
        member=member,
        line=statement[member],
        attendance=period.attendance[column],
        total=period.total,
        rows=_rows(period, column),
        **_common(statement),
    )


def _common(statement: "Statement") -> dict[str, object]:
    names = "first", "last", "pool", "method", "examples", "notes", "run_name", "date"
    return {name: getattr(statement, name) for name in names}


def _rows(period: Period, column: int) -> list[Row]:
    books, scale = period.books, ALL_POINTS / (period.typical.sum() or 1)
    return [
        Row(
            f"1 to {round}" if round == books.opening > 1 else str(round),
            round >= period.first,
            books.due[row, column],
            books.worked[row, column],
            scale * period.credited[row, column],
            bool(np.isnan(books.points[row, column])),
            scale * period.typical[row, 0],
        )
        for row, round in enumerate(books.rounds[period.rows].tolist())
    ]
