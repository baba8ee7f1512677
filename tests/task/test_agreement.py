"""A site whose column was saved in another way is refused, in a simulation and at the site."""

import pytest

from flwr_freerider import FreeRiderError
from flwr_freerider.task.datasets import load_site
from tests.task.sites import read, with_column, write

NAME = "cells, total"


def count(row):
    return 7000 + row * 37 % 3000


def sex(row):
    return "男女"[row % 2]


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (count, lambda row: count(row) / 1000, "1,000 times smaller"),
        (count, lambda row: count(row) * 100, "100 times larger"),
        (count, lambda row: "", "is empty here"),
        (sex, lambda row: "n/a", "is empty here"),
        (sex, lambda row: sex(row).encode("gbk").decode("cp1252"), "has no value here"),
        (sex, lambda row: row % 2, "has no value here"),
    ],
)
def test_an_odd_site_is_refused_until_the_user_says_it_is_right(tmp_path, usual, odd, words):
    server = read(write(tmp_path / "server", with_column(NAME, lambda _, row: usual(row))))
    write(tmp_path / "odd", with_column(NAME, lambda site, row: (odd if site == 2 else usual)(row)))
    own = str(tmp_path / "odd/site2.csv"), "outcome", server.encoding, ()
    for attempt in (lambda: read(tmp_path / "odd"), lambda: load_site(*own)):
        with pytest.raises(FreeRiderError, match=rf"site2\.csv.*'{NAME}' .*{words}"):
            attempt()
    assert len(read(tmp_path / "odd", differing="sex,Cells, Total").sites) == 4
    assert len(load_site(*own, differing=NAME).train) == 60


def test_two_sites_with_no_value_in_common_are_refused(tmp_path):
    write(tmp_path, with_column("ward", lambda site, row: f"{'ab'[row % 2]}{site}"))
    for site in (2, 3):
        (tmp_path / f"site{site}.csv").unlink()
    with pytest.raises(FreeRiderError, match="'ward' has no value here"):
        read(tmp_path)


@pytest.mark.parametrize(
    "cell",
    [
        lambda site, row: count(row) * (1 + 3 * site),
        lambda site, row: count(row) * bool(site),
        lambda site, row: 1e9 if (site, row) == (1, 1) else count(row),
        lambda site, row: count(row) if site and row < 5 else "",
        lambda site, row: 20**site,
        lambda site, row: f"clinic {site // 3 * site}",
    ],
    ids=["larger", "zeros", "outlier", "sparse", "site's size", "site's kind"],
)
def test_sites_may_differ_as_real_ones_do(tmp_path, cell):
    assert "x" in read(write(tmp_path, with_column("x", cell))).encoding.columns
