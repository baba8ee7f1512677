"""Evidence of work, and what follows from its lack."""

import numpy as np
import pytest

from flwr_freerider import FreeRiderError, FreeRiderGuard, Update, free_rider_mod
from flwr_freerider.detection.checks.unusual import Unusual
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing, WorkScore
from tests.detection.sites import convicted_in, entries, play, skipping, standings, train
from tests.federations import federate
from tests.strategies.models import Softmax

MIMICS = [free_rider_mod("mimic", partitions=[0, 1, 2])]


def test_honest_clients_are_working_and_have_a_score_far_above_its_error():
    report = play(rounds=8)
    assert set(standings(report)) == {"working"}
    assert all(score > 5 * error > 0 for score, error in report.work.values())


@pytest.mark.parametrize(
    "attack", ["mimic", "pruned,few-weights,biases", "bent", "spectral,rescaled", "ring"]
)
def test_forgeries_are_never_working_and_end_unproven_or_convicted(attack):
    federation = federate(attack=attack, free_riders=4, rounds=12)
    report, riders = federation.guard.report, federation.true_riders
    assert {report.standings[node] for node in riders} <= {"unproven", "convicted"}
    assert all(e.standing != "working" for e in report.entries() if e.node_id in riders)
    assert {s for node, s in report.standings.items() if node not in riders} == {"working"}


def test_unproven_is_no_accusation_until_work_is_required():
    lenient, strict = play(mods=MIMICS), play(mods=MIMICS, require_work=True, action="ban")
    assert standings(lenient) == ["unproven"] * 3 + ["working"] * 5 and not lenient.free_riders
    assert standings(strict) == ["convicted"] * 3 + ["working"] * 5
    assert entries(strict, 0)[-1].round == convicted_in(strict, 0) < 12
    for verdict in strict.verdicts.values():
        assert "requires evidence of work. Its updates show no evidence of training" in verdict


def test_an_idle_client_breaks_that_contract_only_while_it_is_idle():
    report = play(skipping(lambda site, round: site == 0 and 1 < round < 7), 7, require_work=True)
    assert [entry.convicted for entry in entries(report, 0)] == [0, 0, 0, 0, 0, 1, 0]


def test_requiring_work_needs_the_detector_that_measures_it():
    with pytest.raises(FreeRiderError, match="need the default detector"):
        FreeRiderGuard(detector="cosine", require_work=True)


def test_work_long_ago_does_not_vouch_for_a_client_now():
    report = play(rounds=36, sites=6, mods=[free_rider_mod("mimic", partitions=[0], start=7)])
    own = [entry.standing for entry in entries(report, 0)]
    assert (own[5], own[-1]) == ("working", "unproven")


def test_delta_dagmm_leaves_out_unusual_updates_only_from_the_unproven():
    federation = federate(attack="mimic", free_riders=3, rounds=12)
    left_out = [e for e in federation.guard.report.entries() if e.status == "excluded"]
    dropped = [e for e in left_out if e.scores["energy"] > e.scores["threshold"] and e.round > 1]
    assert {entry.node_id for entry in left_out} == federation.true_riders.keys()
    assert len(dropped) > 2 and {entry.standing for entry in dropped} == {"unproven"}


def test_an_unusual_update_is_kept_if_its_unproven_sender_shows_some_work():
    rng, sent = np.random.default_rng(0), {"head": np.zeros((10, 20), np.float32)}
    shifts, before = [0] * 8 + [5, 5], [Standing.WORKING] * 8 + [Standing.UNPROVEN] * 2
    updates = [
        Update(node, sent, {"head": rng.normal(shift, 1, (10, 20)).astype(np.float32)})
        for node, shift in enumerate(shifts)
    ]
    work = [WorkScore(0.9, 0.04)] * 8 + [WorkScore(0.2, 0.04), WorkScore(0.03, 0.04)]
    round = Round(updates, before, work)
    found = dict(Unusual(output_layer=None, seed=0, flags=True).examine(round))
    assert all(scores["energy"] > scores["threshold"] for scores in round.scores[8:])
    assert list(found) == [9]


def test_a_replay_of_its_own_update_is_convicted():
    report = play(rounds=6, mods=[free_rider_mod("repeat", partitions=[0])])
    assert convicted_in(report, 0) == 4 and len(report.free_riders) == 1


def test_two_colluders_with_one_update_are_both_unproven(tmp_path):
    report = play(mods=[free_rider_mod("twin", partitions=[0, 1], pool=tmp_path)])
    assert standings(report) == ["unproven"] * 2 + ["working"] * 6
    assert sum("same update as another" in reason for reason in report.reasons.values()) == 2


def test_clients_that_all_hold_the_same_data_are_left_alone():
    report = play(lambda model, _, round: train(model, 0, round))
    assert not {"unproven", "convicted"} & set(standings(report))
    assert {entry.status for entry in report.entries()} == {"kept"}


def test_with_one_layer_or_few_peers_everyone_is_undecided_and_a_note_says_why():
    def softmax(model, site, round):
        return Softmax().fit(model, site, np.random.default_rng(round))[0]

    for report, why in [
        (play(softmax, 8, initial=Softmax().initial()), "two layers"),
        (play(rounds=8, sites=3), "4 clients"),
    ]:
        assert set(standings(report)) == {"undecided"} and not report.work
        assert any(why in note for note in report.notes)


@pytest.mark.parametrize("attack", ["made-up", "lazy"])
def test_riders_with_other_data_train_and_are_not_accused(attack):
    honest, ridden = (federate(attack=attack, free_riders=n, rounds=2) for n in (0, 4))
    assert not ridden.guard.report.free_riders
    assert not np.allclose(honest.weights["1.weight"], ridden.weights["1.weight"], atol=1e-4)


def only_the_head(model, trained, rng):
    return model | {"head": trained["head"]}


def a_few_weights(model, trained, rng):
    return {k: np.where(rng.random(v.shape) < 0.05, trained[k], v) for k, v in model.items()}


@pytest.mark.parametrize("sends", [only_the_head, a_few_weights])
@pytest.mark.parametrize("trains", [True, False])
def test_a_part_of_the_model_is_unproven_only_if_it_holds_no_training(sends, trains):
    def client(model, site, round):
        rng, trained = np.random.default_rng([site, round]), train(model, site, round)
        if site == 0 and not trains:
            signs = {key: rng.choice(np.float32([-1, 1]), model[key].shape) for key in model}
            trained = {key: v + signs[key] * (trained[key] - v) for key, v in model.items()}
        return trained if site else sends(model, trained, rng)

    report = play(client)
    assert (standings(report)[0] in ("unproven", "convicted")) != trains
    assert not (trains and any(entry.flagged for entry in report.entries()))


def test_a_part_of_the_global_step_is_no_training():
    last = {}

    def client(model, site, round):
        before, last[site] = last.get(site, model), model
        if site:
            return train(model, site, round)
        ahead = {key: 2 * value - before[key] for key, value in model.items()}
        return a_few_weights(model, ahead, np.random.default_rng(round))

    assert standings(play(client))[0] in ("unproven", "convicted")


@pytest.mark.parametrize("pace", [0.03, 0.1, 0.3, 1])
def test_a_late_joiner_is_not_unproven_for_being_new(pace):
    """All take the same batches in every round, so the steps soon hold the newcomer's update."""

    def client(model, site, round):
        if site == 0 and round < 6:
            return model
        return {k: model[k] + pace * (v - model[k]) for k, v in train(model, site, 0).items()}

    assert "unproven" not in {entry.standing for entry in entries(play(client, 20), 0)}
