"""The rows of a text file or a workbook, in each of the ways that it could hold a table."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from flwr_freerider.errors import FreeRiderError

DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Reading:
    """A text under one delimiter, or one sheet of a workbook."""

    rows: Callable[[], Iterator[list[str]]]
    delimiter: str = ""
    sheet: str = ""
    lines: int = 0  # if that is known before they are read


def text_readings(path: Path) -> list[Reading]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    stream = io.StringIO(text, newline=None)
    lines = stream.getvalue().count("\n")

    def rows(delimiter: str) -> Iterator[list[str]]:
        stream.seek(0)
        return csv.reader(stream, delimiter=delimiter, skipinitialspace=True)

    return [Reading(partial(rows, one), delimiter=one, lines=lines) for one in DELIMITERS]


def workbook_readings(path: Path) -> list[Reading]:
    from openpyxl import load_workbook

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # many programs state them wrongly
        try:
            yield from ([*map(_shown, row)] for row in sheet.iter_rows())
        except Exception as error:
            raise _damaged(path, error) from error

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and macros
            book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except Exception as error:
        raise _damaged(path, error) from error
    return [Reading(partial(rows, sheet), sheet=sheet.title) for sheet in book.worksheets]


def _shown(cell: Any) -> str:
    if isinstance(cell.value, int | float) and cell.number_format.endswith("%"):
        return f"{100 * cell.value:.12g}%"
    return "" if cell.value is None else str(cell.value)


def _damaged(path: Path, error: Exception) -> FreeRiderError:
    """openpyxl lets the errors of its zip and XML readers through."""
    return FreeRiderError(f"{path} is a damaged workbook ({type(error).__name__})")
