import json

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict

from flwr_freerider import FreeRiderError, SimulationGrid
from flwr_freerider.client import app as client
from flwr_freerider.config import RunConfig
from flwr_freerider.server import app as server
from flwr_freerider.simulation.run import simulate
from tests.deploy.stack import copy_as_in_image
from tests.docs.pages import README, flwr_run_settings
from tests.flower_run import flwr_run


def test_flwr_run_and_our_engine_reach_the_same_verdicts_and_model(tmp_path):
    nodes, options = flwr_run_settings(README)
    options |= {"algorithm": "moon"}  # whose clients keep a state between rounds
    flwr_run(copy_as_in_image(tmp_path / "app"), nodes, options | {"out": str(tmp_path / "flower")})
    ours, _ = simulate(
        RunConfig.parse(options | {"clients": nodes, "out": str(tmp_path / "ours")}), workers=0
    )

    summary = json.loads((tmp_path / "flower" / "summary.json").read_text())
    assert summary["f1"] == 1
    assert summary["free_rider_names"] == ours.summary()["free_rider_names"]
    with np.load(tmp_path / "flower" / "model.npz") as model:
        for key, value in ours.weights.items():
            np.testing.assert_allclose(model[key], value, atol=1e-3)


def test_cuda_on_nodes_without_a_gpu_is_refused_before_the_run_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    options = RunConfig(device="cuda", clients=2, out=str(tmp_path / "run")).options()
    grid = SimulationGrid(client.app, 2, run_config=options, workers=0)
    with pytest.raises(FreeRiderError, match="client-resources-num-gpus"):
        server.main(grid, Context(1, 1, {}, RecordDict(), options))
    assert not (tmp_path / "run").exists()
