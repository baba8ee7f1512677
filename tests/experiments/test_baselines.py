import numpy as np
import pytest

from flwr_freerider import Update
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.baselines import foolsgold, wef
from flwr_freerider.experiments.baselines.cosine import CosineReputation
from flwr_freerider.experiments.trial import Trial
from tests.federations import federate


def test_foolsgold_pardons_a_client_that_only_resembles_the_sybils():
    histories = np.array([[1, 0, 0], [2, 0, 0], [0.6, 0.8, 0], [0, 0, 1]])
    assert foolsgold.suspicions(histories) == pytest.approx([1, 1, 0.6 * 0.6, 0])


def test_wefs_deviation_adds_three_shares_and_counts_against_whoever_stands_apart():
    matrices = np.array([[4.0, 4], [4, 4], [1, 0]])
    assert wef.deviations(matrices) == pytest.approx([0.75, 0.75, 1.5])
    assert (wef.suspicions(matrices, 0.05) > 0).tolist() == [False, False, True]


def verdicts(detector, **options):
    config = RunConfig(rounds=3, action="monitor", samples_per_client=60).replace(**options)
    return Trial(config, (detector,)).run()["detectors"][detector]["verdicts"][-1]


def test_foolsgold_names_riders_that_are_alike():
    assert verdicts("foolsgold", attack="constant", free_riders=3, partition="shards") == (3, 0, 0)


@pytest.mark.parametrize("epochs", [1, 3])
def test_wef_names_a_lone_echo(epochs):
    assert verdicts("wef", attack="echo", free_riders=1, epochs=epochs) == (1, 0, 0)


@pytest.mark.parametrize("fake", [False, True])
def test_a_rider_reports_as_many_epochs_to_wef_as_an_honest_client(fake):
    run = federate(detector="wef", attack="mimic", epochs=3, fake_reports=fake, rounds=3)
    for node, counts in run.wef.reports.items():
        is_all_or_nothing = node in run.true_riders and not fake
        assert set(counts.flat) == ({0, 3} if is_all_or_nothing else {0, 1, 2, 3})


def test_cosine_removes_a_client_that_pulls_against_the_rest_after_ten_rounds_of_grace():
    detector, sent, memories = CosineReputation(), {"w": np.zeros((2, 2))}, [{} for _ in range(4)]
    replies = [{"w": sign * np.ones((2, 2))} for sign in (1, 1, 1, -1)]
    updates = [Update(n, sent, replies[n], memory=memories[n]) for n in range(4)]
    rounds = [[finding.flagged for finding in detector.inspect(updates)] for _ in range(12)]
    assert rounds == [[False] * 4] * 10 + [[False, False, False, True]] * 2
