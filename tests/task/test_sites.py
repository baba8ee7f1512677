"""Sites whose tables were not made to one pattern."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from flwr_freerider import FreeRiderError
from flwr_freerider.task.datasets import load_site
from flwr_freerider.task.spellings import unified
from tests.task.sites import ROWS, at_site_0, read, table, with_column, write


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(write(tmp_path_factory.mktemp("clean")))


def assert_same(first, second):
    assert list(first.sites) == list(second.sites)
    np.testing.assert_allclose(first.train.inputs(), second.train.inputs(), atol=1e-4)
    assert np.array_equal(first.train.y, second.train.y)


def percent(own):
    return own.assign(oxygen=own.oxygen.astype(str) + "%")


HABITS = {
    "letters": lambda own: own.replace({"yes": "Y", "no": "N", "male": "M", "female": "F"}),
    "truth values": lambda own: own.replace({"yes": "TRUE", "no": "FALSE"}),
    "digits": lambda own: own.replace({"yes": "1.0", "no": "0"}),
    "percent signs": percent,
}


@pytest.mark.parametrize("habit", HABITS)
def test_one_sites_habit_changes_nothing(tmp_path, clean, habit):
    assert_same(read(write(tmp_path, at_site_0(HABITS[habit]))), clean)
    own = load_site(str(tmp_path / "site0.csv"), "outcome", clean.encoding, ()).train
    assert own.x[:, 1].tolist() == table(0).oxygen.tolist()
    assert own.x[:, 3].tolist() == (table(0).sex == "male").tolist()
    assert own.y.tolist() == (table(0).outcome == "yes").tolist()


@pytest.mark.parametrize("divisor", [1, 100])
def test_bare_numbers_join_percentages_at_their_scale(tmp_path, clean, divisor):
    def edit(site, own):
        return percent(own) if site else own.assign(oxygen=own.oxygen / divisor)

    assert_same(dataset := read(write(tmp_path, edit)), clean)
    own = load_site(str(tmp_path / "site0.csv"), "outcome", dataset.encoding, ()).train
    np.testing.assert_allclose(own.x[:, 1], table(0).oxygen / 100, rtol=1e-6)


def test_numbers_between_the_two_scales_are_refused(tmp_path):
    write(tmp_path, lambda site, own: percent(own) if site else own.assign(oxygen=9))
    with pytest.raises(FreeRiderError, match=r"site0\.csv, row 2: cannot tell whether 'oxygen'"):
        read(tmp_path)


def test_a_minus_beside_a_plus_is_a_class(tmp_path, clean):
    dataset = read(write(tmp_path, lambda _, own: own.replace({"yes": "-", "no": "+"})))
    assert dataset.encoding.classes == ("+", "-")
    assert_same(dataset, clean)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["+", "-", "0"], ["+", "-", "0"]),
        (["1", "0", "-"], ["1", "0", ""]),
        (["positive", "negative", "-"], ["positive", "negative", ""]),
        (["pos", "pos", "neg", "neg", "+", "-"], ["pos", "pos", "neg", "neg", "pos", "neg"]),
        (["a", "f", "n", "y"], ["a", "f", "n", "y"]),
    ],
)
def test_only_sure_synonyms_are_joined(cells, values):
    assert unified(pd.Series(cells)).tolist() == values


def test_a_listed_class_is_never_missing(tmp_path, clean):
    write(tmp_path, lambda _, own: own.replace({"yes": "NA", "no": "EU"}))
    assert_same(read(tmp_path, classes="EU,NA"), clean)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (at_site_0(lambda own: own.replace({"yes": "ja", "no": "nein"})), r"'ja' in .*site0\.csv"),
        (at_site_0(lambda own: own.replace({"yes": "ill"})), "no site has both"),
        (with_column("outcome", lambda site, row: row % 2 + (site > 0)), "no site has both"),
        (with_column("outcome", lambda site, row: 100 * row + site), "'outcome' has 240 values"),
        (with_column("outcome", lambda _, row: 40 + row % 30), "as a quantity"),
        (
            with_column("outcome", lambda *at: "yse" if at == (2, 7) else "ab"[at[1] % 2]),
            r"site2\.csv, row 9: the label 'outcome' is 'yse' in only 1 row",
        ),
        (
            with_column("level", lambda *at: "high" if at == (3, 10) else at[1] / 7),
            r"site3\.csv, row 12: the column 'level' holds numbers.*'high'",
        ),
        (with_column("crp", lambda _, row: "<5" if row % 3 else row + 5), "'crp' holds numbers"),
        (with_column("dose", lambda _, row: f"{row} mg"), "'dose' holds numbers"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_place(tmp_path, edit, words):
    with pytest.raises(FreeRiderError, match=words):
        read(write(tmp_path, edit))


@pytest.mark.parametrize(
    ("label", "options", "classes"),
    [
        (lambda site, row: "ab"[site % 2], {}, 2),
        (lambda site, row: 2 * site + row % 2, {}, 8),
        (lambda site, row: row % 30, {}, 30),
        (lambda site, row: "abc"[site % 2 + row % 2], {"classes": "a,b,c"}, 3),
    ],
)
def test_classes_may_be_many_and_unevenly_shared(tmp_path, label, options, classes):
    assert read(write(tmp_path, with_column("outcome", label)), **options).classes == classes


def test_text_files_and_workbooks_are_sites_and_the_rest_is_named(tmp_path, clean, caplog):
    write(tmp_path)
    (tmp_path / "site1.csv").rename(tmp_path / "site1.txt")
    (tmp_path / "site2.csv").unlink()
    book = openpyxl.Workbook()
    book.active.append(list(table(2)))
    for level, oxygen, *rest in table(2).itertuples(index=False):
        book.active.append([level, oxygen / 100, *rest])
        book.active.cell(book.active.max_row, 2).number_format = "0%"
    book.save(tmp_path / "site2.xlsx")
    others = ["codebook.txt", "site3.xlsx", "site4.xls", "a\x1b[2J.json"]
    for name in others:
        (tmp_path / name).write_text("level, in mg\noutcome, yes or no\n")
    assert_same(read(tmp_path), clean)
    assert all(ascii(name)[1:-1] in caplog.text for name in others) and "\x1b" not in caplog.text


def test_a_text_file_that_is_nearly_a_sites_table_is_refused(tmp_path):
    table(4).rename(columns={"outcome": "result"}).to_csv(write(tmp_path) / "\x1b[2J.txt")
    with pytest.raises(FreeRiderError, match=r"\\x1b\[2J\.txt has no column 'outcome'"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("who", lambda site, row: f"person-{site}-{row // 3}"),
        ("who", lambda site, row: f"person-{site}-{row // 12}"),
        ("seen", lambda site, row: f"2024-0{1 + site}-{1 + row // 2}"),
        ("n", lambda site, row: 1000 * site + row // 3),
        ("n", lambda site, row: (ROWS * site + row) * 7 % (4 * ROWS)),
        ("n", lambda site, row: 4_000_000_000 + (row + site) ** 5),
        ("weight", lambda *at: 212.5 if at == (0, 0) else ""),
    ],
)
def test_what_a_model_cannot_learn_from_is_left_out_and_named(tmp_path, clean, caplog, name, cell):
    assert read(write(tmp_path, with_column(name, cell))).encoding == clean.encoding
    assert f"left out the column {name.lower()!r}" in caplog.text and "person" not in caplog.text


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("patient age", lambda site, row: 30 + int(row**0.9)),
        ("age at index date", lambda site, row: 30 + int(row**0.9)),
        ("month", lambda site, row: row % 24),
        ("income", lambda site, row: 20_000 + (row + site) ** 3),
    ],
)
def test_whole_numbers_that_measure_something_are_kept(tmp_path, name, cell):
    assert read(write(tmp_path, with_column(name, cell))).encoding.columns[name] is None


def test_rare_values_share_one_input_and_are_not_named(tmp_path):
    def job(site, row):
        return f"mayor of {site}" if row < 3 else ["clerk", "nurse’s aide", "Nurse's aide"][row % 3]  # noqa: RUF001

    encoding = read(write(tmp_path, with_column("job", job))).encoding
    own = load_site(str(tmp_path / "site1.csv"), "outcome", encoding, ()).train
    assert own.x[2:5, :3].tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("name", "cell", "inputs"),
    [
        ("Pt Name", lambda site, row: f"Person {site}{row // 30}", 8),
        ("出生日期", lambda site, row: f"19{50 + site}年3月{1 + row // 20}日", 12),
        ("dose", lambda site, row: ["1-0-1", "1-1-1", "0-0-1"][row % 3], 3),
        ("deprivation", lambda site, row: f"Decile {1 + row % 10}", 10),
    ],
)
def test_categories_are_learnt_from_and_never_named(tmp_path, clean, name, cell, inputs):
    dataset = read(write(tmp_path, with_column(name, cell)))
    assert dataset.input_shape[0] == clean.input_shape[0] + inputs
    assert len(np.unique(dataset.train.x[:, dataset.train.x.max(0) == 1], axis=0)) > inputs
    sent = dataset.encoding.model_dump_json().lower()
    assert "male" not in sent and not any(cell(0, row).lower() in sent for row in range(ROWS))
