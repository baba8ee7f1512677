"""The guards around Flower's strategies and users' own."""

import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.server.strategy.aggregate import aggregate_krum
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.serverapp.strategy import FedAvg, Strategy

from flwr_freerider import (
    FreeRiderError,
    FreeRiderGuard,
    LegacyFreeRiderGuard,
    SimulationGrid,
    free_rider_mod,
)
from tests.strategies.federation import (
    LEGACY,
    MESSAGE,
    SOFTMAX,
    STRATEGIES,
    convict,
    node,
    record,
    same,
)

ECHO = free_rider_mod("echo", partitions=[0])
LEGACY_STRATEGIES = {
    "FedAvg": {},
    "FaultTolerantFedAvg": {},
    "FedAvgM": {"server_momentum": 0.7},
    "FedProx": {"proximal_mu": 0.1},
    "FedAdam": {"eta": 0.02},
    "FedYogi": {},
    "FedAdagrad": {"eta": 0.02},
    "FedMedian": {},
    "FedTrimmedAvg": {},
    "Krum": {"num_malicious_clients": 1},
    "Bulyan": {"first_aggregation_rule": aggregate_krum, "to_keep": 0},
    "QFedAvg": {"evaluate_fn": lambda *_: (1.0, {})},
}
SLOW = dict.fromkeys(["Bulyan", "QFedAvg"], pytest.mark.exhaustive)  # quick on the legacy API
EVERY_STRATEGY = [
    *(
        pytest.param(MESSAGE, make, id=name, marks=SLOW.get(name, ()))
        for name, make in STRATEGIES.items()
    ),
    *(
        pytest.param(LEGACY, lambda n=name, o=options: LEGACY.strategy(n, **o), id=f"legacy-{name}")
        for name, options in LEGACY_STRATEGIES.items()
    ),
]


@pytest.mark.parametrize(("api", "make"), EVERY_STRATEGY)
def test_the_aggregate_is_bit_for_bit_the_wrapped_strategys(api, make):
    stock, guarded = api.run(make()), api.run(api.guard(make()))
    assert same(stock.arrays, guarded.arrays)
    assert stock.losses == guarded.losses


@pytest.mark.parametrize(("api", "make"), EVERY_STRATEGY)
def test_every_strategy_names_its_riders_and_nobody_else(api, make):
    guard = api.guard(make(), seed=0)
    mods = [ECHO, free_rider_mod("constant", partitions=[1])]
    outcome = api.run(guard, mods=mods, nodes=7, rounds=6)
    assert guard.report.free_riders == {node(0), node(1)}
    assert {e.status for e in guard.report.entries() if e.node_id > node(1)} == {"kept"}
    counts = {"flagged-replies": 1, "rejected-replies": 0, "free-riders": 2}
    assert counts.items() <= outcome.train_metrics[6].items()


def test_monitoring_names_the_rider_and_keeps_its_update(api):
    guard = api.guard(api.strategy(), action="monitor")
    rider = free_rider_mod("constant", partitions=[0])
    stock, guarded = (api.run(s, mods=[rider], rounds=4) for s in (api.strategy(), guard))
    assert guard.report.free_riders == {node(0)}
    assert same(stock.arrays, guarded.arrays)


def test_custom_record_and_weighting_keys():
    def run(strategy, mods=()):
        app = MESSAGE.app(mods=mods, arrays_key="model", count_key="rows")
        return MESSAGE.run(strategy, grid=SimulationGrid(app, 5, workers=0), rounds=6)

    strategy = FedAvg(arrayrecord_key="model", configrecord_key="how", weighted_by_key="rows")
    assert same(run(strategy).arrays, run(FreeRiderGuard(strategy)).arrays)
    run(guard := FreeRiderGuard(strategy), [ECHO])
    assert guard.report.free_riders == {node(0)}


