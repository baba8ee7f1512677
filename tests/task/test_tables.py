import io
import json

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict

from flwr_freerider import FreeRiderError, SimulationGrid
from flwr_freerider.cli import main
from flwr_freerider.client.app import app
from flwr_freerider.config import RunConfig
from flwr_freerider.server.federation import Federation
from flwr_freerider.task import sheets
from flwr_freerider.task.datasets import load_dataset, load_site

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

HEADER = "dose,income,ward,outcome\n"
ROWS = """1.5,52000,Süd,well
2.25,,Nord,ill
0.125,1200300,,well
,48000,Süd,ill
3,999,Nord,well
"""
CLEAN = HEADER + 5 * ROWS  # a category needs ten rows


def load(folder, content, name="table.csv", **options):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(str(folder / name), **{"label": "outcome"} | options)


def patients(count=600):
    """The outcome lies in a tiny column and a category, beside a huge column of noise."""
    rng = np.random.default_rng(0)
    level, smoker = rng.normal(0.005, 0.001, count), rng.random(count) < 0.5
    return pd.DataFrame(
        {
            "Hospital": rng.choice(["St. Mary's", "Zürich <b>", "007"], count),
            "level": level,
            "income": np.where(rng.random(count) < 0.1, np.nan, rng.normal(5e6, 1e6, count)),
            "smoker": np.where(smoker, "yes", "no"),
            "outcome": np.where(level + 0.001 * smoker > 0.0055, "ill", "well"),
        }
    )


def test_cells_become_the_right_inputs(tmp_path):
    encoding = load(tmp_path, CLEAN).encoding
    assert list(encoding.columns) == ["dose", "income", "ward"]
    own = load_site(str(tmp_path / "table.csv"), "outcome", encoding, (4,)).train
    assert own.x[0].tolist() == [1.5, 52000, 0, 1] and own.y.tolist() == [1, 0, 1, 0, 1] * 5
    assert own.x[2].tolist() == [0.125, 1200300, 0, 0]
    assert own.inputs()[1, 1] == own.inputs()[3, 0] == 0  # what is missing is the mean


def workbook(**sheets):
    with pd.ExcelWriter(file := io.BytesIO()) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=1)
    return file.getvalue()


FRAME = pd.read_csv(io.StringIO(CLEAN))
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("52000", "52.000 €").replace("1200300", "1.200.300"),
    "quoted thousands": CLEAN.replace("52000", '"+52,000"'),
    "space before a quote": CLEAN.replace(",Süd", ', "Süd"').replace(",52000", ', "52,000"'),
    "trailing separators": HEADER + 5 * ROWS.replace("\n", ",\n"),
    "workbook": workbook(notes=pd.DataFrame({"outcome": ["ill or well"]}), data=FRAME),
    "byte-order mark": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "title": f"Outcome,2024\nby ward\n\n{CLEAN}",
    "empty rows": CLEAN.replace("ill\n", "ill\n\n,,,\n \n"),
    "letter case": CLEAN.upper().replace("WELL", " Well.", 1),
    "missing": CLEAN.replace(",,", ",N/A,"),
    "joined": CLEAN.replace("3,999", "Dose,income,ward,outcome\n3,999"),
    "total": f"{CLEAN}6.875,1301299,,\n",
    "index": FRAME.to_csv(),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_means_the_same_however_it_was_saved(tmp_path, form):
    suffix = {"parquet": "parquet", "workbook": "xlsx", "tabs": "txt"}.get(form, "CSV")
    saved = load(tmp_path, SAVED[form], f"saved.{suffix}")
    clean = load(tmp_path, CLEAN)
    assert (saved.encoding, saved.checksum) == (clean.encoding, clean.checksum)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (CLEAN, {"label": ""}, "needs `label`: choose from 'dose', 'income'"),
        (CLEAN, {"label": "result"}, "no column 'result'"),
        (CLEAN, {"label": "dose"}, "holds fractions"),
        (CLEAN, {"site": "clinic"}, "no column 'clinic' for `site`"),
        (CLEAN, {"site": "ward"}, "row 4: 'ward' is empty, in 5 rows with no site"),
        (CLEAN, {"classes": "well,dead"}, "the class 'ill'"),
        (CLEAN.replace("income", "Dose"), {}, "two columns named 'dose'"),
        (CLEAN.replace("2.25", "2,25"), {}, "has 4 cells, but row 3 has 5"),
        (CLEAN.replace("999", "1e99"), {}, "'1e99' is not one"),
        ("a;outcome\n1.234;x\n5.678;y\n", {}, "cannot tell whether '1.234'"),
        (SEMICOLONS.replace("1,5", "1.5"), {}, "one kind of decimal mark"),
        ("a,outcome\n<5,1\n" + "".join(f"{n / 2},{n % 2}\n" for n in range(20)), {}, "'<5' is not"),
        ("outcome\nx\ny\n", {}, "no column of numbers"),
        ("a,outcome\n", {}, "no row with a label"),
        (CLEAN.replace(",ill", ',"ill', 1), {}, "row 3: a quote opens a cell and is not closed"),
        (CLEAN.replace("Nord", '"Nord', 2), {}, "row 3: a quote opens"),
        pytest.param(CLEAN + '1,2,"' + 2000 * ROWS, {}, "row 27: a quote opens", id="long quote"),
        (workbook(a=FRAME, b=FRAME), {"name": "two.xlsx"}, "in both 'a' and 'b'"),
        (workbook(a=FRAME)[:-99], {"name": "cut.xlsx"}, "cut.xlsx is a damaged workbook"),
    ],
    ids=lambda value: "workbook" if isinstance(value, bytes) else str(value)[:30],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, options, message):
    with pytest.raises(FreeRiderError, match=message):
        load(tmp_path, content, **options)


