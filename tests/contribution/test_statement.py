"""Amounts, the statement's files, and recomputing it."""

import csv
import json
import re
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flwr_freerider import FreeRiderError, FreeRiderGuard, audit
from flwr_freerider.cli import main
from flwr_freerider.report.statement.amounts import as_pool, divided
from tests.contribution.consortium import ROWS, Consortium
from tests.contribution.test_shares import losses
from tests.strategies.federation import weights_of

NAMES = ["=Alpha", "<b>Beta</b>", "Gamma", "Delta"]


@pytest.fixture(scope="module")
def consortium():
    habit = lambda name, round: "error" if (name, round) == ("Gamma", 2) else None  # noqa: E731
    return Consortium(list(zip(NAMES, ROWS.values(), strict=True)), habit).run(5)


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.floats(0, 1), max_size=9), st.decimals(0, 10**17, places=3))
def test_amounts_add_up_to_the_pool_and_are_within_a_unit_of_their_shares(shares, pool):
    shares = [*shares, 0.1]
    amounts = divided(as_pool(pool), shares)
    assert sum(amounts) == pool
    for amount, share in zip(amounts, shares, strict=True):
        assert float(amount) == pytest.approx(float(pool) * share / sum(shares), abs=0.0011)
        assert share or not amount


@pytest.mark.parametrize(
    ("period", "cause"),
    [
        ({"pool": "1,000"}, "must be a number"),
        ({"pool": float("nan")}, "must be a number"),
        ({"pool": -5}, "from 0"),
        ({"pool": "1e-999999"}, "decimal places"),
        ({"first": 4, "last": 3}, "no period"),
        ({"last": 6}, "within rounds 1 to 5"),
        ({"first": "one"}, "no period"),
    ],
)
def test_a_bad_period_or_pool_is_named(consortium, period, cause):
    with pytest.raises(FreeRiderError, match=cause):
        consortium.statement(**period)


def test_without_a_loss_there_is_none():
    with pytest.raises(FreeRiderError, match="loss="):
        FreeRiderGuard().report.statement()


def test_names_stay_text_and_a_members_page_has_nothing_of_the_others(consortium, tmp_path):
    statement = consortium.statement(pool="1000.01")
    statement.write_csv(tmp_path / "all.csv")
    statement.write_html(tmp_path / "board.html")
    statement.write_member("Gamma", tmp_path / "gamma.html")
    with open(tmp_path / "all.csv", encoding="utf-8-sig") as file:
        rows = {row["member"]: row for row in csv.DictReader(file)}
    assert "'=Alpha" in rows and sum(Decimal(r["amount"]) for r in rows.values()) == Decimal(
        "1000.01"
    )
    board, page = ((tmp_path / name).read_text() for name in ("board.html", "gamma.html"))
    assert "&lt;b&gt;Beta" in board and "<b>Beta" not in board
    assert not re.search("Alpha|Beta|Delta|Free-rider record", page)
    assert "Method version 2" in page and "297 server examples" in page
    worth, attendance, total = map(
        float, re.search(r"(\S+) × (\S+) ÷ ([\d.]+)", page.replace(">", " ")).groups()
    )
    assert attendance == 0.8
    assert worth * attendance / total == pytest.approx(statement["Gamma"].share, abs=1e-3)


def test_it_says_how_many_examples_would_do():
    few = Consortium(loss=lambda model: losses(model)[:40]).run(3).statement()
    assert few.examples_needed > 40 and f"About {few.examples_needed:,} would do" in str(few)
    assert not Consortium(loss=lambda m: np.tile(losses(m), 6)).run(3).statement().notes


def test_an_audit_of_sampled_rounds_gives_the_same_statement(tmp_path):
    def store(message, context, call_next):
        reply, round = call_next(message, context), message.content["config"]["server-round"]
        (folder := tmp_path / f"round-{round}").mkdir(exist_ok=True)
        np.savez(folder / "global", **weights_of(message.content["arrays"]))
        name = live.nodes[context.node_id][0]
        np.savez(folder / name, **weights_of(reply.content["arrays"]))
        unsampled.setdefault(round, list(ROWS)).remove(name)
        return reply

    unsampled, live = {}, Consortium()
    live.guard.fraction_train = 0.75
    live.run(5, [store])
    (tmp_path / "unsampled.json").write_text(json.dumps(unsampled))
    audited = audit(tmp_path, loss=losses).statement(pool=1000)
    assert [line.amount for line in audited.values()] == [
        line.amount for line in live.statement(pool=1000).values()
    ]


def test_the_command_writes_a_run_folders_statement(tmp_path, capsys):
    run = "simulate --clients 3 --model linear --rounds 4 --workers 0 --contribution --out"
    assert main([*run.split(), str(tmp_path)]) == 0
    assert main(["statement", str(tmp_path), "--first", "3", "--pool", "900"]) == 0
    out = tmp_path / "statement-3-4"
    assert sorted(path.name for path in out.rglob("*.*")) == [
        "board.html", "client-0.html", "client-1.html", "client-2.html", "statement.csv"
    ]  # fmt: skip
    assert "worked 2 of 2 rounds due" in capsys.readouterr().out
