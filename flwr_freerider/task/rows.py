"""The rows of a file, in each of the ways that it could hold a table."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bs4.dammit import UnicodeDammit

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
