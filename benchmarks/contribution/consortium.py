"""Small federations in plain PyTorch, whose sites differ in known ways."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import dataset_of

ROUNDS, BATCH, EXAMPLES, LARGE_SAMPLE = 10, 20, 200, 2000
MODELS = {
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(196, 10)),
    "MLP": lambda: nn.Sequential(nn.Flatten(), nn.Linear(196, 32), nn.ReLU(), nn.Linear(32, 10)),
    "CNN": lambda: convolutional(nn.Identity()),
    "BatchNorm": lambda: convolutional(nn.BatchNorm2d(8)),
    "hospitals": lambda: nn.Linear(10, 2),
}
OPTIMISERS = {"SGD": (torch.optim.SGD, 0.1), "Adam": (torch.optim.Adam, 0.005)}


def convolutional(norm):
    return nn.Sequential(nn.Conv2d(1, 8, 4, 2), norm, nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))


@cache
def images(name, folder):
    """Halved to 14 by 14, so that retraining on every coalition is affordable."""
    train = dataset_of(RunConfig(dataset=name, data_dir=folder)).train
    x, y = torch.tensor(train[:30_000].inputs()), torch.tensor(train.y[:30_000])
    return functional.avg_pool2d(x.reshape(-1, 1, 28, 28), 2), y.long()


@cache
def hospitals(folder):
    """As FLamby has them: without three sparse columns, and then without incomplete rows."""
    tables = []
    for path in sorted(Path(folder).glob("*.csv")):
        rows = [row[:10] + row[13:] for row in csv.reader(path.read_text().splitlines()[1:])]
        tables.append(np.array([row for row in rows if "?" not in row and "" not in row], float))
    pooled = np.vstack(tables)[:, :10]
    return [
        (
            torch.tensor((table[:, :10] - pooled.mean(0)) / pooled.std(0), dtype=torch.float32),
            torch.tensor(table[:, 10] > 0).long(),
        )
        for table in tables
    ]


@dataclass(frozen=True)
class Setting:
    model: str
    optimiser: str
    split: str  # "IID", "skewed", or how the sites differ: "sizes", "labels" or "classes"
    sites: int
    server_examples: int
    seed: int


class Consortium:
    def __init__(self, setting, folders):
        self.setting, self.folders, self.rng = setting, folders, np.random.default_rng(setting.seed)
        torch.set_num_threads(1)
        self.reseed(setting.seed)
        self.sites, self.held_out = (
            self._hospitals if setting.model == "hospitals" else self._images
        )()
        self.server = tuple(part[: setting.server_examples] for part in self.held_out)
        self.large_sample = tuple(part[-LARGE_SAMPLE:] for part in self.held_out)

    def reseed(self, training_seed):
        """Other first weights and other batches, for the same data."""
        torch.manual_seed(training_seed)
        self.module, self.training_seed = MODELS[self.setting.model](), training_seed
        self.initial = self.weights()

    def weights(self):
        return {key: value.numpy().copy() for key, value in self.module.state_dict().items()}

    def load(self, weights):
        for key, value in self.module.state_dict().items():
            value.copy_(torch.from_numpy(np.array(weights[key])))
        return self.module

    def train(self, weights, x, y, seed):
        kind, rate = OPTIMISERS[self.setting.optimiser]
        module = self.load(weights).train()
        optimiser = kind(module.parameters(), rate)
        for rows in np.array_split(
            np.random.default_rng(seed).permutation(len(y)), -(-len(y) // BATCH)
        ):
            optimiser.zero_grad()
            functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimiser.step()
        return self.weights()

    @torch.no_grad()
    def losses(self, weights):
        x, y = self.server
        return functional.cross_entropy(self.load(weights).eval()(x), y, reduction="none").numpy()

    @torch.no_grad()
    def accuracy_of(self, members):
        """After FedAvg among these sites alone."""
        weights, counts = self.initial, [len(self.sites[site][1]) for site in members]
        for round in range(1, ROUNDS + 1) if members else ():
            with torch.enable_grad():
                replies = [
                    self.train(weights, *self.sites[site], [site, round]) for site in members
                ]
            weights = average(replies, counts)
        return self.accuracy(weights, *self.large_sample)

    @torch.no_grad()
    def accuracy(self, weights, x, y):
        return float((self.load(weights).eval()(x).argmax(1) == y).float().mean())

    def _images(self):
        (x, y), rng, setting = images("mnist", self.folders["mnist"]), self.rng, self.setting
        order, sites = rng.permutation(len(y)), []
        held_out, pool = np.split(order, [setting.server_examples + LARGE_SAMPLE])
        for rank in rng.permutation(np.linspace(0, 1, setting.sites)):
            size = round(30 * 16**rank) if setting.split == "sizes" else EXAMPLES
            odds = rng.dirichlet([0.5] * 10) + 1e-9 if setting.split == "skewed" else np.ones(10)
            if setting.split == "classes":
                odds = rng.permutation(10) < 1 + round(9 * rank)
            chances = odds[y[pool]] / odds[y[pool]].sum()
            rows = rng.choice(pool, size, replace=False, p=chances)
            wrong = torch.tensor(rng.random(size) < 0.8 * rank * (setting.split == "labels"))
            sites.append((x[rows], torch.where(wrong, torch.randint(10, (size,)), y[rows])))
        return sites, (x[held_out], y[held_out])

    def _hospitals(self):
        """Each gives the server a fifth of its patients."""
        sites, given = [], []
        for x, y in hospitals(self.folders["hospitals"]):
            server, own = np.split(self.rng.permutation(len(y)), [len(y) // 5])
            sites.append((x[own], y[own]))
            given.append((x[server], y[server]))
        return sites, tuple(map(torch.cat, zip(*given, strict=True)))


def average(models, counts):
    return {
        key: np.average([model[key] for model in models], 0, counts).astype(array.dtype)
        for key, array in models[0].items()
    }
