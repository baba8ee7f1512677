"""A resumed model goes on with the scale that it was trained on."""

import shutil

import numpy as np
import pytest

from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.server.run_folder import RunFolder
from flwr_freerider.simulation.built_in import BuiltInClients
from flwr_freerider.simulation.run import simulate
from flwr_freerider.task.datasets import load_dataset
from tests.flower_run import ROOT


def test_a_version_1_run_keeps_its_unscaled_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/version1", tmp_path / "old"))
    jobs = []

    def watched(config, saved):
        clients = BuiltInClients(config, saved)
        train, clients.train = clients.train, lambda own: jobs.extend(own) or train(own)
        return clients

    monkeypatch.setattr("flwr_freerider.simulation.run.BuiltInClients", watched)
    for rounds in (5, 6):  # the second time, from a checkpoint of the present version
        config = RunFolder(tmp_path / "old/run").config().replace(resume=True, rounds=rounds)
        federation, _ = simulate(config, workers=0)
    assert {job.round for job in jobs} == {5, 6}
    for samples in [federation.dataset.test, *(job.samples for job in jobs)]:
        assert np.array_equal(samples.inputs(), samples.x)


def test_a_run_whose_classes_have_changed_cannot_go_on(tmp_path):
    data, x = tmp_path / "data.npz", np.arange(40).reshape(20, 2)
    config = RunConfig(dataset=str(data), clients=2, rounds=1, out=str(tmp_path / "run"))
    np.savez(data, x=x, y=["cat", "dog"] * 10)
    simulate(config, workers=0)
    np.savez(data, x=x, y=["dog", "eel"] * 10)
    load_dataset.cache_clear()
    with pytest.raises(FreeRiderError, match="have changed since it began"):
        simulate(config.replace(resume=True, rounds=2), workers=0)
