"""The guard only watches: generated projects on both APIs, each run bare and guarded."""

import os

import numpy as np
import pytest

from tests.strategies.federation import same
from tests.strategies.projects import Project, descend, network
from tests.strategies.protocols import PROTOCOLS

PROJECTS = int(os.environ.get("PROJECTS", 54))
NAMES = [("hidden", "head"), ("0", "1"), ("net.0.weight", "net.2.weight"), ("größe\n", "<b>")]
BUFFERS = {
    "mask": np.triu(np.full((20, 20), -np.inf, "f4"), 1),
    "lowest": np.triu(np.full((20, 20), np.finfo("f4").min), 1),
    "unset": np.full(3, np.nan, "f4"),
    "steps": np.array(7),
    "positions": np.arange(300).reshape(1, -1),
    "ones": np.ones((20, 20), "f2"),
    "empty": np.zeros((0, 4), "f4"),
    "frozen": np.random.default_rng(0).normal(size=(24, 24)),
}


def generate(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    model = network(pick(0, 9, 32, 64), pick("f2", "f4", "f4", "f8"), pick(*NAMES))
    first = next(iter(model))
    model |= {key: array for key, array in BUFFERS.items() if rng.random() < 0.3}
    if is_tied := rng.random() < 0.3:
        model["tied"] = model[first].T
    kept = np.random.default_rng(0).random(model[first].shape) > pick(0, 0, 0.4)

    def work(sent, partition, round):
        trained = descend(sent, partition, round)
        trained[first] = trained[first] * kept
        return trained | ({"tied": trained[first].T} if is_tied else {})

    protocol = [*PROTOCOLS.values(), *[PROTOCOLS["weights"]] * 6][seed % 18]
    return Project(
        model,
        protocol,
        work,
        legacy=pick(False, True),
        strategy=pick("FedAvg", "FedAvg", "FedMedian", "FedTrimmedAvg", "FedAvgM"),
        nodes=pick(3, 6, 9),
        fraction=pick(1.0, 1.0, 0.7),
        failures=pick(0, 0, 0.15),
    )


@pytest.mark.parametrize("seed", range(PROJECTS))
def test_with_nothing_left_out_the_model_is_the_unguarded_one_bit_for_bit(seed):
    project = generate(seed)
    bare, _ = project.run()
    for action in ("monitor", "exclude"):
        model, guard = project.run(action=action)
        assert not any(
            entry.flagged or entry.status == "rejected" for entry in guard.report.entries()
        )
        assert list(model) == list(bare) and same(model.values(), bare.values())
