from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from flwr_freerider.client import moon
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.task.models import weights_of
from tests.client.test_stacked import jobs
from tests.federations import federate


def test_the_loss_is_the_papers_formula():
    (job,) = jobs([12], algorithm="moon")
    job = replace(job, previous=job.architecture.initial_weights(1))
    inputs = torch.from_numpy(job.samples.inputs())
    local, shared, previous = (
        job.architecture.build(weights)[:-1](inputs)
        for weights in (job.architecture.initial_weights(2), job.weights, job.previous)
    )
    near, far = ((torch.cosine_similarity(local, z) / 0.5).exp() for z in (shared, previous))
    loss = moon.contrastive_loss(local, moon.contrasts(job))
    torch.testing.assert_close(loss, -(near / (near + far)).log())


def test_the_previous_model_takes_effect_from_the_second_round():
    def same_as_sgd(**options):
        sgd, own = (federate(algorithm=name, **options).weights for name in ("sgd", "moon"))
        return all(np.array_equal(sgd[key], own[key]) for key in sgd)

    assert same_as_sgd(rounds=1)
    assert not same_as_sgd(rounds=2)
    assert same_as_sgd(rounds=2, mu=0)


@pytest.mark.parametrize("train", [train_each, train_stacked])
def test_four_rounds_match_a_plain_implementation_of_the_papers_equations(train):
    work = jobs([30, 50], algorithm="moon", mu=1, learning_rate=0.1)
    shared = work[0].architecture.build(work[0].weights)
    models = [None, None]
    for _ in range(4):
        models = [by_the_equations(job, shared, old) for job, old in zip(work, models, strict=True)]
        shared = work[0].architecture.build(average(map(weights_of, models)))
        ours = [outcome.weights for outcome in train(work)]
        work = [
            replace(job, weights=average(ours), previous=own, round=job.round + 1)
            for job, own in zip(work, ours, strict=True)
        ]
    for key, expected in weights_of(shared).items():
        np.testing.assert_allclose(work[0].weights[key], expected, atol=1e-5)


def average(pair):
    first, second = pair
    return {key: (first[key] + second[key]) / 2 for key in first}


def by_the_equations(job, shared, previous):
    model, config = deepcopy(shared), job.config
    optimizer = torch.optim.SGD(model.parameters(), config.learning_rate)
    for rows in job.batches():
        x, y = torch.from_numpy(job.samples.inputs()[rows]), torch.from_numpy(job.samples.y[rows])
        near, far = (
            (torch.cosine_similarity(model[:-1](x), frozen[:-1](x).detach()) / 0.5).exp()
            for frozen in (shared, previous or shared)
        )
        contrastive = -(near / (near + far)).log().mean()
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(model(x), y) + config.mu * contrastive).backward()
        optimizer.step()
    return model
