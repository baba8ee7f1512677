"""Which of a table's columns a model learns from, as numbers or as categories."""

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.cells import NUMBER, parsed, warn, words
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.identifiers import (
    FEW_VALUES,
    FEWEST_ROWS,
    are_dates,
    common,
    is_identifier,
)
from flwr_freerider.task.spellings import spelt_as, unified
from flwr_freerider.text import counted

POOL = "OTHER"  # for the rare values; no category has capitals
MEASUREMENT = rf"[<>≤≥=~ ]*{NUMBER} ?[^\d]{{0,8}}"  # such as 5, <5 or 5 mg


class LeftOutError(Exception):
    """The message says why a column is of no use."""


def with_columns(
    source: str, encoding: Encoding, cells: pd.DataFrame, sites: np.ndarray
) -> Encoding:
    columns = {}
    for name in sorted(cells):
        try:
            columns[name] = _categories(source, name, cells[name], sites)
        except LeftOutError as reason:
            warn(f"{source}: left out the column {name!r}, which {reason}")
    if not columns:
        raise FreeRiderError(f"{source} has no column of numbers or categories to learn from")
    return _with(encoding, columns, cells)


def from_version_2(
    source: str, encoding: Encoding, cells: pd.DataFrame, sites: np.ndarray
) -> Encoding:
    """It kept any category. The model still has an input for each, but rare ones lose the name."""
    columns = dict(encoding.columns)
    for name in [name for name in sorted(cells) if columns.get(name)]:
        texts, values = cells[name], spelt_as(cells[name], columns[name])
        is_private = are_dates(texts) or is_identifier(name, parsed(texts), sites, values.nunique())
        kept = set() if is_private else set(common(values, sites))
        if rare := set(columns[name]) - kept - {""}:
            columns[name] = tuple(value if value in kept else "" for value in columns[name])
            warn(
                f"{source}: {counted(len(rare), 'value')} of {name!r} could identify a person. "
                "They are no longer sent or stored, and count as missing"
            )
    return _with(encoding, columns, cells)


def _with(encoding: Encoding, columns: dict[str, tuple[str, ...]], cells: pd.DataFrame) -> Encoding:
    numeric = [name for name in columns if name in cells and not columns[name]]
    percentages = tuple(name for name in numeric if cells[name].str.endswith("%").any())
    return encoding.model_copy(update={"columns": columns, "percentages": percentages})


def _categories(source: str, name: str, texts: pd.Series, sites: np.ndarray) -> tuple[str, ...]:
    """A column of numbers has none."""
    numbers = parsed(texts)
    others = words(texts, numbers)
    if is_identifier(name, numbers, sites, numbers.nunique() + others.nunique()):
        raise LeftOutError("holds identifiers or dates")
    if others.empty:
        if numbers.count() < min(FEWEST_ROWS, len(texts) / 2):  # its mean would tell them
            raise LeftOutError("has too few values")
        return ()
    if are_dates(others) and len(others) > numbers.count():
        raise LeftOutError("holds dates")
    values = unified(texts)
    values_found = values[values != ""]
    distinct = values_found.drop_duplicates()
    if len(distinct) > FEW_VALUES and distinct.str.fullmatch(MEASUREMENT).mean() > 0.5:
        return ()  # so its words are refused
    kept = common(values, sites)
    if 2 * values_found.isin(kept).sum() < len(values_found):
        raise LeftOutError("holds rare texts, as names or identifiers are")
    if rare := len(distinct) - len(kept):
        warn(f"{source}: pooled {counted(rare, 'rare value')} of the column {name!r}")
        kept.append(POOL)
    return tuple(kept)
