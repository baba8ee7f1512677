"""Honest clients lose nothing, or work their way back."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import Detector, Finding, FreeRiderGuard, SimulationGrid, free_rider_mod
from flwr_freerider.screening.reasons import Note
from tests.gate.scenes import NETWORK, Scene, arrays_in
from tests.strategies.federation import MESSAGE, node, record, same
from tests.strategies.models import MODELS

ECHO, FAIL = (free_rider_mod(attack, partitions=[0]) for attack in ("echo", "failing"))


@pytest.mark.parametrize("name", MODELS)
def test_with_nobody_held_the_run_is_the_unguarded_one(api, name):
    def run(wrap):
        sampling = {"fraction_train" if api is MESSAGE else "fraction_fit": 0.6}
        strategy = wrap(api.strategy(model=MODELS[name], **sampling))
        return api.run(strategy, MODELS[name], nodes=7, rounds=5).arrays

    assert same(
        run(lambda bare: bare), run(lambda bare: api.guard(bare, action="withhold", seed=0))
    )


def test_a_late_joiner_climbs_the_ladder():
    scene = Scene(MESSAGE, online=lambda round: round > 9).run(15)
    assert scene.models() == {10: 0, 11: 1, 12: 3, 13: 7, 14: 13, 15: 14}
    assert not scene.guard.report.held
    assert not any(entry.flagged for entry in scene.guard.report.entries())


@pytest.mark.parametrize("habit", [ECHO, FAIL, free_rider_mod("mimic", partitions=[0])])
@pytest.mark.parametrize("lapse", [range(1, 5), range(4, 8)])
def test_a_hold_heals_by_itself(api, habit, lapse):
    scene = Scene(api, lambda round: habit if round in lapse else None).run(13)
    assert same(scene.earned(node(0)), scene.outcome.arrays)
    assert not scene.guard.report.free_riders


def test_sites_with_the_same_data_are_not_struck_for_repeating_a_step():
    """A reply to model 1 is exactly the step to model 2."""

    def same_data(message, context, call_next):
        reply = call_next(message, context)
        if "arrays" in reply.content:
            weights, _ = NETWORK.fit(
                dict(enumerate(arrays_in(message))), 0, np.random.default_rng(0)
            )
            reply.content["arrays"] = record(weights)
        return reply

    scene = Scene(MESSAGE, online=lambda round: round > 9).run(14, [same_data])
    assert not any(entry.flagged for entry in scene.guard.report.entries())
    assert not scene.guard.report.held


def test_an_unproven_client_that_keeps_training_comes_back():
    scene = Scene(
        MESSAGE, lambda r: free_rider_mod("mimic", partitions=[0]) if 1 < r < 13 else None, nodes=8
    )
    entries = [e for e in scene.run(24).guard.report.entries() if e.node_id == node(0)]
    assert "unproven" in {entry.standing for entry in entries}
    assert entries[-1].status == "kept" and not scene.guard.report.held


def test_replies_to_earlier_models_reach_neither_the_model_nor_the_metrics():
    def marked(message, context, call_next):
        reply = call_next(message, context)
        name = "train_loss" if "arrays" in reply.content else "loss"
        reply.content["metrics"][name] = float(context.node_config["partition-id"] == 0)
        return reply

    scene = Scene(MESSAGE, online=lambda round: round > 4).run(6, [marked])
    assert [scene.outcome.train_metrics[round]["train_loss"] for round in (5, 6)] == [0, 0]
    assert [scene.outcome.losses[round] for round in (4, 5, 6)] == [0, 0, 0]
    assert scene.guard.report.participation[node(0)].weight == 0


def test_a_trusted_client_is_never_held(api):
    scene = Scene(api, lambda round: FAIL, trusted=[node(0)]).run(4)
    assert scene.models() == {1: 0, 2: 1, 3: 2, 4: 3} and not scene.guard.report.held


def test_a_round_in_which_nobody_trains_holds_nobody_back():
    def outage(message, context, call_next):
        if message.content["config"]["server-round"] == 3:
            raise OSError("the network is down")
        return call_next(message, context)

    report = Scene(MESSAGE).run(5, [outage]).guard.report
    assert {entry.earlier_model for entry in report.entries()} == {None}


def test_another_detector_judges_replies_to_earlier_models():
    class Suspicious(Detector):
        def inspect(self, updates):
            return [Finding(u.node_id == node(0), "it is the first") for u in updates]

    scene = Scene(MESSAGE, detector=Suspicious()).run(4)
    assert set(scene.models().values()) == {0} and scene.guard.report.free_riders == {node(0)}


def test_where_all_clients_are_new_in_each_round_the_model_still_learns_and_the_log_says_so():
    guard = FreeRiderGuard(FedAvg(fraction_evaluate=0), action="withhold", seed=0)
    grid = SimulationGrid(MESSAGE.app(NETWORK), 24, workers=0)
    grid.get_node_ids = lambda: list(grid.partitions)[4 * len(guard.report.rounds) :][:4]
    MESSAGE.run(guard, NETWORK, grid=grid, rounds=6)
    assert [next(guard.report.entries(n)).status for n in range(2, 7)] == ["held", *["kept"] * 4]
    assert Note.CHURNING in guard.report.notes
