"""MOON as it is usually written: three forward passes a batch, one client after another."""

import copy
import time

import torch
from joblib import cpu_count
from torch import nn
from torch.nn import functional

from flwr_freerider.config import RunConfig
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.models import Architecture
from flwr_freerider.task.partitions import share_out


def round_seconds(config: RunConfig) -> list[float]:
    torch.set_num_threads(cpu_count())
    dataset = load_dataset(config.dataset, config.data_dir)
    shares = [dataset.train[rows] for rows in share_out(config)]
    data = [(torch.from_numpy(share.inputs()), torch.from_numpy(share.y)) for share in shares]
    shared = Architecture(config.model, dataset.input_shape, dataset.classes).build()
    models = [copy.deepcopy(shared) for _ in data]
    times = []
    for _ in range(config.rounds):
        started = time.perf_counter()
        models = [train(shared, old, *own, config) for old, own in zip(models, data, strict=True)]
        states = [model.state_dict() for model in models]
        shared.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
        times.append(time.perf_counter() - started)
    return times


def train(
    shared: nn.Module, previous: nn.Module, x: torch.Tensor, y: torch.Tensor, config: RunConfig
) -> nn.Module:
    model = copy.deepcopy(shared)
    body, frozen_bodies = model[:-1], (shared[:-1], previous[:-1])
    optimizer = torch.optim.SGD(model.parameters(), config.learning_rate)
    for rows in torch.randperm(len(y)).split(config.batch_size):
        z = body(x[rows])
        with torch.no_grad():
            others = [frozen(x[rows]) for frozen in frozen_bodies]
        alike = torch.stack([functional.cosine_similarity(z, other) for other in others], dim=1)
        contrast = functional.cross_entropy(alike / config.temperature, torch.zeros_like(rows))
        optimizer.zero_grad()
        (functional.cross_entropy(model[-1](z), y[rows]) + config.mu * contrast).backward()
        optimizer.step()
    return model
