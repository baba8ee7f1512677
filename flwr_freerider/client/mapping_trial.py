"""Whether a model can be stacked. Only a trial can tell, since its code may do anything."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode

from flwr_freerider.client.job import Job
from flwr_freerider.client.mapped import train_mapped
from flwr_freerider.client.plain import train_each
from flwr_freerider.config import RunConfig
from flwr_freerider.task.models import Architecture
from flwr_freerider.task.samples import Samples

BATCH, SIZES = 8, (20, 12, 8)  # clients that take different numbers of steps, some of them short
RATE = 0.02
TOLERANCE = 0.01  # of the update. Rounding alone can move the winner of a pooling window
ROUNDING = 1e-5


class WithoutDropout(TorchFunctionMode):
    """The two trainers draw other masks, which would hide any real difference."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_dropout = "dropout" in getattr(func, "__name__", "")
        return args[0] if is_dropout else func(*args, **kwargs or {})


def obstacle(config: RunConfig, architecture: Architecture, samples: Samples) -> str:
    """Why `train_mapped` cannot stand in for the plain loop, or nothing if it can."""
    weights = architecture.initial_weights(config.seed)
    # Adam would magnify rounding.
    config = config.replace(
        optimizer="sgd", learning_rate=RATE, batch_size=BATCH, epochs=1, drop_last=False
    )
    previous = architecture.initial_weights(config.seed + 1) if config.algorithm == "moon" else None
    rows = np.random.default_rng(0).integers(len(samples), size=(len(SIZES), max(SIZES)))
    jobs = [
        Job(config, architecture, weights, samples[rows[client, :size]], previous, client, 1)
        for client, size in enumerate(SIZES)
    ]
    try:
        with WithoutDropout(), warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            together, alone = (train(jobs).weights for train in (train_mapped, train_each))
    except Exception as error:  # the user's code
        return f"{type(error).__name__}: {str(error).partition('. ')[0]}"
    # Each array counts by itself, or large running statistics would hide the weights' differences.
    for key, sent in weights.items():
        gap = np.linalg.norm(together[key].astype(float) - alone[key])
        update = np.linalg.norm(alone[key].astype(float) - sent)
        if not gap <= TOLERANCE * update + ROUNDING * (1 + np.linalg.norm(sent)):
            return f"in a trial, its {key} came out differently"
    return ""
