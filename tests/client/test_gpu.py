from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from flwr_freerider.client.cuda_graphs import Replayed
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.config import RunConfig
from flwr_freerider.simulation.run import simulate
from flwr_freerider.task.models import accuracy
from tests.client.test_stacked import assert_same_updates, enlarged, jobs
from tests.federations import federate, named_exactly

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TRAINERS = pytest.mark.parametrize("train", [train_each, train_stacked])


class Branching(nn.Linear):
    def __init__(self):
        super().__init__(64, 10)

    def forward(self, x):
        return super().forward(x.flatten(1) * (1 if x.mean() > -0.03 else 0.5))


def same(first, second):
    return all(np.array_equal(first[key], second[key]) for key in first)


def test_a_replayed_step_takes_effect_once_a_call_and_reads_its_new_arguments():
    total = torch.zeros((), device="cuda")
    add = Replayed(lambda values: total.add_(values.sum()) * 2)
    calls = [[1], [2], [3, 4], [5], [6, 7], [8, 9]]
    doubled = [add(torch.tensor(values, device="cuda")).item() for values in calls]
    assert doubled == [2, 6, 20, 30, 56, 90]


@TRAINERS
@pytest.mark.parametrize("model", ["mlp", "cnn", "moon-cnn"])
def test_sgd_and_moon_match_the_cpu(train, model):
    first, *others = jobs([25, 3, 54, 40], model=model, algorithm="moon", epochs=2, device="cuda")
    previous = first.architecture.initial_weights(1)
    assert_same_updates([first, *(replace(job, previous=previous) for job in others)], train)


@TRAINERS
def test_larger_images_and_a_model_for_each_client_match_the_cpu(train):
    first, second = map(enlarged, jobs([45, 30], model="cnn", device="cuda"))
    second = replace(second, weights=second.architecture.initial_weights(1))
    assert_same_updates([first, second], train)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "momentum"},
        {"optimizer": "adam", "learning_rate": 0.001},
        {"model": f"{__name__}:Branching"},
    ],
)
def test_other_optimizers_and_a_model_that_branches_match_the_cpu(options):
    assert_same_updates(jobs([65], device="cuda", **options), train_each)


def test_changes_are_counted_as_on_the_cpu():
    counts = [
        train_each([replace(job, counts_changes=True) for job in jobs([90], device=device)])[0]
        for device in ("cpu", "cuda")
    ]
    assert np.mean(counts[0].frequencies == counts[1].frequencies) > 0.99


@pytest.mark.parametrize("model", ["cnn-bn", "resnet18"])
def test_training_repeats_exactly_and_leaves_the_callers_generator_alone(model):
    work = jobs([45], model=model, device="cuda")
    (first,) = train_each(work)
    torch.rand(1, device="cuda")
    before = torch.cuda.get_rng_state()
    assert same(first.weights, train_each(work)[0].weights)
    assert torch.equal(before, torch.cuda.get_rng_state())


@TRAINERS
def test_memory_does_not_grow_with_the_rounds(train):
    def reserved_after(rounds):
        for _ in range(rounds):
            train(jobs([60, 30], model="moon-cnn", device="cuda"))
        return torch.cuda.memory_reserved()

    assert reserved_after(5) == reserved_after(20)


def test_accuracy_matches_the_cpu():
    (job,) = jobs([1000], model="cnn")
    scored = job.architecture, train_stacked([job])[0].weights, job.samples
    assert accuracy(*scored, "cuda") == pytest.approx(accuracy(*scored), abs=0.002)


@pytest.mark.parametrize("options", [{}, {"model": "cnn", "algorithm": "moon", "holdout": 0.25}])
def test_the_same_riders_are_convicted_on_both_devices(options):
    riders = {"free_riders": 3, "attack": "echo,linear,delta"}
    assert all(named_exactly(federate(device=d, **riders, **options)) for d in ("cpu", "cuda"))


def test_a_run_resumed_on_ray_ends_as_an_unbroken_one_without_it(tmp_path):
    config = RunConfig(device="cuda", model="cnn", algorithm="moon", rounds=4, resume=True)
    unbroken, _ = simulate(config.replace(out=str(tmp_path / "unbroken")), workers=0)
    config = config.replace(out=str(tmp_path / "resumed"))
    simulate(config.replace(rounds=2), workers=0)
    resumed, _ = simulate(config, workers=2)
    assert named_exactly(resumed) and same(resumed.weights, unbroken.weights)
