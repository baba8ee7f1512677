"""Plain SGD for many clients of a built-in model at once.

Every weight gets a leading client axis. Dense layers become batched products whose update is fused
into one `baddbmm_`, so no gradient is ever stored; convolutions become grouped ones. Clients are
sorted by their number of steps, so those still training are always the first few.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flwr_freerider.client import moon
from flwr_freerider.client.cuda_graphs import Replayed
from flwr_freerider.client.job import Job, Outcomes, largest_first
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.stacked_layers import StackedLayer, stack_layer
from flwr_freerider.config import RunConfig
from flwr_freerider.task.devices import input_reader
from flwr_freerider.task.samples import Samples

STRETCH_EXAMPLES = {"cpu": 64, "cuda": 1}  # a GPU replays single steps, which are quick to record


def train_stacked(jobs: Sequence[Job]) -> Outcomes:
    """Train jobs that share a configuration; each result is `train_plain`'s, to rounding."""
    if jobs[0].counts_changes:  # clients' epochs end at different steps
        return train_each(jobs)
    return largest_first(_train, jobs)


@torch.inference_mode()
def _train(jobs: Sequence[Job]) -> Outcomes:
    config = jobs[0].config
    layers, contrasts = _stack_model(jobs), moon.all_contrasts(jobs)
    samples = Samples.joined([job.samples for job in jobs])
    read_inputs = input_reader(config.device, samples)
    all_rows, all_shares = _schedule(jobs)
    at_work = all_shares[:, :, 0, 0] > 0
    labels, rows_by_step, shares_by_step = (
        torch.from_numpy(part).to(config.device) for part in (samples.y, all_rows, all_shares)
    )

    def stretch(rows: Tensor, shares: Tensor) -> Tensor:
        wanted = functional.one_hot(labels[rows], jobs[0].architecture.classes) * shares
        own_contrasts = None if contrasts is None else contrasts[rows]
        logits = _descend(layers, read_inputs(rows), wanted, shares, own_contrasts, config)
        return (logits.log_softmax(dim=-1) * wanted).sum(dim=(1, 2, 3))

    take = Replayed(stretch) if config.device == "cuda" else stretch
    longest = max(1, STRETCH_EXAMPLES[config.device] // all_rows.shape[2])
    losses = torch.zeros(len(jobs), device=config.device)
    for clients, steps in _stretches(at_work.sum(axis=0), longest):
        losses[:clients] -= take(rows_by_step[:clients, steps], shares_by_step[:clients, steps])

    trained = {key: value for layer in layers for key, value in layer.weights().items()}
    return Outcomes(trained, losses.cpu().numpy() / at_work.sum(axis=1))


def _descend(
    layers: list[StackedLayer],
    inputs: Tensor,
    wanted: Tensor,
    shares: Tensor,
    contrasts: Tensor | None,
    config: RunConfig,
) -> Tensor:
    """Take a stretch's steps and return their logits. Axes are (client, step, example, ...)."""
    *body, head = layers
    for layer in layers:
        layer.begin(inputs)
    # Gradients carry the learning rate, so layers just subtract them.
    rates, pulls = shares * config.learning_rate, wanted * -config.learning_rate
    logits = []
    for step, (x, rate, pull) in enumerate(
        zip(inputs.unbind(1), rates.unbind(1), pulls.unbind(1), strict=True)
    ):
        for layer in body:
            x = layer.forward(x)
        logits.append(head.forward(x))
        gradient = head.descend(torch.addcmul(pull, logits[-1].softmax(dim=-1), rate))
        if contrasts is not None:
            gradient += _contrastive_gradient(x, contrasts[:, step]) * (rate * config.mu)
        for layer in reversed(body):
            gradient = layer.descend(gradient)
    for layer in layers:
        layer.end()
    return torch.stack(logits, dim=1)


def _stretches(clients_at_work: np.ndarray, longest: int) -> Iterator[tuple[int, slice]]:
    """Short runs of steps that the same clients take."""
    start = 0
    for clients, steps in groupby(clients_at_work.tolist()):
        stop = start + len(list(steps))
        for first in range(start, stop, longest):
            yield clients, slice(first, min(first + longest, stop))
        start = stop


def _stack_model(jobs: Sequence[Job]) -> list[StackedLayer]:
    device = jobs[0].config.device
    weights = {key: _stack([job.weights[key] for job in jobs], device) for key in jobs[0].weights}
    layers: list[StackedLayer] = []
    for name, module in jobs[0].architecture.scratch().named_modules():
        first = not any(layer.keys for layer in layers)
        if not isinstance(module, nn.Sequential) and not (first and isinstance(module, nn.Flatten)):
            layers.append(stack_layer(name, module, weights, first, device))
    return layers


def _stack(arrays: list[np.ndarray], device: str) -> Tensor:
    if device == "cuda" and all(array is arrays[0] for array in arrays):  # send it only once
        one = torch.tensor(arrays[0], dtype=torch.float32, device=device)
        return one.expand(len(arrays), *one.shape).contiguous()
    return torch.from_numpy(np.stack(arrays, dtype=np.float32)).to(device)


def _schedule(jobs: Sequence[Job]) -> tuple[np.ndarray, np.ndarray]:
    """By client, step and place in the batch: the example, and its share of the batch's loss."""
    batches = [job.batches() for job in jobs]
    steps, width = batches[0].shape
    rows = np.zeros((len(jobs), steps, width), np.int64)
    shares = np.zeros((*rows.shape, 1), np.float32)
    start = 0
    for client, (job, own) in enumerate(zip(jobs, batches, strict=True)):
        real = own >= 0
        rows[client, : len(own), : own.shape[1]] = start + own * real
        shares[client, : len(own), : own.shape[1], 0] = real / real.sum(axis=1, keepdims=True)
        start += len(job.samples)
    return rows, shares


def _contrastive_gradient(representation: Tensor, contrast: Tensor) -> Tensor:
    """The derivative of `moon.contrastive_loss`, written out because autograd costs more."""
    length = representation.square().sum(dim=-1, keepdim=True).sqrt().clamp_min(1e-12)
    unit = representation / length
    margin = (unit * contrast).sum(dim=-1, keepdim=True)
    return (contrast - margin * unit) * (margin.sigmoid() / length)
