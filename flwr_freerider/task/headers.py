"""Finding a table's header among a file's first rows, under any delimiter or in any sheet."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.cells import NUMBER
from flwr_freerider.task.encoding import PrivateError, fold
from flwr_freerider.task.rows import Reading, text_readings
from flwr_freerider.task.sources import WORKBOOK_SUFFIXES
from flwr_freerider.task.workbooks import TYPED, workbook_readings

TITLE_ROWS = 50
COUNTED_ROWS = 1000  # enough to tell a sheet of examples from a summary of them


class Header(NamedTuple):
    reading: Reading
    row: int  # its last, if it has two
    names: list[str]


def require_column(source: Path | str, names: Collection[str], option: str, name: str) -> None:
    if not name or fold(name) not in names:
        problem = f"has no column {name!r} for" if name else "needs"
        listed = ", ".join(repr(one[:80]) for one in islice(names, 30))
        raise PrivateError(f"{source} {problem} `{option}`", f"choose from {listed or 'none'}")


def likely_headers(path: Path, label: str) -> list[Header]:
    """The fullest row with the label leads or, without any, the one with most words."""
    is_workbook, rows = path.suffix.lower() in WORKBOOK_SUFFIXES, []
    for reading in workbook_readings(path) if is_workbook else text_readings(path):
        # Under the wrong delimiter, a wide row is one cell and may pass the reader's limit.
        with suppress(csv.Error):
            for number, cells in enumerate(islice(reading.rows(), TITLE_ROWS), 1):
                rows.append(Header(reading, number, _names(cells)))
    if labelled := [row for row in rows if label and fold(label) in row.names]:
        return sorted(labelled, key=lambda row: -sum(map(bool, row.names)))
    return sorted(rows, key=lambda row: -sum(name[:1].isalpha() for name in row.names))


def find_header(path: Path, label: str) -> Header:
    if not (headers := likely_headers(path, label)):
        raise FreeRiderError(f"{path} is empty")
    require_column(path, headers[0].names, "label", label)
    by_sheet: dict[str, Header] = {}
    for header in headers:
        by_sheet.setdefault(header.reading.sheet, header)
    if len(by_sheet) > 1:
        return _with_both_rows(_of_the_examples(path, by_sheet, fold(label)), fold(label))
    return _with_both_rows(headers[0], fold(label))


def _of_the_examples(path: Path, by_sheet: dict[str, Header], label: str) -> Header:
    """Examples repeat their labels, where a summary or a codebook has each once."""
    repeats = {}
    for sheet, header in by_sheet.items():
        rows = islice(header.reading.rows(), header.row, header.row + COUNTED_ROWS)
        place = header.names.index(label)
        labels = [cells[place] for cells in rows if len(cells) > place and cells[place]]
        repeats[sheet] = len(labels) - len(set(labels))
    best = max(by_sheet, key=repeats.__getitem__)
    names = set(by_sheet[best].names) - {""}
    for sheet, other in by_sheet.items():
        is_alike = 2 * len(names.intersection(other.names)) > len(names)
        if sheet != best and repeats[sheet] and (is_alike or 2 * repeats[sheet] > repeats[best]):
            raise FreeRiderError(
                f"{path} has a table with the label {label!r} in both {best!r} and {sheet!r}: keep "
                "one sheet, or save each as a file"
            )
    return by_sheet[best]


def _with_both_rows(header: Header, label: str) -> Header:
    """Join the header with the row below or above, if that names columns that it does not."""
    rows: list[list[str]] = [[]]
    with suppress(csv.Error):  # reading the body tells it
        rows.extend(map(_names, islice(header.reading.rows(), header.row + 1)))
    above, names, below = [*rows, []][header.row - 1 : header.row + 2]
    under_label = dict(zip(names, below, strict=False)).get(label, "")
    is_merged = under_label == label and below != names
    if is_merged or (not under_label and _completes(names, below)):
        return Header(header.reading, header.row + 1, _joined(names, below))
    is_title = sum(map(bool, above)) < 2
    if not is_title and _completes(names, above):
        return header._replace(names=_joined(above, names))
    return header


def _completes(names: list[str], other: list[str]) -> bool:
    """Whether the other row is all words, and has one where a name is missing or repeated."""
    counts = Counter(names)
    return not any(re.fullmatch(NUMBER, word) for word in other) and any(
        word and (not name or counts[name] > 1)
        for name, word in zip_longest(names, other, fillvalue="")
    )


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """Each column's lower name, after that of its group if another column has it too."""
    pairs, counts = list(zip_longest(upper, lower, fillvalue="")), Counter(lower)
    groups: list[str] = []
    for top, _ in pairs:
        groups.append(top or "".join(groups[-1:]))
    return [
        f"{group} {bottom}" if bottom and counts[bottom] > 1 else bottom or top
        for group, (top, bottom) in zip(groups, pairs, strict=True)
    ]


def _names(cells: list[str]) -> list[str]:
    return [fold(cell.removeprefix(TYPED)) for cell in cells]
