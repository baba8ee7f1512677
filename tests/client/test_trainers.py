from dataclasses import replace

import numpy as np

from flwr_freerider.algorithms import ALGORITHMS, Algorithm
from flwr_freerider.client import trainers
from flwr_freerider.client.job import Job
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.models import Architecture


def test_a_new_trainer_is_one_line_and_stacks_only_if_it_says_so(monkeypatch):
    own = Algorithm("flwr_freerider.client.plain:train_each")
    monkeypatch.setitem(ALGORITHMS, "own", own)
    assert trainers.trainer_for(RunConfig(algorithm="own")) is train_each
    assert trainers.trainer_for(RunConfig(algorithm="moon")) is train_stacked
    assert trainers.trainer_for(RunConfig(optimizer="adam")) is train_each


def test_a_gpu_stacks_more_clients_unless_their_batches_are_large():
    def clients(**options):
        return trainers.batch_limits(RunConfig(model="moon-cnn", **options))[0]

    assert clients() < 22 <= clients(device="cuda")
    assert clients(device="cuda", batch_size=5000) == 1


def test_both_trainers_count_the_same_changes():
    architecture, digits = Architecture("mlp", (1, 8, 8), 10), load_dataset("digits").train
    job = Job(RunConfig(), architecture, architecture.initial_weights(0), digits, None, 0, 1, True)
    jobs = [replace(job, samples=digits[:size]) for size in (20, 90)]
    for steps, alone, stacked in zip((2, 9), train_each(jobs), train_stacked(jobs), strict=True):
        assert steps / 2 < alone.frequencies.max() <= steps
        assert np.mean(alone.frequencies == stacked.frequencies) > 0.99
