"""Real Flower strategies and ClientApps on an in-process grid, on either API."""

import random
from dataclasses import dataclass
from functools import partial

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp import strategy as current

from flwr_freerider import FreeRiderGuard, LegacyFreeRiderGuard, SimulationGrid
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.simulation.grid import FIRST_NODE_ID
from tests.strategies.models import Softmax

SOFTMAX = Softmax()


def node(partition):
    return FIRST_NODE_ID + partition


def convict(guard, *nodes):
    for one in nodes:
        guard.screen.recorder.assessments[one] = Assessment(Standing.CONVICTED, "Convicted before.")


def record(weights):
    return ArrayRecord({key: Array(np.asarray(array)) for key, array in weights.items()})


def weights_of(arrays):
    return {key: array.numpy() for key, array in arrays.items()}


def only(partitions, mod):
    def chosen(message, context, call_next):
        if context.node_config["partition-id"] in partitions:
            return mod(message, context, call_next)
        return call_next(message, context)

    return chosen


def same(first, second):
    """Bit for bit."""
    return [(a.dtype, a.shape, a.tobytes()) for a in first] == [
        (a.dtype, a.shape, a.tobytes()) for a in second
    ]


@dataclass
class Outcome:
    arrays: list
    train_metrics: dict  # by round
    losses: dict


class MessageApi:
    guard, flower = FreeRiderGuard, current

    def __repr__(self):
        return "message-api"

    def strategy(self, name="FedAvg", model=SOFTMAX, **options):
        return getattr(current, name)(**options)

    def app(self, model=SOFTMAX, mods=(), arrays_key="arrays", count_key="num-examples"):
        app = ClientApp(mods=list(mods))

        @app.train()
        def train(message, context):
            partition = context.node_config["partition-id"]
            rng = np.random.default_rng([partition, int(message.metadata.message_id)])
            weights, count = model.fit(weights_of(message.content[arrays_key]), partition, rng)
            metrics = MetricRecord({count_key: count, "train_loss": 1.0})
            content = RecordDict({arrays_key: record(weights), "metrics": metrics})
            return Message(content, reply_to=message)

        @app.evaluate()
        def evaluate(message, context):
            metrics = MetricRecord({count_key: 10, "loss": 0.5})
            return Message(RecordDict({"metrics": metrics}), reply_to=message)

        return app

    def run(self, strategy, model=SOFTMAX, *, mods=(), nodes=5, rounds=3, grid=None):
        grid = grid or SimulationGrid(self.app(model, mods), nodes, workers=0)
        _seed()
        result = strategy.start(grid, record(model.initial()), num_rounds=rounds)
        losses = {n: m["loss"] for n, m in result.evaluate_metrics_clientapp.items() if "loss" in m}
        return Outcome(result.arrays.to_numpy_ndarrays(), result.train_metrics_clientapp, losses)


class LegacyApi:
    guard, flower = LegacyFreeRiderGuard, legacy

    def __repr__(self):
        return "legacy-api"

    def strategy(self, name="FedAvg", model=SOFTMAX, **options):
        initial = ndarrays_to_parameters(list(model.initial().values()))
        return getattr(legacy, name)(initial_parameters=initial, **options)

    def app(self, model=SOFTMAX, mods=()):
        return ClientApp(lambda context: _Client(model, context).to_client(), list(mods))

    def run(
        self, strategy, model=SOFTMAX, *, mods=(), nodes=5, rounds=3, grid=None, fit_workflow=None
    ):
        grid = grid or SimulationGrid(self.app(model, mods), nodes, workers=0)
        _seed()
        context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(rounds), strategy)
        DefaultWorkflow(fit_workflow)(grid, context)
        metrics = {}
        for name, values in context.history.metrics_distributed_fit.items():
            for number, value in values:
                metrics.setdefault(number, {})[name] = value
        arrays = context.state[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
        return Outcome(arrays, metrics, dict(context.history.losses_distributed))


class _Client(NumPyClient):
    def __init__(self, model, context):
        self.model, self.partition = model, context.node_config["partition-id"]
        self.turns = context.state.metric_records.setdefault("turns", MetricRecord({"n": 0}))

    def fit(self, parameters, config):
        self.turns["n"] += 1
        rng = np.random.default_rng([self.partition, self.turns["n"]])
        weights, count = self.model.fit(dict(enumerate(parameters)), self.partition, rng)
        return list(weights.values()), count, {"train_loss": 1.0}

    def evaluate(self, parameters, config):
        return 0.5, 10, {"accuracy": 0.5}


def _seed():
    """Flower samples nodes and draws privacy noise from the global generators."""
    random.seed(0)
    np.random.seed(0)


MESSAGE, LEGACY = APIS = MessageApi(), LegacyApi()

STRATEGIES = {
    "FedAvg": current.FedAvg,
    "FedAvgM": partial(current.FedAvgM, server_momentum=0.7),
    "FedProx": partial(current.FedProx, proximal_mu=0.1),
    "FedAdam": partial(current.FedAdam, eta=0.02),
    "FedYogi": current.FedYogi,
    "FedAdagrad": partial(current.FedAdagrad, eta=0.02),
    "FedMedian": current.FedMedian,
    "FedTrimmedAvg": current.FedTrimmedAvg,
    "Krum": partial(current.Krum, num_malicious_nodes=1),
    "MultiKrum": partial(current.MultiKrum, num_malicious_nodes=1, num_nodes_to_select=3),
    "Bulyan": current.Bulyan,
    "QFedAvg": partial(current.QFedAvg, client_learning_rate=0.1),
}
