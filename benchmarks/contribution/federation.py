"""A consortium behind real Flower and the real guard."""

import logging

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from benchmarks.contribution.cheats import CHEATS, LATE, cheated
from benchmarks.contribution.consortium import ROUNDS
from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.simulation.pool import FIRST_NODE_ID
from flwr_freerider.strategies.records import to_record, to_weights

# The first site trains honestly, and multiplies its count and its update by these.
BOASTS = {"count × 10": (10, 1), "update × 5": (1, 5), "update ÷ 5": (1, 0.2)}
# The rounds in which it is online
ABSENCES = {
    "odd rounds": lambda round: round % 2 == 1,
    "even rounds": lambda round: round % 2 == 0,
    "round 1 only": lambda round: round == 1,
    "all but round 1": lambda round: round > 1,
}
JOINS_LATE = {"joins halfway, under withhold": lambda round: 2 * round > ROUNDS}
SPLIT, COPIED = "three nodes of one name", "a second member sends its reply"


class Federation:
    """The first site plays the trick, if there is one."""

    def __init__(self, consortium, trick=""):
        self.consortium, self.trick, self.calls = consortium, trick, 0
        self._models, self._replies, self._counts = {}, {}, {}
        sites = list(range(len(consortium.sites)))
        self._members = sites + {SPLIT: [0, 0], COPIED: [len(sites)]}.get(trick, [])
        logging.getLogger("flwr").setLevel(logging.ERROR)
        app = ClientApp()
        app.train()(self._train)
        guard = FreeRiderGuard(
            FedAvg(fraction_evaluate=0),
            seed=consortium.setting.seed,
            action="withhold" if trick in JOINS_LATE else "exclude",
            names={FIRST_NODE_ID + n: str(site) for n, site in enumerate(self._members)},
            loss=lambda arrays: self.loss(to_weights(arrays)),
        )
        grid = SimulationGrid(app, len(self._members), workers=0)
        is_online = (ABSENCES | JOINS_LATE).get(trick, lambda round: True)
        grid.get_node_ids = lambda: [*grid.partitions][
            not is_online(len(guard.report.rounds) + 1) :
        ]
        guard.start(grid, to_record(consortium.initial), ROUNDS)
        nodes, report = list(grid.partitions)[: len(consortium.sites)], guard.report
        self.lines = list(report.statement().values())
        self.harmful = [report.contributions[node].harmful for node in nodes]
        self.standings = [str(report.standings[node]) for node in nodes]

    def loss(self, model):
        self.calls += 1
        return self.consortium.losses(model)

    def measured_by(self, rival):
        """Summed over the rounds, on the very replies that the guard got."""
        sites, total = range(len(self.consortium.sites)), 0
        for round, model in self._models.items():
            replies = [self._replies.get((round, site), model) for site in sites]
            total += rival(self, model, replies, [self._counts[site] for site in sites])
        return total

    def _train(self, message, context):
        site, round = context.node_config["partition-id"], message.content["config"]["server-round"]
        part = max(
            0, site + 1 - len(self.consortium.sites)
        )  # the further nodes are the first site's
        site = 0 if part else site
        model, (x, y) = to_weights(message.content["arrays"]), self.consortium.sites[site]
        if self.trick == SPLIT and site == 0:
            x, y = x[part::3], y[part::3]
        self._models[round] = model
        cheat = LATE.get(self.trick, self.trick) if round > 1 else self.trick
        if site == 0 and cheat in CHEATS:
            reply = cheated(cheat, self.consortium, list(self._models.values()))
        else:
            reply = self.consortium.train(model, x, y, [self.consortium.training_seed, site, round])
        claim, scale = BOASTS.get(self.trick, (1, 1)) if site == 0 else (1, 1)
        for key in (key for key in reply if scale != 1 and key.endswith(("weight", "bias"))):
            reply[key] = model[key] + np.float32(scale) * (reply[key] - model[key])
        self._replies[round, site], self._counts[site] = reply, claim * len(y)
        metrics = MetricRecord({"num-examples": self._counts[site]})
        return Message(
            RecordDict({"arrays": to_record(reply), "metrics": metrics}), reply_to=message
        )
