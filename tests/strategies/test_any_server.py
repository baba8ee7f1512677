"""Servers that do more than send one model and wait for every reply."""

import numpy as np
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
from tests.strategies import faults
from tests.strategies.federation import MESSAGE, SOFTMAX, node, only, record, same, weights_of
from tests.strategies.projects import Proxy, add_noise, descend, network
from tests.strategies.test_any_strategy import Shifting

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


def test_a_late_reply_loses_the_marks_of_its_own_round():
    guard = FreeRiderGuard(action="monitor", seed=0)
    bare, guarded = (play_with_stragglers(strategy, Shifting()) for strategy in (FedAvg(), guard))
    assert guard.screen.history.versions[-1].marks
    np.testing.assert_allclose(guarded[0], bare[0], atol=1e-6)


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


def test_a_model_that_is_sent_in_two_records_stays_equal():
    class Anchored(FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            messages = super().configure_train(server_round, arrays, config, grid)
            messages[0].content["anchor"] = arrays.copy()
            return messages

    equal = []

    def compare(message, context, call_next):
        equal.append(message.content["arrays"] == message.content["anchor"])
        return call_next(message, context)

    guard = FreeRiderGuard(Anchored(fraction_evaluate=0))
    MESSAGE.run(guard, mods=[compare, ECHO], rounds=6)
    assert equal == [True] * 30
    assert guard.report.free_riders == {node(0)}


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


@pytest.mark.parametrize("error", [KeyError, TypeError])
@pytest.mark.parametrize("action", ["monitor", "exclude", "ban"])
def test_a_strategys_error_reaches_the_user_after_good_rounds_and_beside_a_rider(error, action):
    class Failing(FedAvg):
        def aggregate_train(self, server_round, replies):
            if server_round == 5:
                raise error("typo")
            return super().aggregate_train(server_round, replies)

    with pytest.raises(error, match="typo"):
        MESSAGE.run(FreeRiderGuard(Failing(), action=action), mods=[ECHO], rounds=5)


def test_a_strategy_that_needs_every_reply_gets_them_and_the_report_says_so():
    class Indexing(FedAvg):
        def aggregate_train(self, server_round, replies):
            return super().aggregate_train(server_round, [replies[n] for n in range(5)])

    guard = FreeRiderGuard(Indexing(), watermark=False)
    rider = free_rider_mod("constant", partitions=[0])
    bare, guarded = (MESSAGE.run(s, mods=[rider], rounds=4) for s in (Indexing(), guard))
    assert same(guarded.arrays, bare.arrays)
    assert guard.report.free_riders == {node(0)}
    assert Note.NEEDS_ALL in guard.report.notes


@pytest.mark.parametrize("count", [0, 10**12])
def test_monitoring_leaves_counts_as_they_are(api, count):
    mods = [only([0], faults.spoiling(faults.count(count)))]
    guard = api.guard(api.strategy(), action="monitor", watermark=False)
    assert same(api.run(guard, mods=mods).arrays, api.run(api.strategy(), mods=mods).arrays)


def test_a_metric_that_most_agree_on_does_not_get_the_rest_rejected():
    spare = faults.spoiling(faults.HARMLESS["extra-metric"][0])
    outcome = MESSAGE.run(FreeRiderGuard(watermark=False), mods=[only(range(5), spare)], nodes=8)
    assert same(outcome.arrays, MESSAGE.run(FedAvg(), nodes=8).arrays)


def test_a_project_may_send_its_own_messages_and_use_the_guard_to_aggregate():
    guard, grid = FreeRiderGuard(), SimulationGrid(MESSAGE.app(), 5, workers=0)
    model = record(SOFTMAX.initial())
    replies = grid.send_and_receive(FedAvg().configure_train(1, model, ConfigRecord(), grid))
    assert guard.aggregate_train(1, replies)[0] == FedAvg().aggregate_train(1, replies)[0]
    assert Note.UNMATCHED in guard.report.notes


def test_a_built_in_detectors_failure_costs_the_judging_and_not_the_run(monkeypatch):
    guard = FreeRiderGuard(watermark=False)
    monkeypatch.setattr(guard.screen.tracked.detector, "inspect", lambda *_: 1 / 0)
    assert same(MESSAGE.run(guard).arrays, MESSAGE.run(FedAvg()).arrays)
    assert any("ZeroDivisionError" in note for note in guard.report.notes)
