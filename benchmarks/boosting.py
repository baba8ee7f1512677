"""Federations of real XGBoost sites, for the benchmark and the tests."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import xgboost
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedXgbBagging, FedXgbCyclic

from flwr_freerider import FreeRiderGuard, SimulationGrid

Rows = tuple[np.ndarray, np.ndarray]
Habit = Callable[["Boosting", int, bytes], bytes]  # from the site and the sent model to its reply
STRATEGIES = {"bagging": FedXgbBagging, "cyclic": FedXgbCyclic}


def model_of(document: dict) -> dict:
    return document["learner"]["gradient_booster"]["model"]


def honest(project: "Boosting", site: int, sent: bytes, labels: np.ndarray | None = None) -> bytes:
    x, y = project.sites[site]
    rows = xgboost.DMatrix(x, y if labels is None else labels, nthread=1)
    options = project.options | {"nthread": 1, "seed": site}
    start = project.booster(sent) if sent else None
    booster = xgboost.train(options, rows, project.local_rounds, xgb_model=start)
    if project.scheme == "bagging":
        booster = booster[booster.num_boosted_rounds() - project.local_rounds :]
    return bytes(booster.save_raw("json"))


def shuffled(project: "Boosting", site: int, sent: bytes) -> bytes:
    labels = np.random.default_rng(site).permutation(project.sites[site][1])
    return honest(project, site, sent, labels)


def guessed(project: "Boosting", site: int, sent: bytes) -> bytes:
    """It has rows but no labels, and takes the shared model's predictions for them."""
    if not sent:
        return shuffled(project, site, sent)
    guesses = project.booster(sent).inplace_predict(project.sites[site][0])
    return honest(project, site, sent, guesses > 0.5 if project.is_binary else guesses)


def copying(factor: float = 1.0, place: int = -1) -> Habit:
    def copy(project: "Boosting", site: int, sent: bytes) -> bytes:
        if not sent:
            return sent
        model = model_of(document := json.loads(sent))
        tree = dict(model["trees"][place])
        pairs = zip(tree["split_conditions"], tree["left_children"], strict=True)
        tree["split_conditions"] = [one * (factor if left == -1 else 1) for one, left in pairs]
        trees = [*(model["trees"] if project.scheme == "cyclic" else []), tree]
        model["trees"] = [one | {"id": n} for n, one in enumerate(trees)]
        model["tree_info"], model["iteration_indptr"] = [0] * len(trees), [*range(len(trees) + 1)]
        model["gbtree_model_param"]["num_trees"] = str(len(trees))
        return json.dumps(document).encode()

    return copy


@dataclass
class Boosting:
    sites: list[Rows]
    server: Rows
    options: dict
    scheme: str = "bagging"
    turns: int = 6  # of each site
    local_rounds: int = 1
    habits: dict[int, Habit] = field(default_factory=dict)

    @property
    def is_binary(self) -> bool:
        return self.options["objective"] == "binary:logistic"

    @property
    def rounds(self) -> int:
        return self.turns * (len(self.sites) if self.scheme == "cyclic" else 1)

    def booster(self, model: bytes) -> xgboost.Booster:
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(model))

    def reply(self, site: int, sent: bytes) -> bytes:
        return self.habits.get(site, honest)(self, site, sent)

    def losses(self, model: bytes, rows: Rows | None = None) -> np.ndarray:
        x, y = rows or self.server
        margins = self.booster(model).inplace_predict(x, predict_type="margin").astype(float)
        if margins.ndim == 2:
            return np.logaddexp.reduce(margins, 1) - margins[np.arange(len(y)), y]
        return np.logaddexp(0, margins) - y * margins if self.is_binary else (margins - y) ** 2

    def guard(self, *, measures: bool = False, **options) -> FreeRiderGuard:
        if measures:
            options["loss"] = lambda arrays: self.losses(arrays["0"].numpy().tobytes())
        return FreeRiderGuard(self.strategy(), **options)

    def strategy(self):
        return STRATEGIES[self.scheme](fraction_evaluate=0.0)

    def run(self, strategy, first: bytes = b"") -> tuple[bytes, list[int]]:
        """The last model, and each site's node id."""
        app = ClientApp()

        @app.train()
        def train(message, context):
            site, sent = context.node_config["partition-id"], message.content["arrays"]["0"]
            arrays = _record(self.reply(site, sent.numpy().tobytes()))
            metrics = MetricRecord({"num-examples": len(self.sites[site][1])})
            return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

        @app.evaluate()  # the cyclic strategy always asks
        def evaluate(message, context):
            metrics = MetricRecord({"num-examples": 1})
            return Message(RecordDict({"metrics": metrics}), reply_to=message)

        random.seed(0)  # Flower samples from it
        grid = SimulationGrid(app, len(self.sites), workers=0)
        arrays = strategy.start(grid, _record(first), num_rounds=self.rounds).arrays
        return arrays["0"].numpy().tobytes(), sorted(grid.get_node_ids())


def _record(model: bytes) -> ArrayRecord:
    return ArrayRecord([np.frombuffer(model, np.uint8)])
