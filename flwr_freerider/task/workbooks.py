"""A workbook's sheets as rows of text.

This uses openpyxl because it tells a cell's format, and so a percentage from a fraction.
"""

import io
import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.rows import Reading

# Unicode reserves these two characters for a program's own use.
TYPED = "\ufdd0"  # before a cell that is a number, so that it is never parsed as text
UNSAVED = "\ufdd1"  # for a formula with no saved value

# When it streams a sheet, openpyxl tells neither of these.
MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+):[A-Z]+(\d+)""")
BARE_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
LITERAL = re.compile(r'"[^"]*"|\\.')  # the text in a number's format


def workbook_readings(path: Path) -> list[Reading]:
    from openpyxl import load_workbook

    def rows(sheet: Any) -> Iterator[list[str]]:
        try:
            yield from _rows(sheet)
        except Exception as error:
            raise _damaged(path, error) from error

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and macros
            book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except Exception as error:
        raise _damaged(path, error) from error
    return [Reading(partial(rows, sheet), sheet=sheet.title) for sheet in book.worksheets]


def _rows(sheet: Any) -> Iterator[list[str]]:
    """A cell that is merged down a column stands in each of its rows."""
    from openpyxl.utils import coordinate_to_tuple

    with sheet._get_source() as file:  # noqa: SLF001
        xml = file.read()
    last_rows = {coordinate_to_tuple(at.decode()): int(last) for at, last in MERGE.findall(xml)}
    unsaved = {coordinate_to_tuple(at.decode()) for at in BARE_FORMULA.findall(xml)}
    merged: dict[int, tuple[int, str]] = {}  # by column, the last row and the text
    sheet.reset_dimensions()  # many programs state them wrongly
    for row, cells in enumerate(sheet.iter_rows(), 1):
        merged = {column: merge for column, merge in merged.items() if row <= merge[0]}
        texts = [*map(_text, cells), *[""] * (max(merged, default=0) - len(cells))]
        for column in range(1, len(texts) + 1):
            if (row, column) in unsaved:
                texts[column - 1] = UNSAVED
            if column in merged:
                texts[column - 1] = merged[column][1]
            elif (row, column) in last_rows:
                merged[column] = last_rows[row, column], texts[column - 1]
        yield texts


def _text(cell: Any) -> str:
    if type(cell.value) not in (int, float):
        return "" if cell.value is None else str(cell.value)
    if "%" not in cell.number_format:
        return f"{TYPED}{cell.value}"
    # A percent sign that is only the format's text does not multiply the number.
    factor = 100 if "%" in LITERAL.sub("", cell.number_format) else 1
    return f"{TYPED}{factor * cell.value:.12g}%"


def _damaged(path: Path, error: Exception) -> FreeRiderError:
    """openpyxl lets the errors of its zip and XML readers through."""
    return FreeRiderError(f"{path} is a damaged workbook ({type(error).__name__})")
