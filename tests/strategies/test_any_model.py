"""Really trained models of many kinds: no honest client is named, and plain riders are."""

import numpy as np
import pytest
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg

from flwr_freerider import FreeRiderGuard, free_rider_mod
from tests.strategies.federation import MESSAGE, STRATEGIES, node, same
from tests.strategies.models import MODELS

RIDERS = [free_rider_mod("echo", partitions=[0]), free_rider_mod("constant", partitions=[1])]


def private(**options):
    return DifferentialPrivacyServerSideFixedClipping(FedAvg(**options), 0.02, 1.0, 6)


def assert_only_riders_are_named(api, strategy, model):
    guard = api.guard(strategy, seed=0)
    outcome = api.run(guard, model, mods=RIDERS, nodes=6, rounds=6)
    assert guard.report.free_riders == {node(0), node(1)}
    assert not any(entry.status == "rejected" for entry in guard.report.entries())
    assert not same(outcome.arrays, model.initial().values())
    assert all(np.isfinite(array).all() for array in outcome.arrays)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_on_both_apis(api, name):
    model = MODELS[name]
    assert_only_riders_are_named(api, api.strategy(model=model, fraction_evaluate=0), model)


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("batch-norm", "FedAdam"),
        ("batch-norm", "private"),
        ("keras-ordered", "FedMedian"),
        ("float16", "FedYogi"),
        ("float16", "Krum"),
        pytest.param("single-output", "QFedAvg", marks=pytest.mark.exhaustive),
        ("regression", "FedAvgM"),
        ("sparse-embeddings", "FedTrimmedAvg"),
        ("adapters", "private"),
        ("adapters", "FedAdagrad"),
        pytest.param("few-dozen", "Bulyan", marks=pytest.mark.exhaustive),
        ("sklearn", "MultiKrum"),
        # Krum adopts a reply, and a client that solves to convergence then sends the same again.
        ("sklearn-refit", "Krum"),
        ("sklearn-binary", "Krum"),
    ],
)
def test_models_under_other_strategies(name, strategy):
    make = (STRATEGIES | {"private": private})[strategy]
    assert_only_riders_are_named(MESSAGE, make(fraction_evaluate=0), MODELS[name])


@pytest.mark.parametrize("name", ["batch-norm", "float16"])
def test_odd_types_are_aggregated_bit_for_bit(api, name):
    model = MODELS[name]
    stock = api.run(api.strategy(model=model), model, nodes=3)
    guarded = api.run(api.guard(api.strategy(model=model)), model, nodes=3)
    assert same(stock.arrays, guarded.arrays)


def test_the_report_says_which_checks_a_tiny_model_is_too_small_for():
    MESSAGE.run(guard := FreeRiderGuard())
    tally = guard.report.checks["work"]
    assert (tally.ran, tally.abstained) == (0, 3)
    assert "two layers" in tally.reason
