"""How honest clients train. A new trainer is a function from jobs to outcomes, and a line here."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flwr_freerider.client.job import Job, Outcome
    from flwr_freerider.config import RunConfig

Trainer = Callable[[Sequence["Job"]], list["Outcome"]]

# The most clients and examples in a batch: enough to hide overheads, few enough to share out.
STACK_LIMITS = {"mlp": (50, 30_000), "cnn": (10, 12_000), "moon-cnn": (4, 6_000)}
UNSTACKED_LIMITS = (20, 3_000)
HEAVY_LIMITS = {"resnet18": (1, 3_000)}  # on the CPU, one client is work enough for a core
# A GPU takes a step for many clients almost as fast as for one, so only its memory sets a limit:
# on the clients, on their examples, and on the examples in one step.
GPU_STACK_LIMITS = (250, 100_000, 2_500)


@dataclass(frozen=True)
class Algorithm:
    """Functions are given by name, so that checking an option does not import PyTorch."""

    train: str
    stacked: str = ""  # the same for many clients at once, with plain SGD on a built-in model
    keeps_model: bool = False  # its jobs get the client's last model as `previous`


_PLAIN = "flwr_freerider.client.plain:train_each"
_STACKED = "flwr_freerider.client.stacked:train_stacked"
ALGORITHMS = {
    "sgd": Algorithm(_PLAIN, _STACKED),
    "moon": Algorithm(_PLAIN, _STACKED, keeps_model=True),
}


def can_stack(config: "RunConfig") -> bool:
    offered = bool(ALGORITHMS[config.algorithm].stacked)
    return offered and config.model in STACK_LIMITS and config.optimizer == "sgd"


def trainer_for(config: "RunConfig") -> Trainer:
    algorithm = ALGORITHMS[config.algorithm]
    train: Trainer = pkgutil.resolve_name(
        algorithm.stacked if can_stack(config) else algorithm.train
    )
    return train


def batch_limits(config: "RunConfig") -> tuple[int, int]:
    if config.device == "cpu":
        limits = STACK_LIMITS if can_stack(config) else HEAVY_LIMITS
        return limits.get(config.model, UNSTACKED_LIMITS)
    if not can_stack(config):
        return UNSTACKED_LIMITS
    clients, examples, in_a_step = GPU_STACK_LIMITS
    return min(clients, max(1, in_a_step // config.batch_size)), examples
