"""How honest clients train. A new trainer is a function from jobs to outcomes, and a line here."""

import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from flwr_freerider.algorithms import ALGORITHMS
from flwr_freerider.config import RunConfig

if TYPE_CHECKING:
    from flwr_freerider.client.job import Job, Outcome

Trainer = Callable[[Sequence["Job"]], list["Outcome"]]

# The most clients and examples in a batch: enough to hide overheads, few enough to share out.
STACK_LIMITS = {"mlp": (50, 30_000), "cnn": (10, 12_000), "moon-cnn": (4, 6_000)}
UNSTACKED_LIMITS = (20, 3_000)
HEAVY_LIMITS = {"resnet18": (1, 3_000)}  # on the CPU, one client is work enough for a core
# A GPU takes a step for many clients almost as fast as for one, so only its memory sets a limit:
# on the clients, on their examples, and on the examples in one step.
GPU_STACK_LIMITS = (250, 100_000, 2_500)


def can_stack(config: RunConfig) -> bool:
    offered = bool(ALGORITHMS[config.algorithm].stacked)
    return offered and config.model in STACK_LIMITS and config.optimizer == "sgd"


def trainer_for(config: RunConfig) -> Trainer:
    algorithm = ALGORITHMS[config.algorithm]
    train: Trainer = pkgutil.resolve_name(
        algorithm.stacked if can_stack(config) else algorithm.train
    )
    return train


def batch_limits(config: RunConfig) -> tuple[int, int]:
    if config.device == "cpu":
        limits = STACK_LIMITS if can_stack(config) else HEAVY_LIMITS
        return limits.get(config.model, UNSTACKED_LIMITS)
    if not can_stack(config):
        return UNSTACKED_LIMITS
    clients, examples, in_a_step = GPU_STACK_LIMITS
    return min(clients, max(1, in_a_step // config.batch_size)), examples
