"""Workbooks as people lay them out."""

import numpy as np
import openpyxl
import pytest

from flwr_freerider import FreeRiderError
from tests.task.sites import ROWS, read

HEADER = ["dose", "dia", "sys", "share", "outcome"]
END = ROWS + 1


def load(folder, edit=lambda sheet: None):
    folder.mkdir()
    for site in range(6):
        sheet = (book := openpyxl.Workbook()).active
        sheet.append(HEADER)
        for row in range(ROWS):
            dose, share = 1.005 + row // 5, 0.9 + row % 9 / 100
            sheet.append([dose, 1.3 + row % 7, 120 + row % 11, share, ["ill", "well"][row % 2]])
        edit(sheet)
        book.save(folder / f"site{site}.xlsx")
    return read(folder)


def merged(sheet):
    for row in range(2, END, 5):
        sheet.merge_cells(f"A{row}:A{row + 4}")


def totals(sheet):
    sheet.append([*(sum(cell.value for cell in sheet[c][1:]) for c in "ABCD"), "Gesamt"])


def unsaved_totals(sheet):
    sheet.append([*(f"=SUM({c}2:{c}{END})" for c in "ABCD"), "Total"])


def two_rows(upper, lower, merges=()):
    def edit(sheet):
        sheet.insert_rows(1)
        for row, names in enumerate((upper, lower), 1):
            for column, name in enumerate(names, 1):
                sheet.cell(row, column).value = name or None
        for cells in merges:
            sheet.merge_cells(cells)

    return edit


def summary(sheet):
    other = sheet.parent.create_sheet("summary", 0)
    other.append(["outcome", *(f"figure {n}" for n in range(8))])
    for label in ("ill", "well"):
        other.append([label, *range(8)])


def typed_as_text(sheet):
    for cell in sheet["B"][1:]:
        cell.value = f"{cell.value:.1f}".replace(".", ",")


def percent(factor, number_format):
    def edit(sheet):
        for cell in sheet["D"][1:]:
            cell.value, cell.number_format = cell.value * factor, number_format

    return edit


UPPER, LOWER = ["dose", "pressure", "", "share", "outcome"], ["", "dia", "sys", "", ""]
LAYOUTS = {
    "merged cells": merged,
    "totals": totals,
    "unsaved totals": unsaved_totals,
    "label in the upper row": two_rows(UPPER, LOWER),
    "label in the lower row": two_rows([*UPPER[:4], ""], [*LOWER[:4], "outcome"]),
    "merged header": two_rows(UPPER, LOWER, ["A1:A2", "B1:C1", "D1:D2", "E1:E2"]),
    "summary sheet": summary,
    "decimal commas in text": typed_as_text,
    "percentages": percent(1, "0.0%"),
    "escaped percent sign": percent(100, r"0\%"),
    "quoted percent sign": percent(100, '0" %"'),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(tmp_path_factory.mktemp("workbooks") / "clean")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_changes_nothing(tmp_path, clean, layout):
    dataset = load(tmp_path / "sites", LAYOUTS[layout])
    assert dataset.encoding.classes == ("ill", "well")
    np.testing.assert_allclose(dataset.train.x, clean.train.x, rtol=1e-6)
    assert dataset.train.x[:, 1].min() == np.float32(1.005)


def test_a_formula_with_no_saved_value_is_refused(tmp_path):
    with pytest.raises(FreeRiderError, match="row 7: the column 'sys' has a formula with no saved"):
        load(tmp_path / "sites", lambda sheet: sheet.cell(7, 3, "=100+20"))
