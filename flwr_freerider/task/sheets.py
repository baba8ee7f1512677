"""One text file, workbook or Parquet file as a frame of cells, however it was saved."""

import csv
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.encoding import PrivateError, fold
from flwr_freerider.task.headers import Header, find_header, likely_headers, require_column
from flwr_freerider.task.numerals import with_plain_numbers
from flwr_freerider.task.sources import WORKBOOK_SUFFIXES
from flwr_freerider.task.workbooks import TYPED
from flwr_freerider.text import printable

MAX_FILE_BYTES, MAX_CELLS, MAX_COLUMNS = 512 * 2**20, 10**8, 10_000
OPEN_QUOTE = "a quote opens a cell and is not closed, so it would swallow the next rows"


def check_files(source: Path, files: list[Path]) -> None:
    if (size := sum(map(_unpacked_size, files))) > MAX_FILE_BYTES:
        raise FreeRiderError(f"{source} holds {size / 2**20:,.0f} MiB of tables; the limit is 512")


def check_shape(source: Path | str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * max(columns, 1) > MAX_CELLS:
        raise FreeRiderError(
            f"{source} has {rows:,} rows of {columns:,} columns; the limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells"
        )


def column_names(path: Path, label: str) -> list[str]:
    """Those of the likeliest header, whether or not the file holds a table."""
    with _blaming(path):
        if path.suffix.lower() == ".parquet":
            return [*map(fold, parquet.read_schema(path).names)]
        return next((header.names for header in likely_headers(path, label)), [])


def read_sheet(path: Path, label: str, site: str) -> pd.DataFrame:
    """Columns have folded names, cells are stripped, and numbers are written as Python does."""
    with _blaming(path):
        if path.suffix.lower() == ".parquet":
            file = parquet.ParquetFile(path)
            check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
            require_column(path, column_names(path, label), "label", label)
            return as_text(path, file.read())
        header = find_header(path, label)
    check_shape(path, header.reading.lines, len(header.names))
    cells = as_text(path, _table(header.names, _body(path, header)), first_row=header.row + 1)
    numeric = [name for name in cells if name != fold(site)]
    cells = with_plain_numbers(cells, numeric, header.reading.delimiter)
    return (
        cells.apply(lambda texts: texts.str.removeprefix(TYPED)) if header.reading.sheet else cells
    )


def as_text(source: Path | str, table: pa.Table, first_row: int = 1) -> pd.DataFrame:
    """Without empty rows, and without the nameless columns that an index or a margin leaves."""
    columns: dict[str, pd.Series] = {}
    for name, column in zip(map(fold, table.column_names), table.columns, strict=True):
        if name in columns:
            raise FreeRiderError(f"{source} has two columns named {name!r}")
        if name and not name.startswith(("unnamed: ", "__index_level_")):
            try:
                texts = column.cast(pa.string()).fill_null("").to_pandas()
            except pa.ArrowException as error:
                raise FreeRiderError(
                    f"{source}: the column {name!r} holds {column.type}, not numbers or text"
                ) from error
            columns[name] = texts.str.strip("\0").str.strip()
    cells = pd.DataFrame(columns)
    cells.index = pd.MultiIndex.from_product([[printable(str(source))], first_row + cells.index])
    return cells[(cells != "").any(axis=1)]


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise FreeRiderError(f"cannot read {path}: {error}") from error


def _unpacked_size(file: Path) -> int:
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        with suppress(Exception), zipfile.ZipFile(file) as workbook:  # reading it tells the damage
            return sum(member.file_size for member in workbook.infolist())
    return file.stat().st_size


def _body(path: Path, header: Header) -> Iterator[list[str]]:
    """Every row below the header, at the header's width."""
    width, delimiter, number = len(header.names), header.reading.delimiter, header.row
    named = max(place for place, name in enumerate(header.names, 1) if name)
    try:
        for cells in islice(header.reading.rows(), header.row, None):
            number += 1
            check_shape(path, number, max(width, len(cells)))
            if delimiter and (line := delimiter.join(cells)).strip(f"{delimiter} \t\x1a"):
                # A cell may hold line breaks, but not whole rows.
                if sum(part.count(delimiter) >= named - 1 for part in line.split("\n") if part) > 1:
                    raise FreeRiderError(f"{path}, row {number}: {OPEN_QUOTE}")
                if len(cells) < named or "".join(cells[width:]).strip():
                    raise PrivateError(
                        f"{path}: the header has {width} cells, but row {number} has {len(cells)}",
                        repr(line[:80]),
                    )
            yield cells[:width] + [""] * (width - len(cells))
    except csv.Error as error:
        raise FreeRiderError(f"{path}, row {number + 1}: {OPEN_QUOTE}") from error


def _table(names: list[str], rows: Iterator[list[str]]) -> pa.Table:
    """In batches, since Python's strings take ten times the memory of Arrow's."""
    cells = chain.from_iterable(rows)
    batches = iter(lambda: list(islice(cells, 2**20)), [])
    flat = pa.chunked_array(batches, pa.large_string()).combine_chunks()
    width = len(names)
    return pa.table([flat.take(np.arange(n, len(flat), width)) for n in range(width)], names)
