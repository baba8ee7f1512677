"""What could tell who a row is about. The encoding goes to every site, so it holds none of it."""

import re

import numpy as np
import pandas as pd

FEW_VALUES = 12
FEWEST_ROWS, SHARED_ROWS, MAX_CATEGORIES = 10, 25, 500
SHARE, SHARE_AT_ONE_SITE = 0.02, 0.05

PERSON = "patient|subject|participant|person|customer|client|user|doctor|physician"
KEY = "(id|no|nr|num|number|code|key|name|#)"
# Names of columns that identify a person, and of those that do if they have many values
PERSONAL = re.compile(
    rf"({PERSON}) ?{KEY}?|(full|first|last|given|family|sur)? ?name"
    r"|(e ?mail|(tele)?phone) ?(address|number)?|address|initials|id|mrn|ssn|dob"
)
KEYED = re.compile(
    r"\b(u?u?id|guid|identifier|mrn)\b|^date\b|(\b|birth)date$"
    rf"|\b(pat|pt|record|case|row|visit|encounter|account|nhs) ?{KEY}$"
)
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(\d\d?[-. ]+)?{MONTH}[-., ]+\d+)([ tT,-].*)?"


def is_identifier(name: str, numbers: pd.Series, sites: np.ndarray, distinct: int) -> bool:
    """By its name, or as numbers that count the rows or are too long for a measurement."""
    spaced = re.sub(r"[-_. ]+", " ", name).strip()
    if PERSONAL.fullmatch(spaced):
        return distinct > 2  # `patient` and `phone` may be questions
    if distinct <= FEW_VALUES:
        return False
    if KEYED.search(spaced):
        return True
    values = numbers.dropna()
    if values.empty or (values % 1).any():
        return False
    is_long = values.min() >= 1e7 and int(np.log10(values.min())) == int(np.log10(values.max()))
    return (is_long and (values % 10).nunique() > 1) or _is_serial(values, sites[numbers.notna()])


def are_dates(words: pd.Series) -> bool:
    return bool(words.str.lower().str.fullmatch(DATE).mean() > 0.5)


def common(values: pd.Series, sites: np.ndarray) -> list[str]:
    """The values that are too frequent to be one person's, though a person has many rows.

    A person is mostly seen at one site, so a value that several sites have needs fewer rows.
    """
    found = pd.Series(sites).groupby(values.to_numpy()).agg(["size", "nunique"])
    needed: float | np.ndarray = SHARE * len(values)
    if sites.any():
        own = SHARE_AT_ONE_SITE * len(values)
        needed = np.where(found["nunique"] > 1, np.minimum(needed, SHARED_ROWS - 1), own)
    rows = found["size"][(found["size"] > needed) & (found["size"] >= FEWEST_ROWS)]
    return sorted(rows.drop("", errors="ignore").nlargest(MAX_CATEGORIES).index)


def _is_serial(values: pd.Series, sites: np.ndarray) -> bool:
    """Nearly every number of a range, each with as many rows in a row. Sorted ages differ."""
    runs = pd.DataFrame({"site": sites, "value": values.to_numpy()})
    lengths = runs.groupby((runs != runs.shift()).any(axis=1).cumsum()).size()
    steps = np.diff(np.unique(values))
    return bool(
        len(runs.drop_duplicates()) == len(lengths)
        and lengths.value_counts(normalize=True).max() > 0.9
        and np.mean(steps == 1) > 0.8
    )