def test_a_subclass_keeps_its_own_start_and_its_state():
    class Checkpointing(FedAvg):
        def start(self, grid, initial_arrays, *, folder):
            self.folder = folder
            return super().start(grid, initial_arrays, num_rounds=6)

    guard = FreeRiderGuard(Checkpointing())
    grid = SimulationGrid(MESSAGE.app(mods=[ECHO]), 5, workers=0)
    guard.start(grid, record(SOFTMAX.initial()), folder="out")
    assert guard.strategy.folder == "out"
    assert guard.report.free_riders == {node(0)}


def test_the_wrapped_strategys_attributes_can_be_read_and_set():
    guard = FreeRiderGuard(FedAvg(min_train_nodes=3))
    guard.fraction_train = 0.5
    assert (guard.min_train_nodes, guard.strategy.fraction_train) == (3, 0.5)


class Heaviest(Strategy):
    """Written from scratch: it sends two array records, and adopts one reply as it is."""

    def configure_train(self, server_round, arrays, config, grid):
        content = RecordDict({"control": ArrayRecord([np.zeros(3)]), "model": arrays})
        return [Message(content, node_id, "train") for node_id in grid.get_node_ids()]

    def aggregate_train(self, server_round, replies):
        reply = max(replies, key=lambda reply: reply.content["metrics"]["num-examples"])
        return reply.content["model"], None

    def configure_evaluate(self, server_round, arrays, config, grid):
        return []

    def aggregate_evaluate(self, server_round, replies):
        return None

    def summary(self):
        pass


def test_a_strategy_written_from_scratch():
    def with_control(message, context, call_next):
        reply = call_next(message, context)
        reply.content["control"] = ArrayRecord([np.ones(3)])
        if context.node_config["partition-id"] == 1:
            reply.content["metrics"]["num-examples"] = -1
        return reply

    app = MESSAGE.app(mods=[with_control, ECHO], arrays_key="model")
    guard = FreeRiderGuard(Heaviest())
    result = guard.start(SimulationGrid(app, 5, workers=0), record(SOFTMAX.initial()), 6)
    assert guard.report.free_riders == {node(0)}
    assert {e.node_id for e in guard.report.entries() if e.status == "rejected"} == {node(1)}
    assert all(type(array) is Array for array in result.arrays.values())


