"""Taking the marks out of FedAvg's result gives what taking them out of each reply does."""

from functools import partial

import numpy as np
import pytest
from flwr.app import MetricRecord
from flwr.serverapp.strategy import FedAdam, FedAvg, FedMedian, FedProx
from flwr_freerider.strategies.averages import is_plain_average

from flwr_freerider.screening import marking
from tests.strategies.projects import Project, add_noise, descend, network


class OwnAverage(FedAvg):
    """A subclass may read its replies, so it gets each without the marks."""


def prune_some(model, partition, round):
    trained = descend(model, partition, round)
    return {k: v * (abs(v) > 0.05) for k, v in trained.items()} if partition == 2 else trained


def damp(model, partition, round):
    """Half of each mark comes back."""
    return {k: (v + network()[k]) / 2 for k, v in descend(model, partition, round).items()}


def leave_a_row(model, partition, round):
    trained = descend(model, partition, round)
    trained["hidden"][0] = model["hidden"][0]
    return trained


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"work": prune_some},
        {"work": damp},
        {"riders": {1: add_noise}, "failures": 0.2},
        {"initial": network(dtype="f8")},
    ],
    ids=["plain", "pruned", "damped", "rider and failures", "float64"],
)
def test_the_model_is_the_same_and_no_reply_is_copied(settings, monkeypatch):
    expected, _ = Project(strategy=OwnAverage, **settings).run(action="exclude")
    monkeypatch.delattr(marking, "without")
    model, guard = Project(**settings).run(action="exclude")
    assert guard.report.checks["watermark"].ran
    for key in expected:
        np.testing.assert_allclose(model[key], expected[key], rtol=0, atol=1e-6)


def test_zeros_that_nobody_moves_stay_zeros():
    initial = network() | {"hidden": np.zeros_like(network()["hidden"])}
    model, guard = Project(initial, work=leave_a_row).run(action="exclude")
    assert guard.report.checks["watermark"].ran
    assert model["hidden"][1:].all() and not model["hidden"][0].any()


def test_a_users_metrics_function_sees_no_marks():
    seen = []

    def note_first_row(contents, _):
        seen.append(contents[0]["arrays"]["hidden"].numpy()[0])
        return MetricRecord()

    strategy = partial(FedAvg, train_metrics_aggr_fn=note_first_row)
    _, guard = Project(work=leave_a_row, strategy=strategy).run(action="exclude")
    assert guard.report.checks["watermark"].ran
    np.testing.assert_allclose(seen, [network()["hidden"][0]] * len(seen), rtol=0, atol=1e-6)


def test_only_flowers_own_average_is_taken_for_one():
    patched = FedAvg()
    patched.aggregate_train = FedMedian().aggregate_train
    assert is_plain_average(FedAvg()) and is_plain_average(FedProx(proximal_mu=0.1))
    assert not any(map(is_plain_average, [FedAdam(), FedMedian(), OwnAverage(), patched]))
