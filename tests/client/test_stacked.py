from dataclasses import replace

import numpy as np
import pytest

from flwr_freerider.client import stacked_layers
from flwr_freerider.client.job import Job
from flwr_freerider.client.plain import train_plain
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.models import Architecture


def jobs(sizes, **options):
    config, digits = RunConfig.parse({"mu": 1} | options), load_dataset("digits")
    architecture = Architecture(config.model, digits.input_shape, 10, config.projection_dim)
    weights = architecture.initial_weights(0)
    return [
        Job(config, architecture, weights, digits.train[100 * n : 100 * n + size], None, n, 1)
        for n, size in enumerate(sizes)
    ]


def assert_same_updates(work, train=train_stacked):
    """As the plain loop gives on the CPU."""
    for job, together in zip(work, train(work), strict=True):
        alone = train_plain(replace(job, config=job.config.replace(device="cpu")))
        assert together.loss == pytest.approx(alone.loss, rel=1e-4)
        for key, sent in job.weights.items():
            update = alone.weights[key] - sent
            error = together.weights[key] - alone.weights[key]
            assert np.linalg.norm(error) <= 1e-3 * np.linalg.norm(update) + 1e-7, key


@pytest.mark.parametrize("model", ["mlp", "cnn", "moon-cnn"])
def test_sgd_matches_the_plain_loop_for_unequal_clients(model):
    assert_same_updates(jobs([25, 3, 74, 40], model=model))


def enlarged(job):
    """Images of 16 by 24, which the convolutions do not pad."""
    architecture = replace(job.architecture, input_shape=(1, 16, 24))
    samples = replace(job.samples, x=job.samples.x.repeat(2, axis=2).repeat(3, axis=3))
    weights = architecture.initial_weights(0)
    return replace(job, architecture=architecture, samples=samples, weights=weights)


@pytest.mark.parametrize("change", [replace, enlarged])
def test_the_gpus_layers_match_on_the_cpu_too(monkeypatch, change):
    monkeypatch.setattr(stacked_layers, "LAYERS", stacked_layers.GPU_LAYERS)
    assert_same_updates([change(job) for job in jobs([25, 3, 40], model="cnn")])


@pytest.mark.parametrize("batch_size", [1, 7, 64, 500])
def test_any_batch_size_and_several_epochs_match(batch_size):
    assert_same_updates(jobs([70, 9], batch_size=batch_size, epochs=2))


@pytest.mark.parametrize(("model", "projection"), [("mlp", 0), ("mlp", 16), ("moon-cnn", 0)])
def test_moon_matches_the_plain_loop_when_only_some_have_a_previous_model(model, projection):
    first, *others = jobs([30, 12, 41], model=model, algorithm="moon", projection_dim=projection)
    previous = first.architecture.initial_weights(1)
    assert_same_updates([first, *(replace(job, previous=previous) for job in others)])