def test_a_legacy_subclass_can_use_the_tensors_as_a_list():
    class First(LEGACY.flower.FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            parameters = results[0][1].parameters
            parameters.tensors.append(parameters.tensors.pop())
            assert list(parameters.tensors[:1]) == [parameters.tensors[0]]
            return parameters, {}

    guard = LegacyFreeRiderGuard(First(initial_parameters=LEGACY.strategy().initial_parameters))
    assert [array.shape for array in LEGACY.run(guard).arrays] == [(10, 64), (10,)]
    assert not any("failed" in note for note in guard.report.notes)


def test_a_model_of_its_own_for_each_client():
    class Personal(FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            messages = super().configure_train(server_round, arrays, config, grid)
            for message in messages:
                scale = 1 + message.metadata.dst_node_id % 10 / 100
                own = record({key: scale * array.numpy() for key, array in arrays.items()})
                message.content = RecordDict({"arrays": own})
            return messages

    MESSAGE.run(guard := FreeRiderGuard(Personal()), mods=[ECHO], rounds=6)
    assert guard.report.free_riders == {node(0)}


class Merging(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        self.whole = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        return ArrayRecord({**self.whole, **arrays}), metrics


def without_bias(message, context, call_next):
    reply = call_next(message, context)
    reply.content.get("arrays", {}).pop("bias", None)
    return reply


def test_clients_may_hold_arrays_back_if_the_strategy_puts_them_in_again():
    guard = FreeRiderGuard(Merging())
    outcome = MESSAGE.run(guard, mods=[without_bias, ECHO], rounds=6)
    assert guard.report.free_riders == {node(0)}
    assert outcome.train_metrics[4]["rejected-replies"] == 0
    assert not same(outcome.arrays, SOFTMAX.initial().values())


def test_clients_may_all_return_a_part_that_then_becomes_the_model():
    stock, guarded = (
        MESSAGE.run(s, mods=[without_bias], rounds=1) for s in (FedAvg(), FreeRiderGuard())
    )
    assert same(stock.arrays, guarded.arrays)


def test_a_bug_in_the_wrapped_strategy_is_not_hidden(api):
    def broken(*_):
        raise KeyError("typo")

    strategy = api.strategy()
    strategy.aggregate_train = strategy.aggregate_fit = broken
    with pytest.raises(KeyError, match="typo"):
        api.run(api.guard(strategy))


@pytest.mark.parametrize("clipping", [None, "inside", "outside"])
def test_under_secure_aggregation_the_model_goes_out_as_it_is_and_nobody_is_judged(clipping):
    sent, given = [], []

    class Telling(LEGACY.flower.FedAvg):
        def configure_fit(self, server_round, parameters, client_manager):
            given.extend([parameters.tensors] * 3)
            return super().configure_fit(server_round, parameters, client_manager)

    def look(message, context, call_next):
        if message.metadata.message_type == "train":
            (arrays,) = message.content.array_records.values()
            sent.append([array.data for array in arrays.values()])
        return call_next(message, context)

    def clipped(strategy, where):
        wrapper = LEGACY.flower.DifferentialPrivacyServerSideFixedClipping
        return wrapper(strategy, 0.01, 10, 3) if clipping == where else strategy

    strategy = Telling(initial_parameters=LEGACY.strategy().initial_parameters)
    guard = LegacyFreeRiderGuard(clipped(strategy, "inside"))
    convict(guard, node(0))
    LEGACY.run(
        clipped(guard, "outside"),
        mods=[secaggplus_mod, look, ECHO],
        nodes=3,
        rounds=4,
        fit_workflow=SecAggPlusWorkflow(3, 2, max_weight=100),
    )
    assert len(sent) == 12 and sent == given
    assert {(entry.status, entry.flagged) for entry in guard.report.entries()} == {("kept", False)}
    assert any("under secure aggregation" in note for note in guard.report.notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"action": "shun"}, "action='shun': .* 'ban' or 'withhold'"),
        ({"detector": "oracle"}, "unknown detector 'oracle'"),
        ({"false_accusation_rate": 0}, "false_accusation_rate=0: .* greater than 0"),
        ({"max_count_ratio": float("nan")}, "max_count_ratio=nan"),
        ({"seed": -1}, "seed=-1"),
        ({"seed": [1]}, "seed=.* integer"),
        ({"false_accusation_rate": None}, "false_accusation_rate=None"),
        ({"drill": "perhaps"}, "drill='perhaps'"),
        ({"trusted": "123"}, "list of node ids"),
        ({"trusted": ["alice"]}, "'alice' is not a node id"),
        ({"strategy": FedAvg}, "takes an instance"),
        ({"strategy": LEGACY.strategy()}, "LegacyFreeRiderGuard"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(FreeRiderError, match=cause):
        FreeRiderGuard(**options)


def test_a_switch_may_be_text_as_a_run_config_gives_it():
    guard = FreeRiderGuard(drill="false", require_work="no", seed="0")
    assert same(MESSAGE.run(guard).arrays, MESSAGE.run(FedAvg()).arrays)
    assert not guard.report.drill and guard.require_work is False


def test_the_action_can_be_changed_later_and_no_other_option(api):
    guard = api.guard(api.strategy(), action="monitor")
    guard.action = "ban"
    api.run(guard, mods=[free_rider_mod("constant", partitions=[0])], rounds=4)
    assert {entry.node_id for entry in guard.report.entries(4)} == set(map(node, range(1, 5)))
    with pytest.raises(FreeRiderError, match="action='shun'"):
        guard.action = "shun"
    with pytest.raises(FreeRiderError, match="drill cannot be changed later"):
        guard.drill = True


def test_importing_the_guards_loads_nothing_heavy():
    script = (
        "from flwr_freerider import FreeRiderGuard, LegacyFreeRiderGuard, free_rider_mod;"
        "FreeRiderGuard(); import sys; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "flwr_freerider.strategies.guard" in loaded
    assert not loaded & {"ray", "torch", "torchvision", "matplotlib", "sklearn", "jinja2", "PIL"}
