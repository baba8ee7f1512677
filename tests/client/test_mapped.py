from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from flwr_freerider.client.mapped import train_mapped
from flwr_freerider.client.mapping_trial import WithoutDropout
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.trainers import training_for
from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from tests.client.test_stacked import assert_same_updates, jobs
from tests.federations import federate, honest_flags, named_exactly

UNEVEN = [25, 3, 41, 40, 25]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(64, 16), nn.Linear(16, 10)

    def forward(self, x):
        return self.head(self.features(self.body(x.view(-1, 64))).tanh())

    def features(self, x):
        return x


class Awkward(Net):
    """With tied, frozen and unused weights, BatchNorm, and a buffer that is not saved."""

    def __init__(self):
        super().__init__()
        self.once, self.again, self.frozen, self.unused = (nn.Linear(16, 16) for _ in range(4))
        self.again.weight = self.once.weight
        self.frozen.requires_grad_(False)
        self.norm = nn.BatchNorm1d(16)
        self.register_buffer("scale", torch.full([16], 2.0), persistent=False)

    def features(self, x):
        return self.frozen(self.again(self.once(self.norm(x.tanh())).tanh())) * self.scale


class Attending(Net):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)

    def features(self, x):
        return self.layer(x.view(-1, 4, 4)).flatten(1)


class Viewing(nn.Module):
    """It flattens with `view`, and changes images in place."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 6, 3, padding=1), nn.Conv2d(6, 4, 3, padding=1)
        self.pool, self.head = nn.MaxPool2d(3, 2, padding=1), nn.Linear(16, 10)

    def forward(self, x):
        x = self.pool(self.first(x)).relu_()
        x = nn.functional.avg_pool2d(self.second(x), kernel_size=2)
        return self.head(x.view(len(x), -1))


class Branching(Net):
    def features(self, x):
        return x if x.mean() > 0 else -x


class WarmingUp(Net):
    """Its count of steps is a Python number, which all the stacked clients would share."""

    steps = 0

    def features(self, x):
        self.steps += self.training
        return x * (1 + self.steps)


def wide():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8000), nn.Linear(8000, 10))


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("model", ["linear", f"{__name__}:Net", f"{__name__}:Awkward"])
def test_any_model_and_optimizer_match_the_plain_loop(model, optimizer):
    work = jobs(UNEVEN, model=model, optimizer=optimizer, epochs=2, learning_rate=0.005)
    assert_same_updates(work, train_mapped)


def test_a_users_convolutions_and_pooling_match():
    assert_same_updates(jobs(UNEVEN, model=f"{__name__}:Viewing"), train_mapped)


def test_convolutions_with_batch_statistics_match():
    with WithoutDropout():
        assert_same_updates(jobs([25, 20, 12], model="cnn-bn"), train_mapped)


def test_moon_matches_when_only_some_have_a_previous_model():
    first, *others = jobs(UNEVEN, model=f"{__name__}:Net", algorithm="moon", optimizer="momentum")
    previous = first.architecture.initial_weights(1)
    assert_same_updates([first, *(replace(job, previous=previous) for job in others)], train_mapped)


def test_dropout_draws_each_client_its_own_masks_and_repeats():
    clones = jobs([10], model="cnn-bn") * 3
    first, again = (train_mapped(clones).losses for _ in range(2))
    assert len(set(first)) == 3 and np.array_equal(first, again)


def trainer(model, clients=40):
    return training_for(RunConfig(model=model, clients=clients), load_dataset("digits")).train


@pytest.mark.parametrize("model", ["cnn-bn", f"{__name__}:Awkward", f"{__name__}:Attending"])
def test_a_model_is_stacked_once_there_are_enough_clients(model, caplog):
    assert (trainer(model), trainer(model, clients=10)) == (train_mapped, train_each)
    assert not caplog.text


@pytest.mark.parametrize(
    ("model", "cause"),
    [("Branching", "control flow"), ("WarmingUp", "changes the module"), ("wide", "too large")],
)
def test_another_trains_in_the_plain_loop_and_the_log_says_why_once(model, cause, caplog):
    caplog.set_level("ERROR", "flwr")  # as the command line has it
    caplog.set_level("WARNING", "flwr_freerider")
    federate(model=f"{__name__}:{model}", clients=24, samples_per_client=10, rounds=2)
    (line,) = [text for text in caplog.messages if "one at a time" in text]
    assert cause in line


def test_the_guard_names_the_riders_among_mapped_clients():
    federation = federate(
        model="cnn-bn", clients=24, free_riders=2, attack="linear,delta", rounds=4
    )
    assert named_exactly(federation) and not honest_flags(federation)
