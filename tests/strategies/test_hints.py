"""A site with a bug is told what to check, and an honest one is told nothing."""

import numpy as np
import pytest

from flwr_freerider.screening.reasons import Note
from tests.strategies.federation import node
from tests.strategies.projects import Project, descend, network


def new_network(sent, partition, round):
    rng = np.random.default_rng(round)
    fresh = {
        key: rng.normal(0, one.std(), one.shape).astype("f4") for key, one in network().items()
    }
    return descend(fresh, partition, round)


def own_network():
    own = {}

    def train(sent, partition, round):
        own.update(descend(own or sent, partition, round))
        return dict(own)

    return train


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        (new_network, "builds a new network each round"),
        (lambda sent, *_: sent, "bound to an old model"),
        (lambda sent, *_: sent, "frozen"),
        (lambda *_: network(), "bound to another"),
        (own_network(), "follow its own last reply"),
    ],
)
def test_a_reason_names_the_bug_to_look_for(bug, words):
    report = Project(riders={0: bug}, rounds=14).run(action="exclude")[1].report
    reasons = {**report.reasons, **report.verdicts}
    assert words in reasons.pop(node(0)) and words in str(report)
    assert not any("Check whether" in reason for reason in reasons.values())


def test_first_updates_that_dwarf_the_model_bring_no_advice_to_decode():
    def solve(sent, partition, round):
        return descend(network() if round == 1 else sent, partition, round)

    tiny = {key: -1e-3 * one for key, one in network().items()}
    report = Project(tiny, work=solve).run(action="exclude")[1].report
    assert report.notes[Note.DWARFED] == [1] and "decode" not in str(report)
