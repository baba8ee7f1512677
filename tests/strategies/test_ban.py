"""Bans, pardons and trusted nodes."""

from collections import Counter

import pytest
from flwr.server import SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import sample_nodes

from flwr_freerider import Detector, Finding, FreeRiderGuard, SimulationGrid, free_rider_mod
from flwr_freerider.strategies.visibility import ManagerWithout
from tests.strategies.federation import LEGACY, MESSAGE, convict, node, only, same
from tests.strategies.models import MODELS

RIDER = free_rider_mod("constant", partitions=[0])
FEW_WEIGHTS = MODELS["few-dozen"]  # Bulyan loops over each


class Post:
    """A mod that lists the kinds of message that reach each partition, in order."""

    def __init__(self):
        self.seen = {}

    def __call__(self, message, context, call_next):
        kinds = self.seen.setdefault(context.node_config["partition-id"], [])
        kinds.append(message.metadata.message_type)
        return call_next(message, context)


def needing(api, count):
    names = {
        MESSAGE: ("min_available_nodes", "min_train_nodes", "min_evaluate_nodes"),
        LEGACY: ("min_available_clients", "min_fit_clients", "min_evaluate_clients"),
    }
    return api.strategy(**dict.fromkeys(names[api], count))


def convicted_in(guard):
    return min(entry.round for entry in guard.report.entries() if entry.convicted)


@pytest.mark.parametrize(("action", "messages"), [("ban", 5), ("exclude", 12)])
def test_a_ban_stops_every_message_from_the_conviction_on_and_nobody_waits(api, action, messages):
    guard, post = api.guard(needing(api, 5), action=action, seed=0), Post()
    api.run(guard, mods=[post, RIDER], rounds=6)
    assert guard.report.free_riders == {node(0)}
    assert convicted_in(guard) == 3
    every = ["train", "evaluate"] * 6
    assert post.seen == {0: every[:messages], 1: every, 2: every, 3: every, 4: every}


def test_nobody_waits_for_a_banned_node_that_has_left(api):
    guard = api.guard(needing(api, 5), action="ban")
    grid = SimulationGrid(api.app(mods=[RIDER]), 5, workers=0)
    grid.get_node_ids = lambda: [n for n in grid.partitions if n not in guard.report.free_riders]
    api.run(guard, grid=grid, rounds=6)
    assert [entry.status for entry in guard.report.entries(6)] == ["kept"] * 4


def test_nobody_waits_for_a_minimum_that_the_guard_does_not_know():
    class Demanding(FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            sample_nodes(grid, min_available_nodes=5, sample_size=1)
            return super().configure_train(server_round, arrays, config, grid)

    guard = FreeRiderGuard(Demanding(), action="ban")
    convict(guard, node(0))
    MESSAGE.run(guard, rounds=1)
    assert node(0) not in {entry.node_id for entry in guard.report.entries()}


def test_the_run_ends_even_if_everyone_is_banned(api):
    class Harsh(Detector):
        def inspect(self, updates):
            return [Finding(True, "it replied") for _ in updates]

    guard = api.guard(needing(api, 3), detector=Harsh(), action="ban")
    api.run(guard, nodes=3, rounds=5)
    assert len(guard.report.free_riders) == 3
    assert guard.report.rounds == [1, 2, 3]


def test_a_banned_node_takes_no_place_in_the_sample(api):
    fraction = {"fraction_train" if api is MESSAGE else "fraction_fit": 0.5}
    guard = api.guard(api.strategy(**fraction), action="ban")
    convict(guard, node(0), node(1))
    api.run(guard, nodes=8, rounds=5)
    assert set(Counter(entry.round for entry in guard.report.entries()).values()) == {3}


def test_a_custom_client_manager_still_chooses():
    class Highest(SimpleClientManager):
        def sample(self, num_clients, min_num_clients=None, criterion=None):
            return list(filter(criterion.select, self.clients.values()))[-num_clients:]

    manager = Highest()
    for node_id in range(5):
        manager.register(GridClientProxy(node_id, grid=None, run_id=1))
    visible = ManagerWithout(manager, {4}, lambda proxy: proxy.node_id, hide=True)
    assert [proxy.node_id for proxy in visible.sample(2)] == [2, 3]


def test_bulyan_with_too_few_nodes_left_keeps_the_model():
    models = []

    def look(message, context, call_next):
        models.append(message.content["arrays"].to_numpy_ndarrays())
        return call_next(message, context)

    # It needs all seven, and gets them until the rider starts in round 2.
    bulyan = MESSAGE.strategy("Bulyan", num_malicious_nodes=1, fraction_evaluate=0)
    guard = FreeRiderGuard(bulyan, action="ban")
    mods = [only([1], look), free_rider_mod("constant", partitions=[0], start=2)]
    outcome = MESSAGE.run(guard, FEW_WEIGHTS, mods=mods, nodes=7, rounds=6)
    assert (guard.report.free_riders, convicted_in(guard)) == ({node(0)}, 4)
    assert len(models) == 6 and not same(models[0], models[1])
    assert all(same(models[1], later) for later in [*models[2:], outcome.arrays])


@pytest.mark.parametrize("rides_again", [False, True])
def test_a_pardoned_node_starts_afresh(api, rides_again):
    guard = api.guard(api.strategy(), action="ban")
    api.run(guard, mods=[RIDER], rounds=4)
    assert guard.report.free_riders == {node(0)}

    guard.pardon(str(node(0)))
    guard.strategy = api.strategy()
    api.run(guard, mods=[RIDER] * rides_again, rounds=4)
    back = next(entry for entry in guard.report.entries(5) if entry.node_id == node(0))
    assert (back.flagged, back.convicted) == (rides_again, False)
    assert guard.report.free_riders == ({node(0)} if rides_again else set())


def test_a_trusted_node_is_never_flagged(api):
    guard = api.guard(api.strategy(), action="ban", trusted=[node(0)])
    api.run(guard, mods=[free_rider_mod("constant", partitions=[0, 1])], rounds=5)
    assert guard.report.free_riders == {node(1)}
    assert [e.status for e in guard.report.entries() if e.node_id == node(0)] == ["kept"] * 5
