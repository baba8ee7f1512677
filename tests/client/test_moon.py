from dataclasses import replace

import numpy as np
import torch

from flwr_freerider.client import moon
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
