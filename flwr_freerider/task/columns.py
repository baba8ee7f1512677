"""Which of a table's columns a model learns from, as numbers or as categories."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.categories import Categories
from flwr_freerider.task.cells import NUMBER, parsed, warn, words
from flwr_freerider.task.encoding import Encoding
from flwr_freerider.task.spellings import VOCABULARY, as_version_2_read, plain, unified
from flwr_freerider.text import counted

FEW_VALUES, FEWEST_ROWS, MAX_CATEGORIES = 12, 10, 500
POOL = "OTHER"  # the last category of format version 3, if it pooled the rare ones
MEASUREMENT = rf"[<>≤≥=~ ]*{NUMBER} ?[^\d]{{0,8}}"  # such as 5, <5 or 5 mg


class LeftOutError(Exception):
    """The message says why a column is of no use."""


def choose_columns(
    source: str, cells: pd.DataFrame, sites: np.ndarray
) -> dict[str, Categories | None]:
    columns = {}
    for name in sorted(cells):
        try:
            columns[name] = _categories(source, cells[name], sites)
        except LeftOutError as reason:
            warn(f"{source}: left out the column {name!r}, which {reason}")
    if not columns:
        raise FreeRiderError(f"{source} has no column of numbers or categories to learn from")
    return columns


def from_named_categories(
    named: Mapping[str, Sequence[str]], cells: pd.DataFrame
) -> dict[str, Categories | None]:
    """Hash the categories that format versions 2 and 3 stored. Every cell keeps its input."""
    columns: dict[str, Categories | None] = dict.fromkeys(named)
    for name in (name for name in named if named[name] and name in cells):
        values = {text: plain(text) for text in cells[name].unique()}
        today = {form: value for text, value in values.items() for form in as_version_2_read(text)}
        today |= {value: value for value in values.values()}
        kept = [today.get(value, value) for value in named[name] if value != POOL]
        apart = VOCABULARY.union(values.values())
        columns[name] = Categories.of(kept, apart, pooled=POOL in named[name])
    return columns


def with_columns(
    encoding: Encoding, columns: dict[str, Categories | None], cells: pd.DataFrame
) -> Encoding:
    numeric = [name for name in columns if name in cells and not columns[name]]
    percentages = tuple(name for name in numeric if cells[name].str.endswith("%").any())
    return encoding.model_copy(update={"columns": columns, "percentages": percentages})


def _categories(source: str, texts: pd.Series, sites: np.ndarray) -> Categories | None:
    """A column of numbers has none."""
    numbers = parsed(texts)
    if words(texts, numbers).empty:
        if numbers.count() < min(FEWEST_ROWS, len(texts) / 2):  # its mean would tell them
            raise LeftOutError("has too few values")
        if _are_serial_numbers(numbers.dropna(), sites[numbers.notna()]):
            raise LeftOutError("holds serial numbers")
        return None
    values = unified(texts)
    found = pd.Series(sites).groupby(values.to_numpy()).agg(rows="size", sites="nunique")
    found = found.drop("", errors="ignore")
    if len(found) > FEW_VALUES and found.index.str.fullmatch(MEASUREMENT).mean() > 0.5:
        return None  # so its words are refused
    if len(found) > FEW_VALUES and sites.any() and found["sites"].max() == 1:
        raise LeftOutError("has other values at each site, as a column of names has")
    common = found["rows"][found["rows"] >= FEWEST_ROWS].nlargest(MAX_CATEGORIES)
    if 2 * common.sum() < found["rows"].sum():
        raise LeftOutError("holds mostly rare texts, as names and dates are")
    if rare := len(found) - len(common):
        warn(f"{source}: pooled {counted(rare, 'rare value')} of the column {texts.name!r}")
    return Categories.of(sorted(common.index), VOCABULARY, pooled=bool(rare))


def _are_serial_numbers(numbers: pd.Series, sites: np.ndarray) -> bool:
    """They are too long for a measurement, or they count the rows or the people."""
    if numbers.nunique() <= FEW_VALUES or (numbers % 1).any():
        return False
    low, high = numbers.min(), numbers.max()
    if low >= 1e7 and int(np.log10(low)) == int(np.log10(high)) and (numbers % 10).nunique() > 1:
        return True
    # A count has nearly every number of a range, each in a run of one length. Sorted ages differ.
    runs = pd.DataFrame({"site": sites, "value": numbers.to_numpy()})
    lengths = runs.groupby((runs != runs.shift()).any(axis=1).cumsum()).size()
    return bool(
        len(runs.drop_duplicates()) == len(lengths)
        and lengths.value_counts(normalize=True).max() > 0.9
        and np.mean(np.diff(np.unique(numbers)) == 1) > 0.8
    )
