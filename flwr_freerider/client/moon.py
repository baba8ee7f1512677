"""MOON's model-contrastive loss (Li, He and Song, 2021; the paper's section 2)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from flwr_freerider.client.job import Job
from flwr_freerider.detection.weights import Weights
from flwr_freerider.task.models import output_layer, outputs_of


def contrastive_loss(representation: Tensor, contrast: Tensor) -> Tensor:
    """-log(e^(sim(z, z_glob)/τ) / (e^(sim(z, z_glob)/τ) + e^(sim(z, z_prev)/τ))), an example."""
    return functional.softplus((functional.normalize(representation, dim=-1) * contrast).sum(-1))


def contrasts(job: Job) -> Tensor:
    """(unit z_prev - unit z_glob) / τ for each example: all that the loss needs of both models.

    They are frozen for the round, so this is computed once and in large batches.
    """
    previous, current = (
        functional.normalize(_representations(job, weights), dim=-1)
        for weights in (job.previous, job.weights)
    )
    return (previous - current) / job.config.temperature


def all_contrasts(jobs: Sequence[Job]) -> Tensor | None:
    """Job after job. A client with no previous model gets zeros, which have no gradient."""
    known = {index: contrasts(job) for index, job in enumerate(jobs) if job.previous}
    if not known:
        return None
    some = next(iter(known.values()))
    return torch.cat(
        [known.get(i, some.new_zeros(len(j.samples), some.shape[1])) for i, j in enumerate(jobs)]
    )


@contextmanager
def watch_representations(model: nn.Module) -> Iterator[list[Tensor]]:
    """Collect what enters the output layer, which makes MOON work with any model."""
    seen: list[Tensor] = []
    with output_layer(model)[1].register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        yield seen


def _representations(job: Job, weights: Weights | None) -> Tensor:
    model = job.architecture.scratch(weights, job.config.device)
    with watch_representations(model) as seen:
        outputs_of(model, job.samples, job.config.device)
    return torch.cat(seen)
