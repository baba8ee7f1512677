"""Numbers as people write them: decimal commas, thousands, currencies and percentages."""

from collections.abc import Sequence

import pandas as pd

from flwr_freerider.task.cells import where
from flwr_freerider.task.encoding import PrivateError

ORNAMENTS = "[$€£¥'’ \u00a0\u202f]"  # noqa: RUF001
OTHER = {".": ",", ",": "."}
PATTERNS = {
    mark: rf"[-+]?(([1-9]\d?\d?([{group}]\d\d\d)+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?%?"
    for mark, group in OTHER.items()
}


def with_plain_numbers(cells: pd.DataFrame, columns: Sequence[str], delimiter: str) -> pd.DataFrame:
    """Rewrite the numbers in these columns with a decimal point, and no sign but - and %.

    A column's own numbers tell its decimal mark. If all could be read either way, the file's do.
    """
    plain = {name: cells[name] for name in cells}
    # Most columns are plain already, and to rewrite them would take most of the time.
    ready = {name: marks for name in columns if (marks := _if_plain(plain[name])) is not None}
    bare = {name: _bare(plain[name]) for name in columns if name not in ready}
    shown = {name: _decimal_marks(texts) for name, texts in bare.items()}
    in_file = set().union(*shown.values(), *ready.values())
    for name, texts in bare.items():
        marked = texts[texts.str.contains("[.,]")]
        marked = marked[marked.str.fullmatch("|".join(f"({one})" for one in PATTERNS.values()))]
        marks = shown[name] or in_file
        if len(marked) and len(marks) != 1 and (shown[name] or _is_open(marked, delimiter)):
            raise PrivateError(
                f"{where(marked)}: save the column {name!r} with one kind of decimal mark, no "
                "thousands separators, and commas between the cells",
                f"cannot tell whether {marked.iloc[0]!r} has a decimal mark or a separator",
            )
        mark = "," if marks == {","} else "."
        rewritten = texts.str.replace(OTHER[mark], "").str.replace(mark, ".")
        plain[name] = plain[name].mask(texts.str.fullmatch(PATTERNS[mark]), rewritten)
    return pd.DataFrame(plain)


def _if_plain(texts: pd.Series) -> set[str] | None:
    """The decimal marks of a column that needs no rewriting, or else None."""
    if not texts.str.fullmatch(r"-?\d*\.?\d*").all():
        return None
    if not texts.str.contains(".", regex=False).any():
        return set()
    return _decimal_marks(texts.head(100)) or None


def _decimal_marks(texts: pd.Series) -> set[str]:
    """Those that some number can only be read with."""
    fits = {mark: texts.str.fullmatch(pattern).to_numpy() for mark, pattern in PATTERNS.items()}
    return {mark for mark in OTHER if (fits[mark] & ~fits[OTHER[mark]]).any()}


def _bare(texts: pd.Series) -> pd.Series:
    """Without ornaments, and with a minus in front, where accountants have (5) or 5-."""
    texts = texts.str.replace(ORNAMENTS, "", regex=True).str.replace("−", "-")
    return texts.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)


def _is_open(numbers: pd.Series, delimiter: str) -> bool:
    """1.234 is a fraction, except between semicolons, which go with decimal commas."""
    return delimiter == ";" or bool(numbers.str.contains(",").any())
