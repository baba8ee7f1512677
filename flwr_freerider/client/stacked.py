"""Plain SGD for many clients of a built-in model at once.

Every weight gets a leading client axis. Dense layers become batched products whose update is fused
into one `baddbmm_`, so no gradient is ever stored; convolutions become grouped ones. Clients are
sorted by their number of steps, so those still training are always the first few.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flwr_freerider.client import moon
from flwr_freerider.client.job import Job, Outcome
from flwr_freerider.client.stacked_layers import StackedLayer, stack_layer
from flwr_freerider.config import RunConfig

STACKABLE = ("mlp", "cnn", "moon-cnn")


def can_stack(config: RunConfig) -> bool:
    return config.model in STACKABLE and config.optimizer == "sgd"


@torch.no_grad()
def train_stacked(jobs: Sequence[Job]) -> list[Outcome]:
    """Train jobs that share a configuration; each result is `train_plain`'s, to rounding."""
    order = sorted(range(len(jobs)), key=lambda index: -len(jobs[index].samples))
    outcomes = dict(zip(order, _train([jobs[index] for index in order]), strict=True))
    return [outcomes[index] for index in range(len(jobs))]


def _train(jobs: list[Job]) -> list[Outcome]:
    config = jobs[0].config
    layers = _stack_model(jobs)
    own_inputs = [torch.from_numpy(job.samples.inputs()).to(config.device) for job in jobs]
    inputs = torch.cat(own_inputs)
    contrasts = _contrasts(jobs, own_inputs)
    del own_inputs
    rows, shares = (torch.from_numpy(part).to(config.device) for part in _schedule(jobs))
    labels = torch.from_numpy(np.concatenate([job.samples.y for job in jobs])).to(config.device)
    targets = labels[rows].unsqueeze(-1)
    log_likelihoods = torch.zeros_like(shares)
    at_work = shares[:, :, 0, 0] > 0

    for step, clients in enumerate(at_work.sum(dim=1).tolist()):
        batch, target, share = rows[step, :clients], targets[step, :clients], shares[step, :clients]
        x = inputs.index_select(0, batch.flatten()).unflatten(0, batch.shape)
        for layer in layers[:-1]:
            x = layer.forward(x)
        log_probabilities = functional.log_softmax(layers[-1].forward(x), dim=-1)
        torch.gather(log_probabilities, 2, target, out=log_likelihoods[step, :clients])
        # From here on `gradient` carries the learning rate, so layers just subtract.
        rate = share * config.learning_rate
        gradient = log_probabilities.exp_().mul_(rate).scatter_add_(2, target, -rate)
        gradient = layers[-1].descend(gradient)
        if contrasts is not None:
            gradient += _contrastive_gradient(x, contrasts[batch]) * (rate * config.mu)
        for layer in reversed(layers[:-1]):
            gradient = layer.descend(gradient)

    losses = -(log_likelihoods * shares).sum(dim=(0, 2, 3)) / at_work.sum(dim=0)
    trained = {key: value for layer in layers for key, value in layer.weights().items()}
    return [
        Outcome({key: value[index] for key, value in trained.items()}, loss)
        for index, loss in enumerate(losses.tolist())
    ]


def _stack_model(jobs: list[Job]) -> list[StackedLayer]:
    with torch.device("meta"):
        model = jobs[0].architecture.build()
    weights = {
        key: torch.from_numpy(np.stack([job.weights[key] for job in jobs], dtype=np.float32)).to(
            jobs[0].config.device
        )
        for key in jobs[0].weights
    }
    layers: list[StackedLayer] = []
    for name, module in model.named_modules():
        if not isinstance(module, nn.Sequential):
            first = not any(layer.keys for layer in layers)
            layers.append(stack_layer(name, module, weights, first))
    return layers


def _schedule(jobs: list[Job]) -> tuple[np.ndarray, np.ndarray]:
    """By step, client and place in the batch: the example, and its share of the batch's loss."""
    batches = [job.batches() for job in jobs]
    steps, width = batches[0].shape
    rows = np.zeros((steps, len(jobs), width), np.int64)
    shares = np.zeros((*rows.shape, 1), np.float32)
    start = 0
    for client, (job, own) in enumerate(zip(jobs, batches, strict=True)):
        real = own >= 0
        rows[: len(own), client, : own.shape[1]] = start + own * real
        shares[: len(own), client, : own.shape[1], 0] = real / real.sum(axis=1, keepdims=True)
        start += len(job.samples)
    return rows, shares


def _contrasts(jobs: list[Job], inputs: list[Tensor]) -> Tensor | None:
    """A client with no previous model gets zeros, which have no gradient."""
    known = {i: moon.contrasts(job, inputs[i]) for i, job in enumerate(jobs) if job.previous}
    if not known:
        return None
    some = next(iter(known.values()))
    return torch.cat(
        [known.get(i, some.new_zeros(len(x), some.shape[1])) for i, x in enumerate(inputs)]
    )


def _contrastive_gradient(representation: Tensor, contrast: Tensor) -> Tensor:
    """The derivative of `moon.contrastive_loss`, written out because autograd costs more."""
    length = representation.norm(dim=-1, keepdim=True).clamp_min(1e-12)
    unit = representation / length
    margin = (unit * contrast).sum(dim=-1, keepdim=True)
    return (contrast - margin * unit) * (margin.sigmoid() / length)
