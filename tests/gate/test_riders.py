"""What riders walk away with."""

import numpy as np
import pytest

from flwr_freerider import Rider, free_rider_mod
from flwr_freerider.attacks import FORGERIES
from tests.federations import federate
from tests.gate.scenes import NETWORK, Scene
from tests.strategies.federation import MESSAGE, node, same


def riding(attack):
    return free_rider_mod(attack, partitions=[0])


@pytest.mark.parametrize("attack", ["echo", "linear", "pruned", "failing"])
def test_a_rider_is_only_ever_sent_the_first_model(api, attack):
    scene = Scene(api, lambda round: riding(attack)).run(6)
    assert set(scene.models().values()) == set(scene.models("evaluate").values()) == {0}
    assert same(scene.earned(node(0)), NETWORK.initial().values())
    assert same(scene.earned(node(1)), scene.outcome.arrays)
    assert list(scene.guard.report.held) == [node(0)]
    assert scene.guard.report.free_riders == ({node(0)} if attack in ("echo", "linear") else set())


@pytest.mark.parametrize("model", ["linear", "mlp", "cnn"])
def test_no_forgery_earns_a_model_and_no_honest_client_is_held(model):
    attacks = [*FORGERIES, "ring", "ring", "failing", "latecomer"]
    riders = {"attack": ",".join(attacks), "free_riders": len(attacks), "clients": 40}
    federation = federate(model=model, action="withhold", rounds=4, samples_per_client=30, **riders)
    held = federation.guard.report.held
    assert held.keys() == federation.true_riders.keys()
    assert {hold.newest_model for hold in held.values()} == {0}


class FromTheSource(Rider):
    """It knows what the gate looks for, and has only the model to make that from."""

    def __init__(self, forge_matrix):
        self.forge_matrix = forge_matrix

    def forge(self, view):
        def forged(weights):
            return self.forge_matrix(weights, lambda *shape: view.rng.normal(size=shape))

        return view.plus({k: 0.01 * forged(w) if w.ndim == 2 else 0 for k, w in view.sent.items()})


@pytest.mark.parametrize(
    "forge_matrix",
    [
        lambda w, noise: noise(len(w), len(w)) @ w,
        lambda w, noise: w @ noise(w.shape[1], 3) @ noise(3, w.shape[1]),
        lambda w, noise: noise(len(w), 1) * np.ones_like(w),
        lambda w, noise: w @ w.T @ w,
        lambda w, noise: -np.sign(w),
    ],
)
def test_nor_does_a_function_of_the_model(forge_matrix):
    scene = Scene(MESSAGE, lambda round: riding(FromTheSource(forge_matrix))).run(10)
    assert set(scene.models("evaluate").values()) == {0}


def test_one_turn_of_work_buys_one_model(api):
    scene = Scene(api, lambda round: riding("failing") if round > 1 else None).run(6)
    assert max(scene.models("evaluate").values()) == 1


def test_it_cannot_train_once_and_stay_offline_until_the_end():
    scene = Scene(MESSAGE, online=lambda round: round in (1, 8)).run(8)
    assert scene.models() == {1: 0, 8: 1}


def test_a_client_that_turns_to_careful_forgeries_is_held_once_it_is_unproven():
    scene = Scene(MESSAGE, lambda round: riding("mimic") if round > 1 else None, nodes=8).run(14)
    entries = [entry for entry in scene.guard.report.entries() if entry.node_id == node(0)]
    first = next(entry.round for entry in entries if entry.standing == "unproven")
    later = [entry for entry in entries if entry.round > first]
    assert sum(entry.status == "held" for entry in later) >= 3


def test_a_fitful_rider_trains_in_one_turn_of_five():
    federation = federate(attack="fitful", action="withhold", rounds=7)
    (rider,) = federation.true_riders
    statuses = [e.status for e in federation.guard.report.entries() if e.node_id == rider]
    assert statuses == ["kept", *["missing"] * 4, "held", "missing"]
