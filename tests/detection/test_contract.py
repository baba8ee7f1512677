"""Every built-in detector keeps the contract, and the contract tells a bad one."""

import numpy as np
import pytest

from flwr_freerider import Check, Detector, Finding
from flwr_freerider.detection import DETECTORS, Settings
from flwr_freerider.experiments.baselines.wef import WefDefense
from flwr_freerider.testing import check_contract
from flwr_freerider.testing.federation import RIDERS, TRAINED, ToyFederation

BUILT_IN = DETECTORS | {"wef": lambda _: WefDefense()}
SAME_CODE = {"delta-dagmm-literal", "dagmm", "dagmm-st", "std-dagmm"}  # as delta-dagmm


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.exhaustive] * (name in SAME_CODE)) for name in BUILT_IN],
)
def test_a_built_in_detector_keeps_the_contract(name):
    assert check_contract(lambda: BUILT_IN[name](Settings(seed=3))) is None


def test_the_contracts_model_moves():
    federation = ToyFederation([TRAINED, *RIDERS])
    for _ in range(3):
        federation.advance()
    history = federation.updates[0].history
    assert len(history.versions) == 3
    assert all(step.any() for step in history.steps("head.weight"))


class Each(Detector):
    def __init__(self, find):
        self.find, self.kept = find, {}

    def inspect(self, updates):
        return [self.find(update, self.kept) for update in updates]


def counts_in_secret(update, kept):
    kept[update.node_id] = kept.get(update.node_id, 0) + 1
    return Finding(scores={"rounds": kept[update.node_id]})


def hoards(update, _):
    update.memory["reply"] = update.reply
    return Finding()


def scribbles(update, _):
    update.reply["head.bias"][0] = 0
    return Finding()


def divides_by_the_length(update, _):
    return Finding(scores={"inverse": 1 / np.linalg.norm(update.delta("head.bias")).item()})


@pytest.mark.parametrize(
    ("find", "complaint"),
    [
        (lambda *_: Finding(True), "no reason"),
        (lambda *_: Finding(scores={"odd": np.nan}), "not a finite float"),
        (lambda *_: Finding(scores={"luck": np.random.random()}), "same findings each time"),
        (counts_in_secret, "saved state"),
        (hoards, "under 6 kB"),
        (scribbles, "read-only"),
        (divides_by_the_length, "ZeroDivisionError"),
    ],
)
def test_a_bad_detector_is_told_what_it_broke(find, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_contract(lambda: Each(find))


def test_a_detector_that_bears_a_grudge_fails():
    class Unforgiving(Each):
        def verdict(self, case):
            return "It rode once."

    with pytest.raises(AssertionError, match="pardoned"):
        check_contract(lambda: Unforgiving(lambda *_: Finding()))


def test_a_check_that_raises_fails_though_the_detector_outlives_it():
    class NeedsPeers(Check):
        def examine(self, round):
            return [None for _ in round.updates if round.updates[1]]

    with pytest.raises(AssertionError, match=r"NeedsPeers check .* failed with IndexError"):
        check_contract(NeedsPeers)
