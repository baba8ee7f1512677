import csv
import math

import pytest

from flwr_freerider.report.entry import Entry
from flwr_freerider.report.snapshot import Report
from flwr_freerider.report.spreadsheet import write_csv
from tests.report.runs import LAST_NODE, consortium, simulation, view_of, with_text


@pytest.fixture
def rows(tmp_path):
    def rows(view, delimiter=","):
        write_csv(view, tmp_path / "ledger.csv")
        with open(tmp_path / "ledger.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file, delimiter=delimiter))

    return rows


def test_each_entry_is_a_row_and_each_score_a_column(rows):
    view = view_of(
        Entry(1, 7, "train", "excluded", True, False, 'a "b", c', {"energy": -2.5}),
        Entry(2, 8, "evaluate", "kept", scores={"status": 1e16, "energy": -math.inf}),
        names={7: "Zürich"},
    )
    header, *body = rows(view)
    assert ",".join(header) == (
        "round,node_id,name,phase,status,flagged,convicted,reason,"
        "standing,standing_reason,excuse,energy,score status"
    )
    assert body == [
        ["1", "7", "Zürich", "train", "excluded", "1", "0", 'a "b", c', "", "", "", "-2.5", ""],
        ["2", "8", "", "evaluate", "kept", "0", "0", "", "", "", "", "'-inf", "1e+16"],
    ]


def test_a_simulation_has_the_truth(rows):
    assert [row[8] for row in rows(simulation(4, 1))] == [
        *["truth", "honest", "linear", "mimic", "honest"]
    ]


def test_rows_have_the_standing_and_work_and_a_clients_last_has_its_reason(rows):
    header, *body = rows(consortium())
    columns = ["standing", "standing_reason", "excuse", "replay", "work", "work-error"]
    assert header[8:] == columns
    assert body[0][8:] == ["undecided", "", "", "", "", ""]
    assert body[-2][8:] == ["working", "It is working.", "", "0.0", "0.712", "0.05"]
    assert body[-1][8:11] == ["idle", "It is idle.", "pause"]


def test_a_long_node_id_is_not_a_number(rows):
    assert rows(view_of(Entry(1, LAST_NODE, "train", "kept")))[1][1] == "'18446744073709551615"


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *[(text, f"'{text}") for text in ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "\uff1d1"]],
        ("\t=1", r"'\t=1"),
        ("a\r\n=1\0\ud800", r"a\r\n=1\x00\ud800"),
    ],
    ids=ascii,
)
def test_text_stays_text(rows, text, cell):
    header, first, _ = rows(with_text(text))
    assert [header[12], *(first[column] for column in (2, 7, 8, 10, 11))] == [cell] * 6


def test_no_formula_appears_where_semicolons_part_the_cells(rows):
    cells = [cell for row in rows(with_text('a;=1; +2;"@3'), ";") for cell in row]
    assert len(cells) > 3
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]


def test_an_empty_report_has_its_header_and_a_byte_order_mark(tmp_path):
    Report().write_csv(str(tmp_path / "ledger.csv"))
    assert (tmp_path / "ledger.csv").read_bytes() == (
        b"\xef\xbb\xbfround,node_id,name,phase,status,flagged,convicted,reason,"
        b"standing,standing_reason,excuse\r\n"
    )
