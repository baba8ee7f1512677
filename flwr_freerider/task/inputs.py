"""From a table's cells to a model's inputs, in an encoding that is already fixed."""

import math

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.categories import Categories
from flwr_freerider.task.cells import parsed, warn, where, words
from flwr_freerider.task.encoding import Encoding, PrivateError, check_size
from flwr_freerider.task.spellings import VOCABULARY, plain, spelt_as


def read_values(
    source: str, cells: pd.DataFrame, encoding: Encoding, *, fitted: bool
) -> pd.DataFrame:
    """Each cell as its number or its category's place, or NaN if it is missing.

    A text that is no category has the place after the last.
    """
    if absent := encoding.columns.keys() - set(cells):
        raise FreeRiderError(f"{source} lacks the column {min(absent)!r}, which the run has")
    starts = _starts(encoding)
    check_size(source, 4 * len(cells) * starts[-1])
    values = {}
    for (name, categories), start in zip(encoding.columns.items(), starts, strict=False):
        if categories:
            column = _places(cells[name], categories)
        else:
            size = math.hypot(encoding.mean[start], encoding.std[start]) if fitted else None
            column = _numbers(cells[name], name in encoding.percentages, size)
        values[name] = np.asarray(column, np.float32)
    return pd.DataFrame(values, cells.index)


def to_inputs(values: pd.DataFrame, encoding: Encoding) -> np.ndarray:
    """An input for each number, which is NaN if it is missing, and one for each category."""
    starts = _starts(encoding)
    x = np.zeros((len(values), starts[-1]), np.float32)
    for (name, categories), start in zip(encoding.columns.items(), starts, strict=False):
        column = values[name].to_numpy()
        if categories:
            has_input = column < categories.inputs
            x[has_input, start + column[has_input].astype(int)] = 1
        else:
            x[:, start] = column
    return x


def filled(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    """A missing number becomes its column's mean."""
    return np.where(np.isnan(x), np.array(encoding.mean, np.float32), x)


def _starts(encoding: Encoding) -> np.ndarray:
    return np.cumsum([0, *(one.inputs if one else 1 for one in encoding.columns.values())])


def _places(texts: pd.Series, categories: Categories) -> pd.Series:
    candidates = VOCABULARY.union(map(plain, texts.unique())) - {""}
    known = {value: at for value in candidates if (at := categories.place(value)) is not None}
    values = spelt_as(texts, known)
    is_other = ~values.isin(["", *known])
    if is_other.any() and not categories.pooled and None not in categories.hashes:
        place = where(values[is_other])
        warn(f"{place}: the run's {texts.name!r} has no such value, so it counts as missing")
    return values.map(known).astype(float).mask(is_other, len(categories.hashes))


def _numbers(texts: pd.Series, is_percentage: bool, size: float | None) -> pd.Series:
    numbers = parsed(texts)
    numbers = numbers.mask(numbers.abs() > np.finfo(np.float32).max / 2)
    if len(others := words(texts, numbers)):
        raise PrivateError(
            f"{where(others)}: the column {texts.name!r} holds numbers, so correct this cell or "
            "leave it empty",
            f"{others.iloc[0][:40]!r} is not one that a model can take",
        )
    signed = texts.str.endswith("%")
    if not (is_percentage or signed.any()):
        return numbers
    size = size or _size(numbers[signed]) / 100

    def in_one_unit(own: pd.Series) -> pd.Series:
        """95% may be 95 or 0.95 elsewhere. Only one of those is near the column's usual size."""
        if is_percentage and signed[own.index].all():
            return own / 100
        if 3 * size < _size(own) < 30 * size:
            raise FreeRiderError(
                f"{where(own.dropna())}: cannot tell whether {texts.name!r} holds percentages or "
                "fractions here. Write % in all of that column's cells, at every site, or in none"
            )
        return own / 100 if _size(own) > 3 * size else own

    return numbers.groupby([texts.index.codes[0], signed.to_numpy()]).transform(in_one_unit)


def _size(numbers: pd.Series) -> float:
    return math.sqrt((numbers**2).mean())
