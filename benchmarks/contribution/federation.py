"""A consortium behind real Flower and the real guard."""

import logging

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from benchmarks.contribution.cheats import CHEATS, LATE, cheated
from benchmarks.contribution.consortium import ROUNDS
from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.strategies.records import to_record, to_weights

# The first site trains honestly, and multiplies its count and its update by these.
BOASTS = {"count × 10": (10, 1), "update × 5": (1, 5), "update ÷ 5": (1, 0.2)}


class Federation:
    """The first site plays the trick, if there is one."""

    def __init__(self, consortium, trick="", data=None):
        self.consortium, self.trick, self.calls = consortium, trick, 0
        self._data, self._models, self._replies, self._counts = data, {}, {}, {}
        logging.getLogger("flwr").setLevel(logging.ERROR)
        app = ClientApp()
        app.train()(self._train)
        guard = FreeRiderGuard(
            FedAvg(fraction_evaluate=0),
            seed=consortium.setting.seed,
            loss=lambda arrays: self.loss(to_weights(arrays)),
        )
        grid = SimulationGrid(app, len(consortium.sites), workers=0)
        guard.start(grid, to_record(consortium.initial), ROUNDS)
        nodes, report = sorted(grid.partitions, key=grid.partitions.get), guard.report
        self.contributions = [report.contributions[node] for node in nodes]
        self.standings = [str(report.standings[node]) for node in nodes]

    def loss(self, model):
        self.calls += 1
        return self.consortium.losses(model, self._data)

    def measured_by(self, rival):
        """Summed over the rounds, on the very replies that the guard got."""
        sites, total = range(len(self.consortium.sites)), 0
        for round, model in self._models.items():
            replies = [self._replies.get((round, site), model) for site in sites]
            total += rival(self.loss, model, replies, [self._counts[site] for site in sites])
        return total

    def _train(self, message, context):
        site, round = context.node_config["partition-id"], message.content["config"]["server-round"]
        model, (x, y) = to_weights(message.content["arrays"]), self.consortium.sites[site]
        self._models[round] = model
        cheat = LATE.get(self.trick, self.trick) if round > 1 else self.trick
        if site == 0 and cheat in CHEATS:
            reply = cheated(cheat, self.consortium, list(self._models.values()))
        else:
            reply = self.consortium.train(model, x, y, [site, round])
        claim, scale = BOASTS.get(self.trick, (1, 1)) if site == 0 else (1, 1)
        for key in (key for key in reply if scale != 1 and key.endswith(("weight", "bias"))):
            reply[key] = model[key] + np.float32(scale) * (reply[key] - model[key])
        self._replies[round, site], self._counts[site] = reply, claim * len(y)
        metrics = MetricRecord({"num-examples": self._counts[site]})
        return Message(
            RecordDict({"arrays": to_record(reply), "metrics": metrics}), reply_to=message
        )
