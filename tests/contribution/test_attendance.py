"""A share is worth times attendance, and belongs to a member and not to a node."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import RoundJudged
from tests.contribution.consortium import ROWS, Consortium
from tests.contribution.test_shares import losses
from tests.strategies.federation import node


@pytest.fixture(scope="module")
def usual():
    return Consortium().run()


def only_in(rounds, otherwise="offline"):
    return lambda name, round: otherwise if name == "A" and round not in rounds else None


@pytest.mark.parametrize(
    "rounds", [[1], [8], [1, 3, 5, 7], [2, 4, 6, 8], range(2, 9), [1, 2]], ids=str
)
def test_a_share_follows_the_part_of_its_turns_that_a_member_works(usual, rounds):
    line, part = Consortium(habit=only_in(rounds)).run().statement()["A"], len(rounds) / 8
    assert (line.worked, line.due) == (len(rounds), 8)
    assert part / 2 < line.share / usual.statement()["A"].share < min(1, 1.5 * part + 0.2)


def test_errors_silence_and_being_offline_count_alike():
    runs = [Consortium(habit=only_in([1, 4, 7], way)).run() for way in ("offline", "error", "echo")]
    first, *others = (run.statement()["A"].share for run in runs)
    assert others == pytest.approx([first] * 2, rel=1e-4)


def test_not_being_sampled_is_no_absence_and_being_offline_is_one_in_proportion():
    sampling = FedAvg(fraction_train=0.5, fraction_evaluate=0, min_train_nodes=2)
    lines = Consortium(habit=only_in([]), strategy=sampling).run(9).statement()
    assert all(lines[name].worked == lines[name].due for name in "BCD")
    assert (lines["A"].share, lines["A"].due) == (0, 6)


def test_a_late_joiner_is_measured_on_the_early_models_or_is_given_no_sure_figure(usual):
    held, served = (
        Consortium(habit=only_in(range(9, 17)), action=action).run(16).statement()["A"]
        for action in ("withhold", "exclude")
    )
    assert held.worth == pytest.approx(usual.statement()["A"].worth, rel=0.15) and not held.note
    assert "cannot be compared" in served.note and served.low == 0 and served.high > 0.1


def test_three_nodes_of_one_name_earn_what_one_does(usual):
    nodes = [*(("A", part) for part in np.split(ROWS["A"], 3)), *list(ROWS.items())[1:]]
    split = Consortium(nodes).run()
    assert 0.75 < split.statement()["A"].share / usual.statement()["A"].share < 1.25
    parts = [split.guard.report.contributions[node(n)].share for n in range(3)]
    assert parts == pytest.approx([split.statement()["A"].share / 3] * 3)


@pytest.mark.parametrize("loss", [losses, lambda model: losses(model).mean()], ids=["each", "mean"])
def test_a_copy_shares_its_originals_pay_and_is_not_working(loss):
    alone = Consortium(loss=loss).run().statement()["A"].share
    copied = Consortium([*ROWS.items(), ("Copier", ROWS["A"])], loss=loss).run()
    assert sum(copied.statement()[name].share for name in ("A", "Copier")) < 1.25 * alone
    assert copied.guard.report.standings[node(4)] != "working"


def test_a_second_period_carries_worth_over_and_pays_nothing_to_one_that_stayed_away(
    usual, tmp_path
):
    second = Consortium(habit=only_in([]), skipped=10).after(usual, tmp_path).run()
    lines, before = second.statement(first=9, last=16, pool=100), usual.statement()
    assert list(lines) == list("ABCD") and (lines["A"].amount, lines["A"].due) == (0, 8)
    assert [lines[n].worth for n in "BCD"] == pytest.approx(
        [before[n].worth for n in "BCD"], rel=0.1
    )
    assert dict(second.statement(last=8)) == dict(before)


@pytest.mark.parametrize("action", ["exclude", "ban", "withhold"])
def test_a_member_keeps_its_conviction_under_a_new_node_id(action, tmp_path):
    first = Consortium(habit=only_in([], "constant"), action=action, loss=None).run(4)
    second = Consortium(skipped=10, action=action, loss=None).after(first, tmp_path).run(2)
    report = second.guard.report
    assert report.free_riders == {node(0), node(10)} and not report.held.keys() - {
        node(0),
        node(10),
    }
    assert all(entry.status != "kept" for entry in report.entries() if entry.node_id == node(10))
    second.guard.pardon(node(10))
    assert not second.guard.report.free_riders


def test_it_keeps_its_strikes_too(tmp_path):
    first = Consortium(habit=only_in([], "constant"), loss=None).run(2)
    second = Consortium(habit=only_in([], "constant"), skipped=10, loss=None).after(first, tmp_path)
    assert not first.guard.report.free_riders
    assert second.run(1).guard.report.free_riders == {node(10)}


def test_a_node_that_is_named_later_keeps_its_account(tmp_path):
    unnamed = Consortium(names={}).run(3)
    lines = Consortium().after(unnamed, tmp_path).run(1).statement()
    assert {name: line.worked for name, line in lines.items()} == dict.fromkeys("ABCD", 4)


def test_the_summary_and_the_events_have_the_shares():
    events = []
    consortium = Consortium(on_event=events.append).run(3)
    lines = consortium.statement()
    *_, last = (event for event in events if isinstance(event, RoundJudged))
    assert last.shares == pytest.approx({name: line.share for name, line in lines.items()})
    assert f"{lines['A'].share:.1%}" in str(consortium.guard.report)
