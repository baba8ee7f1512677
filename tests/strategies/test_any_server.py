"""Servers that do more than send one model and wait for every reply."""

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common import (
    Code,
    FitRes,
    GetParametersRes,
    Parameters,
    Status,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import SimpleClientManager
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import FreeRiderGuard, LegacyFreeRiderGuard, SimulationGrid, free_rider_mod
from flwr_freerider.screening.reasons import Note
from tests.screening import faults
from tests.strategies.federation import MESSAGE, SOFTMAX, node, only, record, same, weights_of
from tests.strategies.projects import Proxy, add_noise, descend, network

ECHO = free_rider_mod("echo", partitions=[0])
OK = Status(Code.OK, "")


def play_with_stragglers(strategy, model, mods=()):
    """Partitions 0 and 1 always answer two rounds late."""
    grid = SimulationGrid(MESSAGE.app(model, mods), 6, workers=0)
    arrays, due = record(model.initial()), {}
    for number in range(1, 11):
        messages = list(strategy.configure_train(number, arrays, ConfigRecord(), grid))
        messages.sort(key=lambda message: message.metadata.dst_node_id)
        replies = grid.send_and_receive(messages)
        due[number + 2] = replies[:2]
        arrays, _ = strategy.aggregate_train(number, due.get(number, []) + replies[2:])
    return arrays.to_numpy_ndarrays()


def test_a_late_rider_is_named_and_a_late_honest_client_is_kept():
    play_with_stragglers(guard := FreeRiderGuard(seed=0), SOFTMAX, [ECHO])
    assert guard.report.free_riders == {node(0)}
    assert {e.status for e in guard.report.entries(10) if e.node_id != node(0)} == {"kept"}


def test_sub_models_of_different_widths_are_judged_on_what_they_share():
    class Nested(FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            self.model = weights_of(arrays)
            return [Message(self.part(n), n, "train") for n in grid.get_node_ids()]

        def part(self, node_id):
            hidden, head, width = *self.model.values(), 32 - 8 * (node_id % 3)
            return RecordDict(
                {"arrays": record({"hidden": hidden[:, :width], "head": head[:width]})}
            )

        def aggregate_train(self, server_round, replies):
            model = {key: array.copy() for key, array in self.model.items()}
            for reply in replies:
                for key, array in weights_of(reply.content["arrays"]).items():
                    corner = tuple(map(slice, array.shape))
                    model[key][corner] += (array - self.model[key][corner]) / 6
            return record(model), None

    class Network:
        initial = staticmethod(network)

        def fit(self, weights, partition, rng):
            return (descend if partition else add_noise)(weights, partition, rng.integers(99)), 48

    MESSAGE.run(guard := FreeRiderGuard(Nested(fraction_evaluate=0)), Network(), nodes=6, rounds=5)
    assert guard.report.free_riders == {node(0)}
    assert {e.status for e in guard.report.entries() if e.node_id != node(0)} == {"kept"}


def test_a_run_that_only_evaluates_gets_no_note():
    guard = FreeRiderGuard(FedAvg(fraction_train=0))
    assert MESSAGE.run(guard).losses == MESSAGE.run(FedAvg(fraction_train=0)).losses != {}
    assert not guard.report.notes


def run_legacy(strategy, parameters, upload):
    manager = SimpleClientManager()
    for partition in range(5):
        manager.register(Proxy(str(partition)))
    for number in range(1, 6):
        calls = strategy.configure_fit(number, parameters, manager)
        results = [
            (proxy, FitRes(OK, upload(call.parameters, int(proxy.cid), number), 48, {}))
            for proxy, call in sorted(calls, key=lambda call: call[0].cid)
        ]
        parameters, _ = strategy.aggregate_fit(number, results, [])
    return parameters


def test_a_pair_of_a_network_and_trees():
    def upload(pair, partition, number):
        sent = dict(enumerate(parameters_to_ndarrays(pair[0])))
        model = (descend if partition else add_noise)(sent, partition, number)
        return [GetParametersRes(OK, ndarrays_to_parameters(list(model.values()))), ("tree", 1)]

    pair = [ndarrays_to_parameters(list(network().values())), []]
    guard = LegacyFreeRiderGuard(legacy.FedXgbNnAvg(), action="monitor")
    assert run_legacy(guard, pair, upload) == run_legacy(legacy.FedXgbNnAvg(), pair, upload)
    assert guard.report.free_riders == {0}


def test_tensors_of_a_type_of_their_own():
    class Joining(legacy.FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            return Parameters([result.parameters.tensors[0] for _, result in results], "text"), {}

    def upload(_parameters, partition, _number):
        return Parameters([b"x" * partition], "text")

    guard, start = LegacyFreeRiderGuard(Joining()), Parameters([b"seed"], "text")
    assert run_legacy(guard, start, upload) == run_legacy(Joining(), start, upload)
    assert Note.NO_WEIGHTS in guard.report.notes


@pytest.mark.parametrize("action", ["monitor", "exclude", "ban"])
def test_a_strategys_passing_error_reaches_the_user_with_a_note_on_what_was_withheld(api, action):
    strategy, hook = api.strategy(), "aggregate_train" if api is MESSAGE else "aggregate_fit"
    aggregate, calls = getattr(strategy, hook), []

    def failing_once(server_round, *replies):
        calls.append(server_round)
        if calls.count(5) == 1:
            raise TimeoutError("the upload timed out")
        return aggregate(server_round, *replies)

    setattr(strategy, hook, failing_once)
    guard = api.guard(strategy, action=action)
    with pytest.raises(TimeoutError, match="timed out") as raised:
        api.run(guard, mods=[free_rider_mod("constant", partitions=[0])], rounds=6)
    assert calls == guard.report.rounds == [1, 2, 3, 4, 5]
    notes = "".join(getattr(raised.value, "__notes__", []))
    assert ("left out 1 of" in notes, "banned 1 client" in notes) == (
        action == "exclude",
        action == "ban",
    )


def test_a_subclass_that_leaves_aggregation_to_flower_is_spared_broken_replies():
    class Chatty(FedAvg):
        def summary(self):
            print("hello")

    mods = [only([0, 1], faults.spoiling(faults.IN_ARRAYS["wrong-shape"][0]))]
    assert (
        MESSAGE.run(FreeRiderGuard(Chatty()), mods=mods).train_metrics[3]["rejected-replies"] == 2
    )


@pytest.mark.parametrize("count", [0, 10**12])
def test_monitoring_leaves_counts_as_they_are(api, count):
    mods = [only([0], faults.spoiling(faults.count(count)))]
    guard = api.guard(api.strategy(), action="monitor")
    assert same(api.run(guard, mods=mods).arrays, api.run(api.strategy(), mods=mods).arrays)


def test_a_metric_that_most_agree_on_does_not_get_the_rest_rejected():
    spare = faults.spoiling(faults.HARMLESS["extra-metric"][0])
    outcome = MESSAGE.run(FreeRiderGuard(), mods=[only(range(5), spare)], nodes=8)
    assert same(outcome.arrays, MESSAGE.run(FedAvg(), nodes=8).arrays)


def test_a_project_may_send_its_own_messages_and_use_the_guard_to_aggregate():
    guard, grid = FreeRiderGuard(), SimulationGrid(MESSAGE.app(), 5, workers=0)
    model = record(SOFTMAX.initial())
    replies = grid.send_and_receive(FedAvg().configure_train(1, model, ConfigRecord(), grid))
    assert guard.aggregate_train(1, replies)[0] == FedAvg().aggregate_train(1, replies)[0]
    assert Note.UNMATCHED in guard.report.notes


def test_a_built_in_detectors_failure_costs_the_judging_and_not_the_run(monkeypatch):
    guard = FreeRiderGuard()
    monkeypatch.setattr(guard.screen.tracked.detector, "inspect", lambda *_: 1 / 0)
    assert same(MESSAGE.run(guard).arrays, MESSAGE.run(FedAvg()).arrays)
    assert any("ZeroDivisionError" in note for note in guard.report.notes)
