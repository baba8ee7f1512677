import threading

import numpy as np
import pytest
from flwr.app import ConfigRecord

from flwr_freerider import (
    Detector,
    Finding,
    FreeRiderError,
    FreeRiderGuard,
    SimulationGrid,
    Standing,
    free_rider_mod,
)
from flwr_freerider.attacks import ATTACKS, FORGERIES
from flwr_freerider.detection.history import History
from flwr_freerider.drill import play
from flwr_freerider.drill.miniature import WIDER, Miniature
from tests.strategies.federation import LEGACY, MESSAGE, node, record
from tests.strategies.models import Torch, mlp

MLP, ROUNDS = Torch(mlp(64, 16, 10)), 10


def run(*, drill, attack="linear", restarts=(), path=None):
    """The final model, and the guard."""
    guard, model = FreeRiderGuard(seed=0, drill=drill), record(MLP.initial())
    grid = SimulationGrid(MESSAGE.app(MLP, [free_rider_mod(attack, partitions=[0])]), 8, workers=0)
    for number in range(1, ROUNDS + 1):
        messages = guard.configure_train(number, model, ConfigRecord(), grid)
        messages.sort(key=lambda message: message.metadata.dst_node_id)
        model, _ = guard.aggregate_train(number, grid.send_and_receive(messages))
        if number in restarts:
            guard.save(path)
            guard = FreeRiderGuard(seed=0, drill=drill)
            guard.restore(path)
    return model, guard


@pytest.fixture(scope="module")
def drilled():
    return run(drill=True)


def saved_without_the_drill(guard, path):
    state = guard.screen.state() | {"observer": None}
    state["recorder"]["drill"] = {}
    guard.screen.state = lambda: state
    guard.save(path)
    with np.load(path) as file:
        return {name: file[name].tobytes() for name in file}


def test_decoys_change_neither_the_model_nor_any_evidence_by_a_bit(drilled, tmp_path):
    (model, guard), (plain_model, plain) = drilled, run(drill=False)
    assert model == plain_model
    assert guard.report.free_riders == {node(0)} and not plain.report.drill
    states = [saved_without_the_drill(one, tmp_path / "guard.npz") for one in (guard, plain)]
    assert states[0] == states[1]


def test_it_says_how_each_attack_fared(drilled):
    results = drilled[1].report.drill
    assert set(results) == set(ATTACKS) - {"failing", "fitful", "latecomer"}
    missed = {name for name in [*FORGERIES, "repeat", "twin"] if not results[name].caught}
    assert missed <= {"ring"}  # which can get through: see the threat model
    assert str(results["echo"]).startswith("caught in round 5 (idle). In 5 of its rounds")
    assert results["echo"].rounds == 5
    assert results["twin"].standing == Standing.UNPROVEN
    for name in ("made-up", "lazy"):
        assert str(results[name]).startswith("not played. It trains on data")


@pytest.mark.parametrize("attack", ["delta", "mimic"])
def test_a_decoy_fares_as_a_real_rider_does(drilled, attack):
    decoy = drilled[1].report.drill[attack]
    entries = run(drill=False, attack=attack)[1].report.entries()
    free = [e.round for e in entries if e.node_id == node(0) and e.standing != decoy.standing]
    assert abs(max(free) + 1 - decoy.caught_in) <= 2


def test_it_survives_restarts(drilled, tmp_path):
    _, guard = run(drill=True, restarts=(2, 5, ROUNDS), path=tmp_path / "guard.npz")
    assert guard.report.drill == drilled[1].report.drill


def test_it_can_start_from_a_state_that_was_saved_without_it(tmp_path):
    LEGACY.run(guard := LEGACY.guard(LEGACY.strategy()), rounds=1)
    guard.save(tmp_path / "guard.npz")
    guard = LEGACY.guard(LEGACY.strategy(), drill=True)
    guard.restore(tmp_path / "guard.npz")
    LEGACY.run(guard, rounds=3)
    assert guard.report.drill["constant"].caught_in == 4
    mimic = guard.report.drill["mimic"]
    assert mimic.outcome == "not caught here" and "work (evidence of work needs" in mimic.reason


def test_its_cost_is_bounded_in_clients_and_rounds(monkeypatch):
    sizes = []

    class Blind(Detector):
        def inspect(self, updates):
            sizes.append(len(updates))
            return [Finding() for _ in updates]

    monkeypatch.setattr(play, "MOST_ROUNDS", 2)
    guard = FreeRiderGuard(MESSAGE.strategy(fraction_evaluate=0), detector=Blind(), drill=True)
    MESSAGE.run(guard, nodes=30, rounds=3)
    decoys = [size for size in sizes if size != 30]
    assert len(decoys) == 2 * len(play.PLAYABLE) and max(decoys) == play.MOST_PEERS + 3
    assert (
        str(guard.report.drill["echo"]) == "not caught here. No check flagged it in its 2 rounds."
    )


def test_a_decoy_that_fails_costs_only_its_own_result(monkeypatch):
    monkeypatch.setattr(ATTACKS["echo"], "forge", lambda view: 1 / 0)
    MESSAGE.run(guard := FreeRiderGuard(drill=True, detector="none"), rounds=1)
    assert str(guard.report.drill["echo"]).startswith(
        "not played. It failed here with ZeroDivision"
    )
    assert guard.report.drill["delta"].rounds == 1


def test_a_detector_that_cannot_be_copied_is_refused():
    class Locked(Detector):
        inspect = None

    (detector := Locked()).lock = threading.Lock()
    with pytest.raises(FreeRiderError, match="deepcopy"):
        FreeRiderGuard(detector=detector, drill=True)


@pytest.mark.parametrize("shape", [(700, 1500), (600, 200, 3, 3), (3, 3, 200, 600), (10**6,)])
def test_a_miniature_is_bounded_and_holds_the_probed_weights(shape):
    model, history = {"w": np.random.default_rng(0).random(shape, np.float32)}, History(b"secret")
    probe = history.probe(model)["w"]
    small = Miniature(history, model)
    cut = small.cut(model)
    assert cut["w"].size <= WIDER**2 * probe.size
    np.testing.assert_array_equal(cut["w"].take(small.probe(cut)["w"]), model["w"].take(probe))
