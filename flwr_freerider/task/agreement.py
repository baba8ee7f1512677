"""Whether each site's columns agree with the others'.

Other units, separators or encodings, and lost cells, all show as one site's column that differs.
"""

import re
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.categories import Categories
from flwr_freerider.task.cells import where
from flwr_freerider.task.columns import FEW_VALUES, FEWEST_ROWS
from flwr_freerider.task.encoding import Encoding, Profile, fold

DECADES = 1.5  # sizes this far apart are nearer to a factor of a hundred than of ten
EMPTY = "is empty here, but not {}"
SCALE = "has numbers about {:,.0f} times {} here than {}. Check its unit and its separators"
FOREIGN = "has no value here that it has {}. Check its spelling and the file's encoding"


def profiles(values: pd.DataFrame, encoding: Encoding) -> dict[str, Profile]:
    found = {}
    for name, categories in encoding.columns.items():
        logarithms = _logarithms(values[name]).dropna()
        is_known = not categories and len(logarithms) >= FEWEST_ROWS
        magnitude = round(float(logarithms.mean()), 1) if is_known else None
        found[name] = Profile(filled=round(values[name].notna().mean(), 2), magnitude=magnitude)
    return found


def compare_sites(
    values: pd.DataFrame, sites: np.ndarray, encoding: Encoding, differing: str
) -> None:
    """In a simulation, refuse the first column in which a site differs from the others."""
    others = "at the other sites"
    for name in _compared(encoding, differing):
        column, categories = values[name], encoding.columns[name]
        _check_filled(column, sites, column.count() / (len(sites) - np.bincount(sites)), others)
        if column.groupby(sites).nunique().max() == 1:  # it describes the sites themselves
            continue
        if categories:
            _check_shared(column, sites, categories, others)
        elif len(magnitudes := _logarithms(column).groupby(sites).mean().dropna()):
            usual = magnitudes.quantile(0.5, interpolation="lower")
            _check_magnitude(column, sites, usual, others)


def compare_with_server(values: pd.DataFrame, encoding: Encoding, differing: str) -> None:
    """At a real site, refuse the first column that differs from the server's."""
    sites, others = np.zeros(len(values), int), "in the server's data"
    for name in _compared(encoding, differing):
        column, categories, profile = values[name], encoding.columns[name], encoding.profiles[name]
        _check_filled(column, sites, profile.filled, others)
        # Many categories may be people or places, of which each site has its own.
        if categories and len(categories.hashes) <= FEW_VALUES:
            if column.count() >= FEWEST_ROWS and column.min() == len(categories.hashes):
                _refuse(column, FOREIGN.format(others))
        elif profile.magnitude is not None and column.nunique() > 1:
            _check_magnitude(column, sites, profile.magnitude, others)


def _compared(encoding: Encoding, differing: str) -> Iterator[str]:
    """The columns that `differing` does not list. A name may have commas of its own."""

    def listed(names: str) -> str:
        return re.sub(" ?, ?", ",", f",{fold(names)},")

    return (name for name in encoding.profiles if listed(name) not in listed(differing))


def _check_filled(
    column: pd.Series, sites: np.ndarray, filled_elsewhere: np.ndarray | float, others: str
) -> None:
    """A small site may lack a sparse column by chance."""
    expected = filled_elsewhere * np.bincount(sites)
    is_empty = (np.bincount(sites, column.notna()) == 0) & (expected >= FEWEST_ROWS)
    if is_empty.any():
        _refuse(column[is_empty[sites]], EMPTY.format(others))


def _check_magnitude(column: pd.Series, sites: np.ndarray, usual: float, others: str) -> None:
    by_site = _logarithms(column).groupby(sites)
    gaps = by_site.mean() - usual
    is_off = (gaps.abs() - 2 * by_site.sem() > DECADES) & (by_site.count() >= FEWEST_ROWS)
    for site, gap in gaps[is_off].items():
        factor, way = 10 ** round(abs(gap)), "larger" if gap > 0 else "smaller"
        _refuse(column[sites == site], SCALE.format(factor, way, others))


def _check_shared(
    column: pd.Series, sites: np.ndarray, categories: Categories, others: str
) -> None:
    """Where three or more sites all have values of their own, none of them is the odd one."""
    places = column.where(column < len(categories.hashes)).to_numpy()
    is_shared = pd.Series(sites).groupby(places).transform("nunique") > 1
    is_odd = np.bincount(sites, is_shared) == 0
    is_odd &= np.bincount(sites, column.notna()) >= FEWEST_ROWS
    if is_odd.any() and (is_shared.any() or len(np.unique(sites[column.notna()])) == 2):
        _refuse(column[is_odd[sites]], FOREIGN.format(others))


def _logarithms(numbers: pd.Series) -> pd.Series:
    return np.log10(numbers.abs().where(numbers != 0))


def _refuse(cells: pd.Series, difference: str) -> NoReturn:
    raise FreeRiderError(
        f"{where(cells)} and on: the column {cells.name!r} {difference}. If that is right, list "
        "the column in `differing-columns`"
    )
