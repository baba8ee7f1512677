"""Echoes and honest pauses, which are the same reply until the client is asked."""

import numpy as np
import pytest

from flwr_freerider.detection.reasons import NOBODY_TRAINED, TOO_SMALL
from flwr_freerider.screening.reasons import Note
from tests.detection.sites import convicted_in, entries, network, play, skipping, standings, train
from tests.strategies.models import Softmax

ECHO = skipping(lambda site, _: site == 0)


def asked_in(report, site):
    return [entry.round for entry in entries(report, site) if "damaged model" in entry.reason]


def is_damaged(model):
    ratio = np.linalg.norm(model["head"]) / np.linalg.norm(network()["head"])
    return not 0.5 < ratio < 2


@pytest.mark.parametrize("sites", [2, 8])
def test_an_echo_is_idle_until_it_has_returned_three_damaged_models(sites):
    report = play(ECHO, 6, sites=sites)
    assert [entry.standing for entry in entries(report, 0)] == ["idle"] * 4 + ["convicted"] * 2
    assert asked_in(report, 0) == [3, 4, 5]
    (verdict,) = report.verdicts.values()
    assert verdict.startswith("This client was convicted in round 5. In 5 of its rounds in a row")
    assert "contributed nothing at all. As a test it was sent 3 damaged models" in verdict


def test_those_that_train_once_shield_neither_each_other_nor_an_echo():
    report = play(skipping(lambda site, round: site == 0 or (site < 3 and round > 1)), 10)
    assert [convicted_in(report, site) for site in range(4)] == [5, 9, 9, None]


def test_one_that_stops_is_convicted_on_a_model_of_one_layer_too():
    def client(model, site, round):
        stops = site == 0 and round > 2
        return model if stops else Softmax().fit(model, site, np.random.default_rng(round))[0]

    assert convicted_in(play(client, 11, initial=Softmax().initial()), 0) == 10


def test_one_that_answers_stays_idle_and_is_asked_again_only_rarely():
    def client(model, site, round):
        return train(model, site, round) if site or is_damaged(model) else model

    report = play(client, 40, sites=3)
    assert standings(report)[0] == "idle" and len(asked_in(report, 0)) == 2
    assert {entry.status for entry in entries(report, 0)} == {"excluded"}


def test_one_that_answers_with_noise_is_not_taken_for_a_worker():
    def client(model, site, round):
        if site:
            return train(model, site, round)
        rng, size = np.random.default_rng(round), 0.01 * is_damaged(model)
        return {k: v + size * rng.standard_normal(v.shape, np.float32) for k, v in model.items()}

    assert standings(play(client))[0] == "idle"


def test_one_too_small_for_a_batch_is_not_asked_and_the_reason_says_so():
    report = play(ECHO, 8, examples={0: 20})
    assert standings(report)[0] == "idle" and not asked_in(report, 0)
    assert "too small to fill one batch" in report.reasons[entries(report, 0)[0].node_id]


@pytest.mark.parametrize(("min_examples", "standing"), [(32, "idle"), (16, "convicted")])
def test_the_batch_size_decides_that_where_it_is_given(min_examples, standing):
    assert standings(play(ECHO, 6, examples={0: 20}, min_examples=min_examples))[0] == standing


@pytest.mark.parametrize(("action", "lifted"), [("exclude", True), ("ban", False)])
def test_work_lifts_a_conviction_for_silence_unless_it_is_banned(action, lifted):
    report = play(skipping(lambda site, round: site == 0 and round < 7), 9, action=action)
    assert convicted_in(report, 0) == 5 and bool(report.free_riders) != lifted
    assert [entry.status for entry in entries(report, 0)[7:]] == ["kept"] * 2 * lifted


def test_so_does_a_late_answer_and_an_echo_is_not_asked_for_ever():
    def client(model, site, round):
        answers = site == 0 and round == 7
        return train(model, site, round) if site > 1 or answers else model

    report = play(client, 18, sites=4)
    assert standings(report)[:2] == ["idle", "convicted"] and convicted_in(report, 0) == 5
    assert asked_in(report, 1) == list(range(3, 15))


def test_where_one_answers_only_its_second_question_the_others_get_more():
    def client(model, site, round):
        answers = site == 1 and round == 4
        return train(model, site, round) if site > 1 or answers else model

    assert convicted_in(play(client, 15, sites=4), 0) == 14


def test_noise_does_not_lift_it():
    def client(model, site, round):
        if site:
            return train(model, site, round)
        rng, size = np.random.default_rng(round), 0.3 * (round > 6)
        return {k: v + size * rng.standard_normal(v.shape, np.float32) for k, v in model.items()}

    assert standings(play(client, 9))[0] == "convicted"


def test_where_it_cannot_be_asked_it_stays_idle_unless_work_is_required():
    report = play(ECHO, 8, watermark=False)
    assert standings(report)[0] == "idle" and Note.CANNOT_ASK in report.notes
    assert "contributed nothing at all" in report.reasons[entries(report, 0)[0].node_id]
    assert standings(play(ECHO, 3, watermark=False, require_work=True))[0] == "convicted"


@pytest.mark.parametrize("sites", [5, 6])
def test_require_work_warns_where_it_cannot_act(sites):
    assert (TOO_SMALL in play(rounds=2, sites=sites, require_work=True).notes) == (sites == 5)


@pytest.mark.parametrize("start", [1, 3])
def test_when_everyone_stops_nobody_is_accused(start):
    report = play(skipping(lambda _, round: round >= start), 12)
    assert set(standings(report)) == {"idle"}
    assert (NOBODY_TRAINED in report.notes) == (start == 1)
