"""The rows of a table that are no examples: repeated headers, and totals."""

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.cells import parsed, warn, where
from flwr_freerider.task.encoding import fold
from flwr_freerider.task.workbooks import UNSAVED

FEWEST_SUMMED = 5


def without_stray_rows(cells: pd.DataFrame, label: str) -> pd.DataFrame:
    cells = _without_totals(_without_repeated_headers(cells, label), label)
    for name, texts in cells[cells[label] != ""].items():
        if len(unsaved := texts[texts == UNSAVED]):
            raise FreeRiderError(
                f"{where(unsaved)}: the column {name!r} has a formula with no saved value. Open "
                "the workbook in a spreadsheet program, and save it"
            )
    return cells


def _without_repeated_headers(cells: pd.DataFrame, label: str) -> pd.DataFrame:
    """Files that were joined end to end have them."""
    suspects = cells[cells[label].str.lower() == label]
    repeats = [row for row, *texts in suspects.itertuples() if [*map(fold, texts)] == [*cells]]
    return cells.drop(index=repeats) if repeats else cells


def _without_totals(cells: pd.DataFrame, label: str) -> pd.DataFrame:
    """In any language, such a row has a label of its own, and mostly others' sums or means."""
    is_alone = ~cells[label].duplicated(keep=False) & (cells[label] != "")
    if not is_alone.any():
        return cells
    numbers = cells.apply(parsed)
    own, rest = numbers[is_alone], numbers[~is_alone]
    is_summary = np.isclose(own, rest.sum(), rtol=1e-3) | np.isclose(own, rest.mean(), rtol=1e-3)
    is_summary &= (rest.count() >= FEWEST_SUMMED).to_numpy()
    is_varied = (rest.nunique() > 1).to_numpy()  # a constant is its own mean
    unsaved = (cells[is_alone] == UNSAVED).sum(axis=1)
    summaries = (is_summary & is_varied).sum(axis=1) + unsaved
    totals = own[2 * summaries > (own.notna() & is_varied).sum(axis=1) + unsaved]
    if len(totals):
        warn(f"{where(totals)}: left out a row of totals")
    return cells.drop(index=totals.index)
