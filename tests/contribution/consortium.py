"""Named members on the digits, which come and go."""

import numpy as np
from flwr.app import Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import FreeRiderGuard, SimulationGrid
from tests.contribution.test_shares import X, Y, losses
from tests.strategies.federation import SOFTMAX, node, record, weights_of

ROWS = {name: np.arange(120 * n, 120 * (n + 1)) for n, name in enumerate("ABCD")}


def trained(model, rows):
    weight, bias = model.values()
    for batch in np.array_split(rows, max(1, len(rows) // 40)):
        logits = X[batch] @ weight.T + bias
        error = (
            np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)) - np.eye(10)[Y[batch]]
        )
        weight, bias = weight - 0.5 * error.T @ X[batch] / len(batch), bias - 0.5 * error.mean(0)
    return {"weight": weight.astype("f4"), "bias": bias.astype("f4")}


class Consortium:
    """`nodes` has each one's name and rows. `habit` says what a member does instead of training."""

    def __init__(self, nodes=None, habit=lambda name, round: None, skipped=0, **options):
        self.nodes = dict(enumerate(nodes or ROWS.items(), node(skipped)))
        self.habit, self.size, self.round = habit, skipped + len(self.nodes), 0
        names = {node_id: name for node_id, (name, _) in self.nodes.items()}
        options = {"loss": losses, "seed": 0, "names": names} | options
        self.guard = FreeRiderGuard(options.pop("strategy", FedAvg(fraction_evaluate=0)), **options)
        self.model = record(SOFTMAX.initial())

    def after(self, earlier, folder):
        earlier.guard.save(folder / "guard.npz")
        self.guard.restore(folder / "guard.npz")
        self.model = earlier.model
        return self

    def run(self, rounds=8, mods=()):
        app = ClientApp(mods=list(mods))
        app.train()(self._train)
        grid = SimulationGrid(app, self.size, workers=0)
        grid.get_node_ids = lambda: [
            n
            for n, (name, _) in self.nodes.items()
            if self.habit(name, self.round + 1) != "offline"
        ]
        self.model = self.guard.start(grid, self.model, rounds).arrays
        return self

    def statement(self, **period):
        return self.guard.report.statement(**period)

    def _train(self, message, context):
        self.round, (name, rows) = (
            message.content["config"]["server-round"],
            self.nodes[context.node_id],
        )
        model, habit = weights_of(message.content["arrays"]), self.habit(name, self.round)
        if habit == "error":
            return Message(Error(1, "out of memory"), reply_to=message)
        if habit == "constant":
            model = {key: np.full_like(array, 0.01) for key, array in model.items()}
        arrays = record(model if habit else trained(model, rows))
        metrics = MetricRecord({"num-examples": len(rows)})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
