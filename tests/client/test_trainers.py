from dataclasses import replace

import numpy as np
import pytest

from flwr_freerider.algorithms import ALGORITHMS, Algorithm
from flwr_freerider.client import trainers
from flwr_freerider.client.job import Job
from flwr_freerider.client.mapped import train_mapped
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.models import Architecture


def training(**options):
    return trainers.training_for(RunConfig(**options), load_dataset("digits"))


def test_a_new_trainer_is_one_line_and_stacks_only_if_it_says_so(monkeypatch):
    own = Algorithm("flwr_freerider.client.plain:train_each")
    monkeypatch.setitem(ALGORITHMS, "own", own)
    assert training(algorithm="own", clients=100).train is train_each
    assert training(algorithm="moon").train is train_stacked
    assert training(optimizer="adam", clients=100).train is train_mapped


def test_a_gpu_stacks_more_clients_unless_their_batches_are_large():
    def clients(**options):
        return training(model="moon-cnn", **options).most_clients

    assert clients() < 22 <= clients(device="cuda")
    assert clients(device="cuda", batch_size=5000) == 1


def job_of(examples, **options):
    architecture, digits = Architecture("mlp", (1, 8, 8), 10), load_dataset("digits").train
    weights = architecture.initial_weights(0)
    return Job(RunConfig(**options), architecture, weights, digits[:examples], None, 0, 1)


@pytest.mark.parametrize("train", [train_each, train_stacked])
def test_changes_are_counted_once_an_epoch(train):
    (outcome,) = train([replace(job_of(90, epochs=2), counts_changes=True)])
    assert np.unique(outcome.frequencies).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("examples", "used"), [(25, 20), (20, 20), (7, 7)])
def test_a_short_last_batch_is_dropped_unless_it_is_the_only_one(examples, used):
    assert (job_of(examples, epochs=3, drop_last=True).batches() >= 0).sum() == 3 * used
