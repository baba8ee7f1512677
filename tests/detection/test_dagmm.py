import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from flwr_freerider.detection.dagmm import mixture
from flwr_freerider.detection.dagmm import network as dagmm
from flwr_freerider.detection.dagmm.mixture import Mixture
from flwr_freerider.detection.dagmm.network import Dagmm


@pytest.mark.parametrize("samples", [2, 3, 50])
def test_the_energy_is_scipys_negative_log_density(samples):
    rng = np.random.default_rng(samples)
    z, others = rng.normal(0, 5, (samples, 4)), rng.normal(0, 50, (7, 4))
    membership = rng.dirichlet([1, 1, 1], samples)
    components = [
        np.log(shares.mean())
        + multivariate_normal(
            np.average(z, axis=0, weights=shares),
            np.cov(z.T, aweights=shares, bias=True) + np.eye(4),
        ).logpdf(others)
        for shares in membership.T
    ]
    energy = Mixture.estimate(z, membership).energy(others)
    np.testing.assert_allclose(energy, -logsumexp(components, axis=0), rtol=1e-9)


def test_the_gradient_is_autograds():
    rng = np.random.default_rng(0)
    x, extra = rng.normal(size=(9, 20)), rng.normal(size=(9, 1))
    dropout = 2.0 * (rng.random((9, dagmm.ESTIMATOR)) > 0.5)
    network = Dagmm(20, extra_features=1, seed=0)
    layers = [torch.tensor(layer, requires_grad=True) for layer in network.layers()]

    def dense(number, inputs):
        return inputs @ layers[number][:-1] + layers[number][-1]

    inputs = torch.tensor(x)
    code = dense(1, dense(0, inputs).tanh())
    rebuilt = dense(3, dense(2, code).tanh())
    error = (inputs - rebuilt).norm(dim=1) / inputs.norm(dim=1)
    features = torch.column_stack([code, error, torch.cosine_similarity(inputs, rebuilt)])
    z = torch.hstack([features / torch.tensor(dagmm.RESOLUTION), torch.tensor(extra)])
    membership = dense(5, dense(4, z.asinh()).tanh() * torch.tensor(dropout)).softmax(dim=1)
    densities, penalty = [], 0
    for shares in membership.T:
        mean = shares @ z / shares.sum()
        covariance = (shares * (z - mean).T) @ (z - mean) / shares.sum() + torch.eye(4)
        normal = torch.distributions.MultivariateNormal(mean, covariance)
        densities.append(shares.mean().log() + normal.log_prob(z))
        penalty += (1 / covariance.diag()).sum()
    energy = -torch.stack(densities).logsumexp(dim=0).mean()
    loss = (inputs - rebuilt).square().sum(dim=1).mean()
    (loss + mixture.ENERGY_WEIGHT * energy + mixture.VARIANCE_PENALTY * penalty).backward()

    expected = np.concatenate([layer.grad.numpy().ravel() for layer in layers])
    np.testing.assert_allclose(network.gradient(x, extra, dropout), expected, atol=1e-9)
