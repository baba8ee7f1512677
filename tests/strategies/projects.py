"""Small Flower projects of many kinds, which run the same on either API."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import SimpleClientManager
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as current

from flwr_freerider import FreeRiderGuard, LegacyFreeRiderGuard, SimulationGrid
from tests.strategies.federation import node, record, weights_of

FEATURES, CLASSES = 40, 12


@cache
def examples(partition):
    rng = np.random.default_rng(partition)
    labels = rng.integers(CLASSES, size=48)
    centres, factors = np.random.default_rng(99).normal(size=(2, CLASSES, FEATURES))
    variation = rng.normal(size=(48, 3)) @ factors[:3] + 0.5 * rng.normal(size=(48, FEATURES))
    return centres[labels] + variation, np.eye(CLASSES)[labels]


def network(width=32, dtype="f4", names=("hidden", "head")):
    """With no width, a linear model that starts from zeros."""
    if not width:
        return {names[0]: np.zeros((FEATURES, CLASSES), dtype)}
    rng, shapes = np.random.default_rng(7), [(FEATURES, width), (width, CLASSES)]
    return {n: rng.normal(0, 0.15, s).astype(dtype) for n, s in zip(names, shapes, strict=True)}


def descend(model, partition, _round):
    """Trains the leading one or two arrays, and leaves the rest."""
    linear = next(iter(model.values())).shape[1] == CLASSES
    keys = list(model)[: 1 if linear else 2]
    *body, head = (model[key].astype(float) for key in keys)
    for x, y in zip(*(np.split(part, 3) for part in examples(partition)), strict=True):
        hidden = x if linear else np.tanh(x @ body[0])
        odds = np.exp((logits := hidden @ head) - logits.max(axis=1, keepdims=True))
        error = (odds / odds.sum(axis=1, keepdims=True) - y) / len(y)
        for layer in body:
            layer -= 0.1 * x.T @ (error @ head.T * (1 - hidden**2))
        head -= 0.1 * hidden.T @ error
    return model | {k: a.astype(model[k].dtype) for k, a in zip(keys, [*body, head], strict=True)}


def add_noise(model, partition, round):
    rng = np.random.default_rng([partition, round])
    noisy = {key: model[key] + rng.normal(0, 0.01, model[key].shape) for key in list(model)[:2]}
    return model | {key: array.astype(model[key].dtype) for key, array in noisy.items()}


@dataclass(frozen=True)
class Protocol:
    """How a client's model travels. With no `unpack`, a strategy of Flower's averages it."""

    pack: Callable = lambda sent, model, partition, round: model
    unpack: Callable | None = None  # (the server's model, a reply's arrays) -> some weights


@dataclass(frozen=True)
class Project:
    initial: dict = field(default_factory=network)
    protocol: Protocol = field(default_factory=Protocol)
    work: Callable = descend
    riders: dict = field(default_factory=dict)  # by partition, in place of `work`
    meddle: Callable = lambda arrays, partition: arrays
    legacy: bool = False
    strategy: str | Callable = "FedAvg"  # only the Message API takes a factory
    nodes: int = 6
    rounds: int = 6
    fraction: float = 1.0
    failures: float = 0.0

    def upload(self, sent, partition, round):
        if np.random.default_rng([partition, round, 1]).random() < self.failures:
            raise ConnectionError("the client went away")
        model = self.riders.get(partition, self.work)(sent, partition, round)
        return self.meddle(self.protocol.pack(sent, model, partition, round), partition)

    def merged(self, model, uploads):
        parts = [self.protocol.unpack(model, upload) for upload in uploads]
        columns = {key: [part[key] for part in parts if key in part] for key in model}
        with np.errstate(all="ignore"):
            return model | {
                key: np.mean(column, axis=0, dtype=float).astype(model[key].dtype)
                for key, column in columns.items()
                if column
            }

    def run(self, **options):
        """The final model, and the guard if there are options for one."""
        random.seed(0)
        with np.errstate(all="ignore"):
            return (_run_legacy if self.legacy else _run_current)(self, options)


def _run_current(project, options):
    class Unpacking(current.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            self.model = weights_of(arrays)
            return super().configure_train(server_round, arrays, config, grid)

        def aggregate_train(self, server_round, replies):
            uploads = [weights_of(r.content["arrays"]) for r in replies if r.has_content()]
            return record(project.merged(self.model, uploads)), None

    app = ClientApp()

    @app.train()
    def train(message, context):
        partition, content = context.node_config["partition-id"], message.content
        sent, round = weights_of(content["arrays"]), content["config"]["server-round"]
        arrays = record(project.upload(sent, partition, round))
        metrics = MetricRecord({"num-examples": 40 + partition})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    make = Unpacking if project.protocol.unpack else project.strategy
    make = getattr(current, make) if isinstance(make, str) else make
    strategy = make(fraction_train=project.fraction, fraction_evaluate=0)
    strategy = FreeRiderGuard(strategy, seed=0, **options) if options else strategy
    grid = SimulationGrid(app, project.nodes, workers=0)
    result = strategy.start(grid, record(project.initial), project.rounds)
    return weights_of(result.arrays) or project.initial, strategy


@dataclass(frozen=True)
class Proxy:
    cid: str


def _run_legacy(project, options):
    """Positions stand for names here, so the names travel in the metrics."""

    class Unpacking(legacy.FedAvg):
        def configure_fit(self, server_round, parameters, client_manager):
            self.model = named(parameters, project.initial)
            return super().configure_fit(server_round, parameters, client_manager)

        def aggregate_fit(self, server_round, results, failures):
            uploads = [named(r.parameters, r.metrics["names"].split("|")) for _, r in results]
            return ndarrays_to_parameters(list(project.merged(self.model, uploads).values())), {}

    def named(parameters, names):
        return dict(zip(names, parameters_to_ndarrays(parameters), strict=False))

    parameters = ndarrays_to_parameters(list(project.initial.values()))
    make = Unpacking if project.protocol.unpack else getattr(legacy, project.strategy)
    strategy = make(fraction_fit=project.fraction, initial_parameters=parameters)
    strategy = LegacyFreeRiderGuard(strategy, seed=0, **options) if options else strategy
    manager = SimpleClientManager()
    for partition in range(project.nodes):
        manager.register(Proxy(str(node(partition))))
    for round in range(1, project.rounds + 1):
        results, failures = [], []
        for proxy, call in strategy.configure_fit(round, parameters, manager):
            partition = int(proxy.cid) - node(0)
            try:
                upload = project.upload(named(call.parameters, project.initial), partition, round)
            except ConnectionError as error:
                failures.append(error)
                continue
            arrays, names = ndarrays_to_parameters(list(upload.values())), "|".join(upload)
            result = FitRes(Status(Code.OK, ""), arrays, 40 + partition, {"names": names})
            results.append((proxy, result))
        parameters = strategy.aggregate_fit(round, results, failures)[0] or parameters
    return named(parameters, project.initial), strategy
