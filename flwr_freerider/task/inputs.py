"""From a table's cells to a model's inputs, in an encoding that is already fixed."""

import math

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.cells import parsed, warn, where, words
from flwr_freerider.task.columns import POOL
from flwr_freerider.task.encoding import Encoding, PrivateError, check_size
from flwr_freerider.task.spellings import spelt_as


def to_inputs(source: str, cells: pd.DataFrame, encoding: Encoding, *, fitted: bool) -> np.ndarray:
    """An input for each number, which is NaN if it is missing, and one for each category."""
    if absent := encoding.columns.keys() - set(cells):
        raise FreeRiderError(f"{source} lacks the column {min(absent)!r}, which the run has")
    starts = np.cumsum([0, *(len(values) or 1 for values in encoding.columns.values())])
    check_size(source, 4 * len(cells) * starts[-1])
    x = np.zeros((len(cells), starts[-1]), np.float32)
    for (name, values), start in zip(encoding.columns.items(), starts, strict=False):
        if values:
            places = _places(cells[name], values)
            x[places >= 0, start + places[places >= 0]] = 1
        else:
            size = math.hypot(encoding.mean[start], encoding.std[start]) if fitted else None
            x[:, start] = _numbers(cells[name], name in encoding.percentages, size)
    return x


def filled(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    """A missing number becomes its column's mean."""
    return np.where(np.isnan(x), np.array(encoding.mean, np.float32), x)


def _places(texts: pd.Series, values: tuple[str, ...]) -> np.ndarray:
    """Each cell's place among the categories, or -1 for none."""
    own, places = spelt_as(texts, values), {value: n for n, value in enumerate(values)} | {"": -1}
    if POOL not in places and "" not in values and len(new := own[~own.isin(list(places))]):
        warn(f"{where(new)}: the run's {texts.name!r} has no such value, so it counts as missing")
    return np.asarray(own.map(places).fillna(places.get(POOL, -1)), int)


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
