"""One federation: a trainer, the habits of its clients, a server, and perhaps riders."""

import logging
import math
import random
import warnings
from dataclasses import dataclass, replace

import numpy as np
import sklearn
import torch
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy

from benchmarks.strangers import habits, pytorch, scikit
from benchmarks.strangers.data import log_uniform, pick, share
from flwr_freerider import FreeRiderGuard, SimulationGrid
from flwr_freerider.strategies.records import to_record, to_weights

TUNED_ON = {
    "scikit-learn MLP": scikit.Mlp,
    "scikit-learn logistic regression": scikit.Logistic,
    "scikit-learn SGD": scikit.Sgd,
    "scikit-learn Perceptron": scikit.Perceptron,
    "PyTorch on tables": pytorch.Table,
    "PyTorch, a million weights": pytorch.Wide,
    "PyTorch CNN": pytorch.Images,
    "PyTorch bag of words": pytorch.BagOfWords,
    "PyTorch transformer": pytorch.Transformer,
    "scikit-learn elastic net": scikit.ElasticNet,
    "PyTorch GRU": pytorch.Recurrent,
}
HELD_OUT = {
    "scikit-learn k-means": scikit.KMeans,
    "PyTorch autoencoder": pytorch.Autoencoder,
}
HABITS = {
    "Less than one batch": habits.DropLast,
    "Nothing left to learn": habits.NothingToLearn,
    "Data that arrives late": habits.LateData,
    "Momentum from the last model": habits.Momentum,
    "DP-SGD": habits.PrivateSgd,
    "Frozen layers": habits.FrozenLayers,
    "Sparse uploads": habits.SparseUploads,
}
FAMILIES = TUNED_ON | HELD_OUT | HABITS
SERVERS = {
    "FedAvg": strategy.FedAvg,
    "FedAvgM": lambda **options: strategy.FedAvgM(server_momentum=0.7, **options),
    "FedAdam": lambda **options: strategy.FedAdam(eta=0.01, **options),
    "FedMedian": strategy.FedMedian,
}
SCHEDULES = {
    "constant": lambda progress: 1,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "steps": lambda progress: 0.1 ** int(4 * progress),
}


@dataclass(frozen=True)
class Project:
    seed: int
    clients: int = 10
    rounds: int = 20
    fraction: float = 1.0
    examples: int = 64  # at the median site
    inequality: float = 0.0  # the spread of the sites' log sizes
    skew: float = 0.0
    server: str = "FedAvg"
    schedule: str = "constant"
    dtype: str = ""  # of the floats that travel; empty leaves the trainer's own
    keep_best: bool = False  # early stopping: return the sent model if training made it worse
    clip: float = 0.0  # the longest update

    @classmethod
    def draw(cls, seed, crowd):
        """A few sites for many rounds, or a crowd for fewer."""
        rng = np.random.default_rng([seed, 1])
        project = cls(
            seed,
            clients=pick(rng, 2, 3, 4, 5, 6, 8, 10),
            rounds=round(log_uniform(rng, 15, 100)) if rng.random() < 0.93 else 300,
            fraction=pick(rng, 1.0, 1.0, 1.0, 0.6),
            examples=pick(rng, 20, 50, 120),
            inequality=pick(rng, 0, 0.3, 1),
            skew=pick(rng, 0, 0, 1, 0.2),
            server=pick(rng, "FedAvg", "FedAvg", *SERVERS),
            schedule=pick(rng, "constant", *SCHEDULES),
            dtype=pick(rng, "", "", "", "float16", "float64"),
            keep_best=rng.random() < 0.2,
            clip=pick(rng, 0, 0, 0, 0, 0.1),
        )
        if not crowd:
            return project
        fraction, clients = pick(rng, 1.0, 1.0, 0.3), pick(rng, 30, 100, 100, 100)
        rounds, examples = round(rng.integers(6, 13) / fraction), min(project.examples, 50)
        return replace(
            project, clients=clients, rounds=rounds, fraction=fraction, examples=examples
        )

    def run(self, family, mods=(), **options):
        """The guard's report, and each node's partition."""
        played = self.play(family, mods, **options)
        return played.guard.report, played.partitions

    def play(self, family, mods=(), **options):
        logging.getLogger("flwr").setLevel(logging.ERROR)
        torch.set_num_threads(1)
        random.seed(self.seed)  # Flower samples nodes with it
        with warnings.catch_warnings(action="ignore"), sklearn.config_context(**QUICK):
            sites = Sites(self, family)
            app = ClientApp(mods=list(mods))
            app.train()(sites.train)
            server = SERVERS[self.server](fraction_train=self.fraction, fraction_evaluate=0)
            guard = FreeRiderGuard(server, seed=self.seed, **options)
            grid = SimulationGrid(app, self.clients, workers=0)
            first = sites.pack(sites.trainer.initial)
            last = guard.start(grid, first, self.rounds).arrays or first
        return Played(guard, grid.partitions, sites, list(to_weights(last).values()))


@dataclass(frozen=True)
class Played:
    guard: FreeRiderGuard
    partitions: dict[int, int]
    sites: "Sites"
    model: list[np.ndarray]

    def loss(self):
        """Of the last model, on the sites' data."""
        trainer, rows = self.sites.trainer, np.concatenate(self.sites.shares)[:1000]
        with warnings.catch_warnings(action="ignore"):
            return float(trainer.loss(0, self.model, *(part[rows] for part in trainer.data)))


QUICK = {"assume_finite": True, "skip_parameter_validation": True}


class Sites:
    def __init__(self, project, family):
        rng = np.random.default_rng([project.seed, 2])
        sizes = project.examples * rng.lognormal(0, project.inequality, project.clients)
        sizes = np.clip(sizes, 8, 5 * project.examples).astype(int)
        self.project, self.trainer = project, family(rng, 2 * sizes.sum() + 200)
        self.shares = share(rng, self.trainer.data[1], sizes, project.skew)

    def pack(self, weights):
        dtype = self.project.dtype
        cast = [a.astype(dtype) if dtype and a.dtype.kind == "f" else a for a in weights]
        return to_record({f"array{n:02}": np.asarray(array) for n, array in enumerate(cast)})

    def train(self, message, context):
        project, site = self.project, context.node_config["partition-id"]
        sent = list(to_weights(message.content["arrays"]).values())
        x, y = (part[self.shares[site]] for part in self.trainer.data)
        held = len(y) // 4 * project.keep_best
        self.trainer.round = message.content["config"]["server-round"]
        progress = (self.trainer.round - 1) / project.rounds
        weights = self.trainer.fit(
            site, sent, x[held:], y[held:], SCHEDULES[project.schedule](progress)
        )
        if project.clip:
            changes = [new - old for new, old in zip(weights, sent, strict=True)]
            length = math.sqrt(sum(np.square(c, dtype=float).sum() for c in changes if c.ndim))
            scale = min(1, project.clip / (length or 1))
            weights = [old + scale * change for old, change in zip(sent, changes, strict=True)]
        if held:
            weights = min(
                sent, weights, key=lambda w: self.trainer.loss(site, w, x[:held], y[:held])
            )
        content = {"arrays": self.pack(weights), "metrics": MetricRecord({"num-examples": len(y)})}
        return Message(RecordDict(content), reply_to=message)
