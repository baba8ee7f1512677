"""Many clients of any model at once: `torch.func.vmap` runs it over their stacked weights."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from flwr_freerider.client import moon
from flwr_freerider.client.job import Job, Outcomes, largest_first
from flwr_freerider.client.mapped_images import ChannelsLast
from flwr_freerider.client.plain import smallest_batch, train_each
from flwr_freerider.client.stacked_optimizers import OPTIMIZERS
from flwr_freerider.task.devices import seeded
from flwr_freerider.task.samples import Samples

FEWEST_CLIENTS = 3  # with fewer, `vmap` costs more than it saves

Tensors = dict[str, Tensor]


def train_mapped(jobs: Sequence[Job]) -> Outcomes:
    """Each result is `train_plain`'s to rounding, except that dropout draws other masks."""
    if len(jobs) < FEWEST_CLIENTS or jobs[0].counts_changes:
        return train_each(jobs)
    # PyTorch's fused attention cannot be mapped.
    with seeded(jobs[0].torch_seed), sdpa_kernel(SDPBackend.MATH):
        return largest_first(_train, jobs)


def _train(jobs: Sequence[Job]) -> Outcomes:
    config, model = jobs[0].config, jobs[0].architecture.build().train()
    stacked, names = _stacked(model, jobs)
    trainable = [name for name, weight in model.named_parameters() if weight.requires_grad]
    optimizers = {
        n: OPTIMIZERS[config.optimizer](stacked[n], config.learning_rate) for n in trainable
    }
    samples = Samples.joined([job.samples for job in jobs])
    labels = torch.from_numpy(samples.y)
    contrasts = moon.all_contrasts(jobs)

    def forward(tensors: Tensors, inputs: Tensor) -> list[Tensor]:
        """The logits and, for MOON, the representations."""
        with ChannelsLast():
            if contrasts is None:
                return [functional_call(model, tensors, inputs)]
            with moon.watch_representations(model) as seen:
                return [functional_call(model, tensors, inputs), seen[-1]]

    losses, steps = np.zeros(len(jobs)), np.zeros(len(jobs))
    for clients, rows in _steps(jobs, smallest_batch(model)):
        tensors = {name: stack[clients] for name, stack in stacked.items()}
        weights = [tensors[name].requires_grad_() for name in trainable]
        inputs = torch.from_numpy(samples[rows].inputs())
        logits, *representations = vmap(forward, randomness="different")(tensors, inputs)
        entropy = functional.cross_entropy(logits.mT, labels[rows], reduction="none").mean(dim=1)
        loss = entropy
        if contrasts is not None:
            pull = moon.contrastive_loss(representations[0], contrasts[rows])
            loss = loss + config.mu * pull.mean(dim=1)
        # No client's loss depends on another's weights, so the sum gives each its own gradient.
        gradients = torch.autograd.grad(loss.sum(), weights, allow_unused=True)
        for name, gradient in zip(trainable, gradients, strict=True):
            if gradient is not None:
                optimizers[name].step(clients, gradient)
        losses[clients] += entropy.detach().numpy()
        steps[clients] += 1
    trained = {key: stacked[name].numpy() for key, name in names.items()}
    return Outcomes(trained, losses / np.where(steps, steps, np.nan))


def _stacked(model: nn.Module, jobs: Sequence[Job]) -> tuple[Tensors, dict[str, str]]:
    """The clients' parameters and buffers, and the one behind each key: tied weights share one."""
    own = dict([*model.named_parameters(), *model.named_buffers()])
    by_identity = {id(tensor): name for name, tensor in own.items()}
    names = {key: by_identity[id(one)] for key, one in model.state_dict(keep_vars=True).items()}
    stacked = {}
    for name, tensor in own.items():
        rows = np.stack([job.weights.get(name, tensor.detach()) for job in jobs])
        stacked[name] = torch.from_numpy(rows).to(tensor.dtype)
    return stacked, names


def _steps(jobs: Sequence[Job], smallest: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Neighbours whose next batches are of one size, and those batches' rows.

    A short batch is never padded, since BatchNorm would see the padding.
    """
    starts = np.cumsum([0, *(len(job.samples) for job in jobs)])
    orders = [np.split(job.batches(), job.config.epochs) for job in jobs]
    for epoch in zip(*orders, strict=True):
        rows = np.full((len(jobs), *epoch[0].shape), -1)
        for client, order in enumerate(epoch):
            rows[client, : len(order), : order.shape[1]] = order
        for step in rows.swapaxes(0, 1):
            first = 0
            for size, alike in groupby((step >= 0).sum(axis=1).tolist()):
                clients = slice(first, first := first + len(list(alike)))
                if size >= smallest:
                    yield clients, step[clients, :size] + starts[clients, None]
