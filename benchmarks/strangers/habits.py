"""Honest habits from public reports, each on a network for tables or images.

A habit is had by a share of the sites: all of them, half, or a few.
"""

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

from benchmarks.strangers.data import images, log_uniform, pick
from benchmarks.strangers.pytorch import Network, Table


class Habit(Network):
    shares = (1.0, 0.5, 0.3)

    def __init__(self, rng, count):
        super().__init__(rng, count)
        self.share = pick(rng, *self.shares)
        self.choose(rng)

    def build(self, rng, count):
        if rng.random() < 0.5:
            return Table.build(self, rng, count)
        self.data = images(rng, count)
        layers = [nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)]
        return nn.Sequential(nn.Flatten(), *layers)

    def choose(self, rng):
        """Draw the habit's own settings."""

    def fit(self, site, weights, x, y, pace):
        has_it = site * 0.618 % 1 < self.share  # spread evenly over the sites
        return (self.fit_with_habit if has_it else self.fit_plainly)(site, weights, x, y, pace)

    fit_plainly = Network.fit


class DropLast(Habit):
    """The loader drops the last short batch, so a site with under one batch takes no step."""

    shares = (1.0,)

    def choose(self, rng):
        self.batch = pick(rng, 10, 16, 32, 64)

    def fit_with_habit(self, site, weights, x, y, pace):
        rows = self.rng.permutation(len(y))[: len(y) - len(y) % self.batch]
        return self.fit_plainly(site, weights, x[rows], y[rows], pace) if len(rows) else weights


class NothingToLearn(Habit):
    """A site trains only while its loss is above a target, which the model soon meets."""

    def choose(self, rng):
        x, y = (part[:200] for part in self.data)
        for _ in range(pick(rng, 3, 20)):
            self.initial = self.fit_plainly(-1, self.initial, x, y, 1)
        self.target = self.loss(-1, self.initial, x, y) * pick(rng, 0.9, 1.0, 1.1)

    def fit_with_habit(self, site, weights, x, y, pace):
        learned = self.loss(site, weights, x, y) < self.target
        return weights if learned else self.fit_plainly(site, weights, x, y, pace)


class LateData(Habit):
    """A site's data arrives in round 6. Until then it returns the model."""

    shares = (0.1, 0.3)

    def fit_with_habit(self, site, weights, x, y, pace):
        return self.fit_plainly(site, weights, x, y, pace) if self.round > 5 else weights


class Momentum(Habit):
    """A site adds a part of the step since the last model that it was sent, before or after."""

    def choose(self, rng):
        self.last, self.pull = {}, pick(rng, 0.2, 0.5, 0.8)
        self.looks_ahead = rng.random() < 0.5

    def fit_with_habit(self, site, weights, x, y, pace):
        before, self.last[site] = self.last.get(site, weights), weights
        pulls = [self.pull * (now - then) for now, then in zip(weights, before, strict=True)]
        if self.looks_ahead:
            return self.fit_plainly(site, list(map(np.add, weights, pulls)), x, y, pace)
        return list(map(np.add, self.fit_plainly(site, weights, x, y, pace), pulls))


class PrivateSgd(Habit):
    """Opacus's DP-SGD. As in Flower's example, odd sites add half as much noise again."""

    shares = (1.0, 1.0, 0.5)

    def choose(self, rng):
        self.kind, self.options = "SGD", {"momentum": pick(rng, 0, 0.9)}
        self.rate, self.noise = log_uniform(rng, 0.01, 0.1), pick(rng, 0.5, 1.0, 1.0, 2.0)
        self.batch = 32

    def fit_with_habit(self, site, weights, x, y, pace):
        self.load(weights)
        module = GradSampleModule(self.module.train())
        optimizer = DPOptimizer(
            torch.optim.SGD(module.parameters(), self.rate * pace, **self.options),
            noise_multiplier=self.noise * (1.5 if site % 2 else 1),
            max_grad_norm=1.0,
            expected_batch_size=self.batch,
        )
        for rows in np.split(self.rng.permutation(len(y)), range(self.batch, len(y), self.batch)):
            optimizer.zero_grad()
            self.objective(x[rows], y[rows]).backward()
            optimizer.step()
        module.to_standard_module()
        return self.read()


class FrozenLayers(Habit):
    """A site leaves its first layers as they came: always the same ones, or as time allows."""

    shares = (0.5, 0.3)

    def choose(self, rng):
        self.varies, self.head_too = rng.random() < 0.5, rng.random() < 0.2

    def fit_with_habit(self, site, weights, x, y, pace):
        trained, layers = self.fit_plainly(site, weights, x, y, pace), len(weights) // 2
        frozen = 2 * (self.rng.integers(layers) if self.varies else layers - 1)
        if self.head_too and layers > 1:
            return trained[:-2] + weights[-2:]
        return weights[:frozen] + trained[frozen:]


class SparseUploads(Habit):
    """A site sends the largest of its changes, or a random few."""

    def choose(self, rng):
        self.sent, self.largest = pick(rng, 0.01, 0.1, 0.3), rng.random() < 0.7

    def fit_with_habit(self, site, weights, x, y, pace):
        def sparse(old, new):
            merit = abs(new - old) if self.largest else self.rng.random(old.shape)
            return np.where(merit >= np.quantile(merit, 1 - self.sent), new, old)

        return list(map(sparse, weights, self.fit_plainly(site, weights, x, y, pace)))
