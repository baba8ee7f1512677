"""A table's cells are text, in a frame whose index has each row's file and number."""

from logging import getLogger

import pandas as pd
import pyarrow as pa

from flwr_freerider.text import printable

MISSING = {"", "na", "n/a", "#n/a", "n.a", "n.a.", "nan", "null", "?", "-", "--", "–", "—", "."}
NO_NUMBER = MISSING | {"none", "missing", "unknown"}  # among text, these are categories
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def warn(message: str) -> None:
    getLogger(__name__).warning(printable(message))


def where(cells: pd.Series) -> str:
    """The place of the first of these cells."""
    file, row = cells.index[0]
    return f"{file}, row {row}"


def parsed(texts: pd.Series) -> pd.Series:
    """The numbers as they are written, so 95 for 95%, and NaN for all else."""
    bare = texts.where(texts.str.fullmatch(f"{NUMBER}%?")).str.removesuffix("%")
    numbers = pa.array(bare, pa.string()).cast(pa.float64())
    return pd.Series(numbers.to_numpy(zero_copy_only=False), texts.index)


def words(texts: pd.Series, numbers: pd.Series) -> pd.Series:
    """The cells that are neither numbers nor missing."""
    rest = texts[numbers.isna()]
    return rest if rest.empty else rest[~rest.str.lower().isin(NO_NUMBER)]
