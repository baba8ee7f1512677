"""The ordinary PyTorch loop: any model and optimizer, one client at a time."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flwr_freerider.client import moon
from flwr_freerider.client.cuda_graphs import Replayed
from flwr_freerider.client.job import Job, Outcome, Outcomes
from flwr_freerider.config import RunConfig
from flwr_freerider.task.devices import exact, inputs_on, seeded
from flwr_freerider.task.models import MODELS, output_layer, weights_of

MOMENTUM = 0.9


def train_each(jobs: Sequence[Job]) -> Outcomes:
    return Outcomes.of([train_plain(job) for job in jobs])


def train_plain(job: Job) -> Outcome:
    with seeded(job.torch_seed, job.config.device), exact(job.config.device):
        return _train(job)


def _train(job: Job) -> Outcome:
    config, model = job.config, _model(job)
    inputs = inputs_on(config.device, job.samples)
    labels = torch.tensor(job.samples.y, device=config.device)
    contrasts = moon.contrasts(job) if job.previous else None
    optimizer = _optimizer(model, config)

    def step(rows: Tensor) -> Tensor:
        loss = entropy = functional.cross_entropy(model(inputs[rows]), labels[rows])
        if contrasts is not None:
            loss = loss + config.mu * moon.contrastive_loss(seen.pop(), contrasts[rows]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return entropy.detach()

    # A user's own model may branch on its data, which a record would not follow.
    replayable = config.device == "cuda" and job.architecture.name in MODELS
    take = Replayed(step) if replayable else step
    batches = _batches(job, model)
    losses = torch.empty(len(batches), dtype=torch.float64, device=config.device)
    heads = [_head(model)] if job.counts_changes else []  # at the start, and after each epoch
    with ExitStack() as hooks:
        seen = hooks.enter_context(moon.watch_representations(model)) if job.previous else []
        for index, rows in enumerate(batches):
            losses[index] = take(rows)
            if heads and (index + 1) % (len(batches) // config.epochs) == 0:
                heads.append(_head(model))
    counts = moved(np.diff(heads, axis=0)).sum(axis=0) if heads else None
    mean_loss = float(losses.cpu().numpy().mean())
    return Outcome(weights_of(model), mean_loss, counts)


def smallest_batch(model: nn.Module) -> int:
    """One example has no variance, so BatchNorm cannot take it."""
    return 2 if any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()) else 1


def _head(model: nn.Module) -> np.ndarray:
    return output_layer(model)[1].weight.detach().cpu().numpy().copy()


def _model(job: Job) -> nn.Module:
    if job.architecture.name not in MODELS:
        return job.architecture.build(job.weights).to(job.config.device).train()
    if job.config.device == "cpu":
        return job.architecture.build(job.weights).to(memory_format=torch.channels_last)
    with torch.device("cuda"):  # drawing the first weights on the CPU would outlast the training
        return job.architecture.build(job.weights)


def _batches(job: Job, model: nn.Module) -> list[Tensor]:
    order = job.batches()
    real = order >= 0
    rows = torch.from_numpy(order[real]).to(job.config.device)
    fewest = smallest_batch(model)
    return [batch for batch in rows.split(real.sum(axis=1).tolist()) if len(batch) >= fewest]


def _optimizer(model: nn.Module, config: RunConfig) -> torch.optim.Optimizer:
    if config.optimizer == "adam":
        capturable = config.device == "cuda" and config.model in MODELS
        return torch.optim.Adam(model.parameters(), config.learning_rate, capturable=capturable)
    momentum = MOMENTUM if config.optimizer == "momentum" else 0
    return torch.optim.SGD(model.parameters(), config.learning_rate, momentum)


def moved(change: np.ndarray) -> np.ndarray:
    """One local epoch's part of the WEF matrix: the weights that changed by more than the mean.

    >>> moved(np.array([[0.1, -0.5], [0.0, 0.2]])).tolist()
    [[False, True], [False, False]]
    """
    size = np.abs(change)
    return np.asarray(size > size.mean(axis=(-2, -1), keepdims=True))
