"""Choosing the fastest trainer that gives the plain loop's result, and how much to give it."""

import math
import pkgutil
from dataclasses import dataclass
from logging import getLogger

from flwr_freerider.algorithms import ALGORITHMS
from flwr_freerider.client.job import Trainer
from flwr_freerider.config import RunConfig
from flwr_freerider.task.models import Architecture
from flwr_freerider.task.samples import Dataset

# The most clients and examples in a batch: enough to hide overheads, few enough to share out.
HAND_WRITTEN_LIMITS = {"mlp": (50, 30_000), "cnn": (10, 12_000), "moon-cnn": (4, 6_000)}
MAPPED_LIMITS, PLAIN_LIMITS = (20, 30_000), (20, 3_000)
HEAVY_LIMITS = {"resnet18": (1, 3_000)}  # on the CPU, one client is work enough for a core
# A GPU takes a step for many clients almost as fast as for one, so only its memory sets a limit:
# on the clients, on their examples, and on the examples in one step.
GPU_LIMITS = (250, 100_000, 2_500)
FEWEST_MAPPED_BATCHES = 8  # `vmap` gains less than idle cores would lose
LARGEST_MAPPED_STACK = 2**20  # of weights, and of a step's inputs. Beyond it, caches overflow


@dataclass(frozen=True)
class Training:
    train: Trainer
    most_clients: int
    most_examples: int


def trainer_for_one(config: RunConfig) -> Trainer:
    """The hand-written layers do without `torch.optim`, whose imports take seconds."""
    algorithm = ALGORITHMS[config.algorithm]
    return _named(algorithm.stacked if _is_hand_written(config) else algorithm.train)


def training_for(config: RunConfig, dataset: Dataset) -> Training:
    """For a simulation's clients. It depends on neither the workers nor the machine."""
    train, is_cpu = trainer_for_one(config), config.device == "cpu"
    if _is_hand_written(config) and is_cpu:
        return Training(train, *HAND_WRITTEN_LIMITS[config.model])
    if _is_hand_written(config):
        clients, examples, in_a_step = GPU_LIMITS
        return Training(train, min(clients, max(1, in_a_step // config.batch_size)), examples)
    if not is_cpu:
        return Training(train, *PLAIN_LIMITS)
    plain = Training(train, *HEAVY_LIMITS.get(config.model, PLAIN_LIMITS))
    return _mapped(config, dataset) or plain


def _mapped(config: RunConfig, dataset: Dataset) -> Training | None:
    # A real node imports this module for each message, and never needs these.
    from flwr_freerider.client.mapped import FEWEST_CLIENTS
    from flwr_freerider.client.mapping_trial import obstacle

    name, (clients, examples) = ALGORITHMS[config.algorithm].mapped, MAPPED_LIMITS
    clients = min(clients, int(config.clients * config.fraction) // FEWEST_MAPPED_BATCHES)
    if not name or clients < FEWEST_CLIENTS:
        return None
    model = Architecture(config.model, dataset.input_shape, dataset.classes, config.projection_dim)
    weights = sum(array.size for array in model.initial_weights(config.seed).values())
    inputs = config.batch_size * math.prod(dataset.input_shape)
    clients = min(clients, LARGEST_MAPPED_STACK // max(weights, inputs))
    too_large = "it or its batches are too large to gain from that" * (clients < FEWEST_CLIENTS)
    if reason := too_large or obstacle(config, model, dataset.train):
        getLogger(__name__).warning(  # the command line silences Flower's logger
            "Clients train one at a time, because the model %s cannot be stacked: %s.",
            config.model,
            reason,
        )
        return None
    return Training(_named(name), clients, examples)


def _is_hand_written(config: RunConfig) -> bool:
    offered = bool(ALGORITHMS[config.algorithm].stacked)
    return offered and config.model in HAND_WRITTEN_LIMITS and config.optimizer == "sgd"


def _named(name: str) -> Trainer:
    train: Trainer = pkgutil.resolve_name(name)
    return train