@pytest.mark.parametrize("spelling", ["-1.5", "−1.5", "(1.5)", "1.5-", "-15e-1", "-1.50", "-$1.50"])
def test_a_negative_number_is_read(tmp_path, spelling):
    dataset = load(tmp_path, CLEAN.replace("1.5", spelling))
    assert min(dataset.train.x.min(), dataset.test.x.min()) == -1.5


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 3)
    with pytest.raises(FreeRiderError, match="the limit"):
        load(tmp_path, CLEAN)


def test_a_cell_may_hold_line_breaks(tmp_path):
    encoding = load(tmp_path, CLEAN.replace("Nord", '"Nord,\nside"')).encoding
    assert encoding.columns["ward"].place("nord, side") == 0


@pytest.mark.parametrize(
    ("first", "second", "encoding"),
    [("<2cm", "≥2cm", "utf-8"), ("décédé", "guéri", "cp1252"), ("良性", "≥2", "utf-8")],
)
def test_text_is_read_as_it_was_written(tmp_path, first, second, encoding):
    content = CLEAN.replace("ill", first).replace("well", second).encode(encoding)
    assert set(load(tmp_path, content).encoding.classes) == {first, second}


def test_a_file_for_each_site_is_the_same_as_a_column_of_sites(tmp_path):
    table = patients(90).replace("Zürich <b>", "Zürich")
    one = load(tmp_path / "one", table.to_csv(), site="hospital")
    first, second, third = (rows.drop(columns="Hospital") for _, rows in table.groupby("Hospital"))
    first.to_parquet(tmp_path / "007.parquet")
    second.to_csv(tmp_path / "St. Mary's.csv", sep=";", decimal=",")
    third.iloc[:, ::-1].to_csv(tmp_path / "Zürich.tsv", sep="\t")
    folder = load_dataset(str(tmp_path), label="outcome")
    assert list(folder.sites) == list(one.sites) == ["007", "St. Mary's", "Zürich"]
    assert (folder.encoding, folder.checksum) == (one.encoding, one.checksum)


def test_sites_with_other_columns_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(CLEAN.replace("ward", "unit"))
    with pytest.raises(FreeRiderError, match=r"b\.csv has the column 'unit'"):
        load_dataset(str(tmp_path), label="outcome")


def test_an_unscaled_table_trains_and_its_sites_are_named(tmp_path, capsys):
    patients().to_csv(table := tmp_path / "patients.csv")
    command = f"simulate --dataset {table} --label outcome --site hospital --rounds 6 --workers 0"
    assert main([*command.split(), "--learning-rate=0.1", "--out", str(tmp_path / "run")]) == 0
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["accuracy"] > 0.93
    assert list(summary["names"].values()) == ["007", "St. Mary's", "Zürich <b>"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Zürich &lt;b&gt;" in page and "Zürich <b>" not in page
    assert main([*command.split(), "--clients", "5"]) == 2
    assert "has 3 sites" in capsys.readouterr().err


def test_real_sites_train_on_their_own_tables_in_the_servers_encoding(tmp_path):
    table = patients()
    table[:100].to_csv(tmp_path / "server.csv")
    # Each site lacks a category, and has its own order of columns and way of saving.
    for number, (_, rows) in enumerate(table[100:].groupby("smoker")):
        rows.iloc[:, ::-1].to_csv(tmp_path / f"{number}.csv", sep=";", decimal=",")
    config = RunConfig(dataset=str(tmp_path / "server.csv"), label="outcome", deployment=True)
    config = config.replace(free_riders=0, learning_rate=0.1)

    def site(message, context):
        own = {"data": str(tmp_path / f"{context.node_config['partition-id']}.csv")}
        return app(message, Context(1, context.node_id, own, RecordDict(), config.options()))

    federation = Federation(config)
    with SimulationGrid(site, 2, workers=0) as grid:
        for _ in range(6):
            federation.play_round(grid)
    assert federation.history[-1]["accuracy"] >= 0.9
