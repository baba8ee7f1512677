"""What a short trial would not show is never stacked."""

import random

import pytest
import torch
from torch import nn

from flwr_freerider.client.mapping_trial import obstacle
from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.models import Architecture


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 10)
        )

    def forward(self, x):
        return self.layers(x)


class Clipped(Plain):
    def __init__(self):
        super().__init__()
        self.layers[3].weight.register_hook(lambda gradient: gradient.clamp(-99, 99))


class ClippedInside(Plain):
    def forward(self, x):
        if (logits := self.layers(x)).requires_grad:
            logits.register_hook(lambda gradient: gradient.clamp(-99, 99))
        return logits


class Counting(Plain):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return self.layers(x) * (1 + (self.steps > 99))


class Skipping(Plain):
    def forward(self, x):
        return self.layers(x) * (random.random() > 1e-6)


class Attending(Plain):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        return self.layers(self.encoder(torch.flatten(x, 1, 2)))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("Plain", ""),
        ("Clipped", "hooks"),
        ("ClippedInside", "hooks"),
        ("Counting", "changes the module"),
        ("Skipping", "random numbers"),
        ("Attending", "TransformerEncoderLayer"),
    ],
)
def test_the_obstacle_is_named(model, words):
    architecture = Architecture(f"{__name__}:{model}", (1, 8, 8), 10)
    reason = obstacle(RunConfig(), architecture, load_dataset("digits").train)
    assert words in reason and bool(reason) == bool(words)
