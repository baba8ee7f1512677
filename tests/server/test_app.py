import json
from pathlib import Path

import numpy as np

from flwr_freerider.config import RunConfig
from flwr_freerider.simulation.run import simulate
from tests.flower_run import flwr_run

ROOT = Path(__file__).parents[2]


def test_flwr_run_and_our_engine_reach_the_same_verdicts_and_model(tmp_path):
    options = {"algorithm": "moon", "free-riders": 2, "attack": "delta,linear", "rounds": 4}
    flwr_run(ROOT, 5, options | {"out": str(tmp_path / "flower")})
    ours, _ = simulate(
        RunConfig.parse(options | {"clients": 5, "out": str(tmp_path / "ours")}), workers=0
    )

    summary = json.loads((tmp_path / "flower" / "summary.json").read_text())
    assert summary["f1"] == 1
    assert summary["free_rider_names"] == ours.summary()["free_rider_names"]
    with np.load(tmp_path / "flower" / "model.npz") as model:
        for key, value in ours.weights.items():
            np.testing.assert_allclose(model[key], value, atol=1e-3)
