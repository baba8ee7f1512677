"""What a user reads among Flower's own lines."""

import pytest

from flwr_freerider import free_rider_mod
from flwr_freerider.screening.announcer import MOST_LINES
from tests.screening import faults
from tests.strategies.federation import LEGACY, MESSAGE, node, only

RIDER = free_rider_mod("constant", partitions=[0])
SUMMARY = "Free-rider summary of 5 clients, 3 rounds: 1 convicted, 4 undecided."


@pytest.fixture(autouse=True)
def informative_log(audible_log, caplog):
    caplog.set_level("INFO", "flwr")


def test_an_update_that_is_left_out_is_named_with_its_reason(api, caplog):
    api.run(api.guard(api.strategy(), names={node(0): "A\x1b[2J"}), mods=[RIDER], rounds=1)
    who = rf"node {node(0)} (A\x1b[2J)"
    assert [line for line in caplog.messages if "left out the" in line] == [
        f"Round 1: left out the update of {who}: its weights were one number repeated."
    ]


def test_a_guard_that_only_monitors_says_that_the_update_was_kept(caplog):
    MESSAGE.run(MESSAGE.guard(action="monitor"), mods=[RIDER], rounds=1)
    assert f"flagged the update of node {node(0)}, which was kept: its weights" in caplog.text


def test_a_crowd_is_counted_and_a_new_suspect_is_still_named(caplog):
    mods = [
        free_rider_mod("constant", partitions=range(8)),
        free_rider_mod("constant", partitions=[8], start=4),
        only(range(9, 16), faults.spoiling(faults.with_one(float("nan")))),
    ]
    MESSAGE.run(MESSAGE.guard(), mods=mods, nodes=26, rounds=4)
    assert caplog.text.count("is a free rider") == MOST_LINES
    assert "and 3 more free riders" in caplog.text
    for line in ("left out the update", "Rejected the reply"):
        assert caplog.text.count(line) == 4 * MOST_LINES
    assert f"Round 4: left out the update of node {node(8)}" in caplog.text


@pytest.mark.parametrize(("api", "last_round"), [(MESSAGE, None), (MESSAGE, 3), (LEGACY, 3)])
def test_a_run_ends_with_one_summary(api, last_round, caplog):
    api.run(guard := api.guard(api.strategy(), last_round=last_round), mods=[RIDER], rounds=3)
    assert caplog.text.count("Free-rider summary") == 1
    lines = str(guard.report).splitlines()
    start = caplog.messages.index(SUMMARY)
    assert caplog.messages[start : start + len(lines)] == lines
    assert guard.report.verdicts[node(0)] in lines[3] and "loss=" in "".join(lines[-4:])
