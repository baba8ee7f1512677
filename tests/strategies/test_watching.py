"""Seeded property tests, among riders: the guard alters no model, and an audit agrees with it."""

import json

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.common import parameters_to_ndarrays

from flwr_freerider import audit, free_rider_mod
from flwr_freerider.attacks import FORGERIES
from tests.strategies.federation import MESSAGE, node, same
from tests.strategies.models import Softmax, Torch, mlp

ROUNDS = 8
SEEDS = range(4)


def draw(api, seed):
    """A model, a strategy, a number of nodes, and a few riders of any kind."""
    rng = np.random.default_rng(seed)
    model = Torch(mlp(64, 32, 10)) if seed % 4 else Softmax()
    name, nodes = rng.choice(["FedAvg", "FedMedian", "FedYogi"]), [4, 7, 10, 20][seed % 4]
    sampling = {"fraction_train" if api is MESSAGE else "fraction_fit": rng.choice([1, 0.8])}
    attacks = ["echo", *rng.choice(FORGERIES, nodes // 3)]
    riders = [free_rider_mod(str(one), partitions=[n], seed=seed) for n, one in enumerate(attacks)]
    return model, api.strategy(name, model, **sampling), nodes, riders


def arrays_in(message):
    (record,) = message.content.array_records.values()
    return record.to_numpy_ndarrays()


def log_calls(strategy, hook, calls):
    original = getattr(strategy, hook)

    def logged(*arguments, **named):
        calls.append((hook, [*arguments, *named.values()]))
        return original(*arguments, **named)

    setattr(strategy, hook, logged)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("action", ["monitor", "ban"])
def test_clients_get_what_the_strategy_gives_and_it_is_called_once_a_round(api, action, seed):
    model, strategy, nodes, riders = draw(api, seed)
    calls, received = [], []
    training = "train" if api is MESSAGE else "fit"
    hooks = [
        f"{verb}_{phase}" for phase in (training, "evaluate") for verb in ("configure", "aggregate")
    ]
    for hook in hooks:
        log_calls(strategy, hook, calls)

    def compare(message, context, call_next):
        _, (_, given, *_) = calls[-1]
        is_record = isinstance(given, ArrayRecord)
        arrays = given.to_numpy_ndarrays() if is_record else parameters_to_ndarrays(given)
        received.append(same(arrays_in(message), arrays))
        return call_next(message, context)

    guard = api.guard(strategy, action=action, seed=seed)
    api.run(guard, model, mods=[compare, *riders], nodes=nodes, rounds=ROUNDS)
    assert len(received) > 2 * ROUNDS and all(received)
    assert [hook for hook, _ in calls] == hooks * ROUNDS


@pytest.mark.parametrize("seed", SEEDS)
def test_an_audit_with_the_same_seed_finds_what_the_live_guard_found(api, seed, tmp_path):
    model, strategy, nodes, riders = draw(api, seed)
    names = {node(n): f"site-{7 * n % 23}" for n in range(nodes)}  # in another order than the ids

    def store(message, context, call_next):
        reply = call_next(message, context)
        if message.metadata.message_type == "train":
            folder, name = (
                tmp_path / f"round-{len(guard.report.rounds) + 1}",
                names[context.node_id],
            )
            folder.mkdir(exist_ok=True)
            np.savez(folder / "global.npz", *arrays_in(message))
            np.savez(folder / f"{name}.npz", *arrays_in(reply))
        return reply

    def findings(report):
        return {
            (e.round, report.names[e.node_id]): (e.status, e.standing, e.reason, e.scores)
            for e in report.entries()
        }

    guard = api.guard(strategy, seed=seed, names=names)
    api.run(guard, model, mods=[store, *riders], nodes=nodes, rounds=ROUNDS)
    counts = {names[n]: int(part.examples) for n, part in guard.report.participation.items()}
    (tmp_path / "examples.json").write_text(json.dumps(counts))
    audited = audit(tmp_path, seed=seed)
    assert findings(audited) == findings(guard.report)
    assert {audited.names[n] for n in audited.free_riders} == {
        names[n] for n in guard.report.free_riders
    }
