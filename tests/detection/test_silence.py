"""Echoes and honest pauses are the same reply, so neither is convicted."""

import numpy as np
import pytest

from flwr_freerider import RoundJudged
from flwr_freerider.detection.reasons import NOBODY_TRAINED, TOO_SMALL
from tests.detection.sites import convicted_in, entries, play, skipping, standings, train
from tests.strategies.federation import node

ECHO = skipping(lambda site, _: site == 0)


@pytest.mark.parametrize("sites", [2, 8])
def test_an_echo_is_named_in_its_fifth_turn_and_stays_idle(sites, caplog):
    caplog.set_level("WARNING", "flwr")
    events = []
    report = play(ECHO, 7, sites=sites, on_event=events.append)
    named = [event.counts["free-riders"] for event in events if isinstance(event, RoundJudged)]
    assert named == [0, 0, 0, 0, 1, 1, 1] and report.free_riders == {node(0)}
    assert {(e.standing, e.flagged, e.convicted) for e in entries(report, 0)} == {
        ("idle", False, False)
    }
    assert "It has contributed nothing at all." in report.verdicts[node(0)]
    assert "no data, a bug or early stopping would look the same" in report.verdicts[node(0)]
    assert caplog.text.count("is a free rider") == 1
    assert "Named for never contributing, but not convicted (1)" in str(report)


@pytest.mark.parametrize("action", ["exclude", "ban"])
def test_late_data_takes_a_client_off_the_list_with_its_first_update(action):
    late = skipping(lambda site, round: site == 0 and round < 7)
    assert play(late, 6, action=action).free_riders == {node(0)}
    report = play(late, 7, action=action)
    assert not report.free_riders and entries(report, 0)[-1].status == "kept"


def test_one_that_has_ever_trained_is_only_idle_and_shields_no_echo():
    report = play(skipping(lambda site, round: site == 0 or (site < 3 and round > 1)), 10)
    assert report.free_riders == {node(0)} and standings(report)[:3] == ["idle"] * 3


def test_one_forgery_is_no_contribution():
    def client(model, site, round):
        if site:
            return train(model, site, round)
        return {k: np.full_like(v, 0.01) for k, v in model.items()} if round == 1 else model

    assert play(client, 6).free_riders == {node(0)}


def test_one_that_may_be_too_small_for_a_batch_is_not_named_and_the_reason_says_so():
    report = play(ECHO, 8, examples={0: 20})
    assert standings(report)[0] == "idle" and not report.free_riders
    assert "too small to fill one batch" in report.reasons[node(0)]


@pytest.mark.parametrize(("min_examples", "named"), [(32, set()), (16, {node(0)})])
def test_the_batch_size_decides_that_where_it_is_given(min_examples, named):
    assert play(ECHO, 6, examples={0: 20}, min_examples=min_examples).free_riders == named


def test_turns_without_examples_do_not_count():
    assert not play(ECHO, 8, examples={0: 0}, action="monitor").free_riders


def test_where_work_is_required_five_silent_turns_in_a_row_convict():
    client = skipping(lambda site, round: site == 0 or (site == 1 and round % 5 != 0))
    report = play(client, 10, require_work=True)
    assert (convicted_in(report, 0), convicted_in(report, 1)) == (5, None)


@pytest.mark.parametrize("sites", [5, 6])
def test_require_work_warns_where_it_cannot_act(sites):
    assert (TOO_SMALL in play(rounds=2, sites=sites, require_work=True).notes) == (sites == 5)


@pytest.mark.parametrize("start", [1, 3])
def test_when_everyone_stops_nobody_is_named(start):
    report = play(skipping(lambda _, round: round >= start), 12)
    assert set(standings(report)) == {"idle"} and not report.free_riders
    assert (NOBODY_TRAINED in report.notes) == (start == 1)


def test_a_round_that_cannot_be_judged_clears_those_who_sent_updates_in_it_and_no_echo():
    def client(model, site, round):
        if round == 1 and site:  # nothing of the model, so these do not look like weights
            return {key: value - model[key] for key, value in train(model, site, round).items()}
        return model if site < 2 else train(model, site, round)

    assert play(client, 7).free_riders == {node(0)}


@pytest.mark.parametrize(
    ("change", "named"),
    [(lambda w: 0.99 * w, {node(0)}), (lambda w: w + 0.01, set()), (np.zeros_like, set())],
    ids=["scaled", "shifted", "zeros"],
)
def test_only_a_scaled_model_is_surely_no_update(change, named):
    def client(model, site, round):
        return train(model, site, round) if site else {k: change(v) for k, v in model.items()}

    report = play(client, 5)
    assert standings(report)[0] == "idle" and report.free_riders == named
