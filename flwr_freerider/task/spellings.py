"""One spelling for each class or category, whichever site wrote it."""

import re
from collections.abc import Collection

import pandas as pd

from flwr_freerider.task.cells import MISSING, NUMBER
from flwr_freerider.task.encoding import fold

# Pairs of opposites, each with its spellings
OPPOSITES = [
    ({"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}),
    ({"positive", "pos", "+"}, {"negative", "neg", "-"}),
    ({"male", "m", "man"}, {"female", "f", "woman"}),
]
PLUSES = {"+", "++", "+++", "+/-", "±"}  # beside these, a dash is a minus
# The words that have a meaning here, and so must never be taken for another category
VOCABULARY = MISSING.union(PLUSES, *(group for pair in OPPOSITES for group in pair))
TYPED = str.maketrans("‘’“”−–—", "''\"\"---")  # noqa: RUF001


def plain(text: str) -> str:
    """
    >>> plain("Yes."), plain("1.0"), plain("50%"), plain("−")
    ('yes', '1', '0.5', '-')
    """
    text = fold(text).translate(TYPED)
    if re.fullmatch(f"{NUMBER}%?", text):
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        return repr(number).removesuffix(".0")
    return text.rstrip(".")


def unified(texts: pd.Series) -> pd.Series:
    """Each cell in the commonest spelling of its value, or "" if it is missing.

    >>> unified(pd.Series(["Y", "yes", "Yes", "no", "N/A"])).tolist()
    ['yes', 'yes', 'yes', 'no', '']
    """
    found = list(texts.value_counts().groupby(plain).sum().sort_values(kind="stable").index)
    values = _values(found)
    for synonyms in _synonyms(values):
        values -= set([value for value in found if value in synonyms & values][:-1])
    return spelt_as(texts, values)


def spelt_as(texts: pd.Series, known: Collection[str]) -> pd.Series:
    """Each cell as one of the known values if it means one, or "" if it is missing."""
    known, own = set(known) - {""}, {text: plain(text) for text in texts.unique()}
    values = _values(own.values())
    synonyms = {
        value: min(group & known)
        for group in _synonyms(known | values)
        if group & known
        for value in group & values
    }

    def spelling(text: str, value: str) -> str:
        if value in known:
            return value
        for candidate in (synonyms.get(value), *as_version_2_read(text)):
            if candidate in known:
                return candidate
        return "" if value in MISSING else value

    return texts.map({text: spelling(text, value) for text, value in own.items()})


def _values(found: Collection[str]) -> set[str]:
    """Those that do not stand for a missing one."""
    return set(found) - (MISSING - {"-", "--"} if PLUSES.intersection(found) else MISSING)


def _synonyms(values: set[str]) -> list[set[str]]:
    """None beside other short codes: among grades, F is not `false`."""
    return [
        group
        for first, second in OPPOSITES
        if values & first and values & second
        if all(len(value) > 2 and not value.isdecimal() for value in values - first - second)
        for group in (first, second)
    ]


def as_version_2_read(text: str) -> list[str]:
    """Its runs' values can have curly or stray quotes, or be UTF-8 taken for Windows-1252."""
    forms = text, f'"{text}"', text.encode().decode("cp1252", "replace")
    return [fold(form).rstrip(".") for form in forms]
