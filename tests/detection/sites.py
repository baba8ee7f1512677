"""Federations whose clients are plain functions, behind real Flower and the real guard."""

import random

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.simulation.grid import FIRST_NODE_ID
from flwr_freerider.strategies.records import to_record, to_weights
from tests.strategies.models import share

SITES = 8


def network():
    rng = np.random.default_rng(0)
    shapes = {"hidden": (32, 64), "head": (10, 32)}
    return {key: rng.normal(0, 0.15, shape).astype(np.float32) for key, shape in shapes.items()}


def train(model, site, round):
    """An epoch of SGD on the digits."""
    hidden, head = model["hidden"].copy(), model["head"].copy()
    x, y = share("digits", site)
    for rows in np.array_split(np.random.default_rng([site, round]).permutation(len(y)), 4):
        units = np.maximum(x[rows] @ hidden.T, 0)
        logits = units @ head.T
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        error = 0.01 * (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[y[rows]])
        hidden -= (error @ head * (units > 0)).T @ x[rows]
        head -= error.T @ units
    return {"hidden": hidden, "head": head}


def skipping(skips):
    """Clients that return the model unchanged when `skips(site, round)`."""
    return lambda model, *when: model if skips(*when) else train(model, *when)


def play(
    client=train,
    rounds=12,
    *,
    initial=None,
    sites=SITES,
    mods=(),
    examples=(),
    strategy=None,
    **options,
):
    app = ClientApp(mods=list(mods))

    @app.train()
    def answer(message, context):
        when = context.node_config["partition-id"], message.content["config"]["server-round"]
        arrays = to_record(client(to_weights(message.content["arrays"]), *when))
        metrics = MetricRecord({"num-examples": dict(examples).get(when[0], 50)})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    random.seed(0)
    np.random.seed(0)  # Flower draws privacy noise with it
    guard = FreeRiderGuard(strategy or FedAvg(fraction_evaluate=0), **{"seed": 0} | options)
    guard.start(SimulationGrid(app, sites, workers=0), to_record(initial or network()), rounds)
    assert not [note for note in guard.report.notes if "failed with" in note]
    return guard.report


def standings(report):
    """By site."""
    return [standing for _, standing in sorted(report.standings.items())]


def entries(report, site):
    return [entry for entry in report.entries() if entry.node_id == FIRST_NODE_ID + site]


def convicted_in(report, site):
    return next((entry.round for entry in entries(report, site) if entry.convicted), None)
