"""A table's column of labels, and the classes that it shows."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.cells import NUMBER, warn, where
from flwr_freerider.task.encoding import WAY_OUT, PrivateError, check_not_a_quantity
from flwr_freerider.task.spellings import spelt_as, unified
from flwr_freerider.text import counted

FEWEST_ROWS = 5  # of a class with a name, which is sent to every site
RARE, USUAL = 0.05, 0.1  # of the rows


def labelled(cells: pd.DataFrame, label: str, classes: Sequence[str]) -> pd.DataFrame:
    """The rows that have a label, with it spelt as one of the classes, if those are known."""
    labels = spelt_as(cells[label], classes) if classes else unified(cells[label])
    for file, missing in (labels == "").groupby(level=0):
        if missing.all():
            raise FreeRiderError(f"{file} has no row with a label")
        if missing.any():
            warn(f"{file}: left out {counted(int(missing.sum()), 'row')} with no label")
    if classes and len(other := labels[~labels.isin(["", *classes])]):
        raise PrivateError(
            f"{where(other)}: the label {label!r} is not one of the run's classes, which "
            "`classes` can list",
            f"it has the class {other.iloc[0][:40]!r}",
        )
    return cells.assign(**{label: labels})[labels != ""]


def found_classes(source: str, labels: pd.Series, sites: np.ndarray) -> list[str]:
    """In order. What may be no class, or another one misspelt, is refused."""
    counts, subject = labels.value_counts(), f"the label {labels.name!r}"
    are_numbers = all(re.fullmatch(NUMBER, name) for name in counts.index)
    names = sorted(counts.index, key=float if are_numbers else str)
    if are_numbers and (fractions := [name for name in names if not float(name).is_integer()]):
        raise FreeRiderError(
            f"{source}: {subject} holds fractions such as {fractions[0]}, and labels must be "
            "classes: whole numbers or text"
        )
    check_not_a_quantity(f"{source}: {subject}", names, counts[names].to_numpy())
    fewest = min(2 if are_numbers else FEWEST_ROWS, RARE * len(labels))
    if len(rare := labels[labels.map(counts) < fewest]):
        raise FreeRiderError(
            f"{where(rare)}: {subject} is {rare.iloc[0][:40]!r} in only "
            f"{counted(counts[rare.iloc[0]], 'row')}, so it may be a mistake. Correct it. {WAY_OUT}"
        )
    _check_sites_agree(labels, sites, are_numbers)
    return names


def _check_sites_agree(labels: pd.Series, sites: np.ndarray, are_numbers: bool) -> None:
    """Two usual classes that no site has together may be one class under two names."""
    shares = pd.crosstab(sites, labels.to_numpy(), normalize="index")
    has, most = shares > 0, np.count_nonzero(shares, axis=1).max()
    if most == 1 or (are_numbers and shares.shape[1] > 2 * most):  # they were shared out so
        return
    for pair in combinations(shares.columns[shares[has].mean() >= USUAL], 2):
        if not (has[pair[0]] & has[pair[1]]).any():
            first, second = (f"{name[:40]!r} in {where(labels[labels == name])}" for name in pair)
            raise FreeRiderError(
                f"the label {labels.name!r} is {first} and {second}, but no site has both. "
                f"If they are one class, spell it alike at every site. {WAY_OUT}"
            )
