import numpy as np
import pytest

from flwr_freerider import Update
from flwr_freerider.config import RunConfig
from flwr_freerider.detection.baselines import foolsgold, wef
from flwr_freerider.detection.baselines.cosine import CosineReputation
from flwr_freerider.experiments.trial import Trial


def test_foolsgold_pardons_a_client_that_only_resembles_the_sybils():
    histories = np.array([[1, 0, 0], [2, 0, 0], [0.6, 0.8, 0], [0, 0, 1]])
    assert foolsgold.suspicions(histories) == pytest.approx([1, 1, 0.6 * 0.6, 0])


def test_wefs_deviation_adds_three_shares_and_counts_against_the_still():
    matrices = np.array([[4.0, 4], [4, 4], [1, 0]])
    assert wef.deviations(matrices) == pytest.approx([0.75, 0.75, 1.5])
    assert (wef.suspicions(matrices) > 0).tolist() == [False, False, True]


def verdicts(detector, **options):
    config = RunConfig(rounds=3, action="monitor", samples_per_client=60).replace(**options)
    return Trial(config, (detector,)).run()["detectors"][detector]["verdicts"][-1]


def test_foolsgold_names_riders_that_are_alike():
    assert verdicts("foolsgold", attack="constant", free_riders=3, partition="shards") == (3, 0, 0)


def test_wef_names_a_majority_of_riders_unless_they_fake_their_reports():
    assert verdicts("wef", attack="mimic", free_riders=7) == (7, 0, 0)
    caught, _, missed = verdicts("wef", attack="mimic", free_riders=7, fake_reports=True)
    assert missed > caught


def test_cosine_removes_a_client_that_pulls_against_the_rest_and_keeps_them():
    detector, sent, memories = CosineReputation(), {"w": np.zeros((2, 2))}, [{} for _ in range(4)]
    replies = [{"w": sign * np.ones((2, 2))} for sign in (1, 1, 1, -1)]
    updates = [Update(n, sent, replies[n], memory=memories[n]) for n in range(4)]
    rounds = [[finding.flagged for finding in detector.inspect(updates)] for _ in range(12)]
    assert rounds[0] == [False] * 4 and rounds[-1] == [False, False, False, True]
