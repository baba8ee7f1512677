"""Stacks and messages are two ways to the same verdicts and, to rounding, the same model."""

import numpy as np
import pytest
from flwr.app import Message

from flwr_freerider import Rider, SimulationGrid
from flwr_freerider.client.app import app
from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from tests.federations import federate

SMALL = {"clients": 7, "samples_per_client": 30, "rounds": 6, "seed": 31}


class Diverged(Rider):
    def forge(self, view):
        return {key: array * np.nan for key, array in view.sent.items()}


class Misshapen(Rider):
    def forge(self, view):
        return {key: array[:-1] for key, array in view.sent.items()}


class Vandal(Rider):
    def forge(self, view):
        for array in view.sent.values():
            array[:] = 0


def played(config, nodes):
    federation = Federation(config)
    federation.enrol(nodes.partitions)
    for _ in range(config.rounds):
        federation.play_round(nodes)
    return federation


def verdicts(federation):
    entries = federation.guard.report.entries()
    return [(e.round, e.node_id, e.status, e.flagged, e.standing, e.excuse) for e in entries]


@pytest.mark.parametrize(
    "options",
    [
        {"free_riders": 3, "attack": "echo,delta,linear", "partition": "dirichlet"},
        {"free_riders": 2, "attack": "linear,uniform", "action": "ban", "fraction": 0.8},
        {"free_riders": 1, "algorithm": "moon", "holdout": 0.2, "action": "monitor"},
        {"free_riders": 2, "attack": f"{__name__}:Diverged,{__name__}:Misshapen", "rounds": 3},
        {"free_riders": 1, "detector": "wef", "epochs": 2, "model": "cnn-bn", "rounds": 3},
    ],
    ids=["replay", "ban", "moon", "broken", "reports"],
)
def test_both_paths_give_the_same_verdicts_and_model(options):
    config = RunConfig.parse(SMALL | options)
    stacked = played(config, BuiltInNodes(BuiltInClients(config)))
    grid = SimulationGrid(app, config.clients, run_config=config.options(), workers=0)
    messaged = played(config, grid)
    assert verdicts(stacked) == verdicts(messaged)
    assert any(flagged or status != "kept" for _, _, status, flagged, *_ in verdicts(stacked))
    for ours, flowers in zip(stacked.history, messaged.history, strict=True):
        assert ours | {"seconds": 0} == pytest.approx(flowers | {"seconds": 0}, rel=0.01)
    for key, array in messaged.weights.items():
        assert stacked.weights[key].dtype == array.dtype
        np.testing.assert_allclose(stacked.weights[key], array, atol=1e-4)


def test_stacked_clients_get_and_send_no_message(monkeypatch):
    monkeypatch.delattr(Message, "__init__")
    assert len(federate(rounds=3).guard.report.free_riders) == 1


def test_a_client_cannot_write_to_the_servers_model():
    with pytest.raises(FreeRiderError, match=r"Vandal failed.*read-only"):
        federate(attack=f"{__name__}:Vandal")
