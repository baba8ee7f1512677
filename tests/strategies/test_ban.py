"""Bans, pardons and trusted nodes."""

from collections import Counter

import pytest
from flwr.server import SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import sample_nodes

from flwr_freerider import Detector, Finding, FreeRiderGuard, SimulationGrid, free_rider_mod
from flwr_freerider.strategies.visibility import ManagerWithout
from tests.strategies.federation import LEGACY, MESSAGE, node

ECHO = free_rider_mod("echo", partitions=[0])


class Tally:
    """A mod that counts the messages that reach each partition."""

    def __init__(self):
        self.seen = Counter()

    def __call__(self, message, context, call_next):
        self.seen[context.node_config["partition-id"], message.metadata.message_type] += 1
        return call_next(message, context)


def needing(api, count):
    names = {
        MESSAGE: ("min_available_nodes", "min_train_nodes", "min_evaluate_nodes"),
        LEGACY: ("min_available_clients", "min_fit_clients", "min_evaluate_clients"),
    }
    return api.strategy(**dict.fromkeys(names[api], count))


def convicted_in(guard):
    return min(entry.round for entry in guard.report.entries() if entry.convicted)


def test_a_convicted_node_gets_no_further_model_and_nobody_waits_for_it(api):
    guard, tally = api.guard(needing(api, 5), action="ban"), Tally()
    api.run(guard, mods=[tally, ECHO], rounds=6)
    last = convicted_in(guard)
    assert last < 6
    assert (tally.seen[0, "train"], tally.seen[0, "evaluate"]) == (last, last - 1)
    assert tally.seen[1, "train"] == tally.seen[1, "evaluate"] == 6


def test_nobody_waits_for_a_banned_node_that_has_left(api):
    guard = api.guard(needing(api, 5), action="ban")
    grid = SimulationGrid(api.app(mods=[ECHO]), 5, workers=0)
    grid.get_node_ids = lambda: [n for n in grid.partitions if n not in guard.report.free_riders]
    api.run(guard, grid=grid, rounds=6)
    assert [entry.status for entry in guard.report.entries(6)] == ["kept"] * 4


def test_nobody_waits_for_a_minimum_that_the_guard_does_not_know():
    class Demanding(FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            sample_nodes(grid, min_available_nodes=5, sample_size=1)
            return super().configure_train(server_round, arrays, config, grid)

    guard = FreeRiderGuard(Demanding(), action="ban")
    guard.report.verdicts[node(0)] = "Convicted before."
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
    guard.report.verdicts |= {node(0): "Convicted before.", node(1): "Convicted before."}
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


def test_bulyan_with_too_few_nodes_left_keeps_the_model(api):
    options = {
        MESSAGE: {"num_malicious_nodes": 1},
        LEGACY: {"num_malicious_clients": 1, "to_keep": 0},
    }
    guard = api.guard(api.strategy("Bulyan", **options[api]), action="ban")
    api.run(guard, mods=[ECHO], nodes=7, rounds=5)
    assert guard.report.rounds == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("rides_again", [False, True])
def test_a_pardoned_node_starts_afresh(api, rides_again):
    guard = api.guard(api.strategy(), action="ban")
    api.run(guard, mods=[ECHO], rounds=4)
    assert guard.report.free_riders == {node(0)}

    guard.pardon(str(node(0)))
    guard.strategy = api.strategy()
    api.run(guard, mods=[ECHO] * rides_again, rounds=4)
    back = next(entry for entry in guard.report.entries(5) if entry.node_id == node(0))
    assert (back.flagged, back.convicted) == (rides_again, False)
    assert guard.report.free_riders == ({node(0)} if rides_again else set())


def test_a_trusted_node_is_never_flagged(api):
    guard = api.guard(api.strategy(), action="ban", trusted=[node(0)])
    api.run(guard, mods=[free_rider_mod("echo", partitions=[0, 1])], rounds=5)
    assert guard.report.free_riders == {node(1)}
    assert [e.status for e in guard.report.entries() if e.node_id == node(0)] == ["kept"] * 5
