"""XGBoost under Flower's two strategies for it."""

import random

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedXgbBagging, FedXgbCyclic

from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.screening.reasons import Note
from tests.strategies.models import data, share

xgboost = pytest.importorskip("xgboost")

OPTIONS = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1}


def booster_of(arrays):
    raw = bytearray(arrays["0"].numpy().tobytes())
    return xgboost.Booster(OPTIONS, model_file=raw) if raw else None


def run(strategy, *, newest_tree_only):
    app = ClientApp()

    @app.train()
    def train(message, context):
        x, y = share("breast_cancer", context.node_config["partition-id"])
        start = booster_of(message.content["arrays"])
        booster = xgboost.train(OPTIONS, xgboost.DMatrix(x, y), 1, xgb_model=start)
        if newest_tree_only:
            booster = booster[booster.num_boosted_rounds() - 1 :]
        arrays = ArrayRecord([np.frombuffer(booster.save_raw("json"), np.uint8)])
        metrics = MetricRecord({"num-examples": len(y)})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    random.seed(0)  # Flower samples from it
    empty = ArrayRecord([np.zeros(0, np.uint8)])
    return strategy.start(SimulationGrid(app, 4, workers=0), empty, num_rounds=6).arrays


@pytest.mark.parametrize("make", [FedXgbBagging, FedXgbCyclic])
@pytest.mark.parametrize("action", ["monitor", "exclude"])
def test_the_forest_is_the_bare_runs(make, action):
    guard = FreeRiderGuard(make(fraction_evaluate=0.0), action=action)
    bare, guarded = (
        run(strategy, newest_tree_only=make is FedXgbBagging)
        for strategy in (make(fraction_evaluate=0.0), guard)
    )
    x, y = data("breast_cancer")
    assert guarded == bare
    assert np.mean((booster_of(guarded).predict(xgboost.DMatrix(x)) > 0.5) == y) > 0.85
    assert Note.NO_WEIGHTS in guard.report.notes
