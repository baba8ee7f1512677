"""Whether a model can be stacked.

Its forward pass must depend on nothing but its weights and inputs, since one pass then stands for
many clients'. A trial checks the rest.
"""

import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn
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


class HookWatch(TorchFunctionMode):
    """It notices the hooks that a forward pass puts on its tensors."""

    has_seen_one = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self.has_seen_one |= func is Tensor.register_hook
        return func(*args, **kwargs or {})


def obstacle(config: RunConfig, architecture: Architecture, samples: Samples) -> str:
    """Why `train_mapped` cannot stand in for the plain loop, or nothing if it can."""
    try:
        inputs = torch.from_numpy(samples[np.arange(BATCH) % len(samples)].inputs())
        return _side_effect(architecture.build().train(), inputs) or _difference(
            config, architecture, samples
        )
    except Exception as error:  # the user's code
        return f"{type(error).__name__}: {str(error).partition('. ')[0]}"


def _side_effect(model: nn.Module, inputs: Tensor) -> str:
    """What a forward pass does beside computing. A short trial might never show its effect."""
    weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    before, generators = _snapshot(model), _generator_states()
    with HookWatch() as watch, WithoutDropout():
        model(inputs)
    if watch.has_seen_one or _has_hooks(model):
        return "it has hooks"
    if _generator_states() != generators:
        return (
            "it draws random numbers that a trial cannot switch off, as the attention of a "
            "TransformerEncoderLayer with dropout does"
        )
    model.load_state_dict(weights)  # each client has its own running statistics
    return "its forward pass changes the module" if _snapshot(model) != before else ""


def _has_hooks(model: nn.Module) -> bool:
    """PyTorch has no public way to list them."""
    owners = [*model.modules(), *model.parameters()]
    kinds = ("forward", "forward_pre", "backward", "backward_pre", "post_accumulate_grad")
    return any(
        getattr(nn.modules.module, f"_global_{kind}_hooks", None)
        or any(getattr(owner, f"_{kind}_hooks", None) for owner in owners)
        for kind in kinds
    )


def _snapshot(model: nn.Module) -> tuple[bytes, list[str]]:
    """All that its modules and their classes hold. The pickle is compared, and never loaded."""
    with warnings.catch_warnings(action="ignore"):  # about hooks
        return cloudpickle.dumps(model), [repr(vars(type(one))) for one in model.modules()]


def _generator_states() -> bytes:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return bytes(cloudpickle.dumps(states))


def _difference(config: RunConfig, architecture: Architecture, samples: Samples) -> str:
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
    with WithoutDropout(), warnings.catch_warnings():
        warnings.filterwarnings("error", "There is a performance drop")
        together, alone = (train(jobs).weights for train in (train_mapped, train_each))
    # Each array counts by itself, or large running statistics would hide the weights' differences.
    for key, sent in weights.items():
        gap = np.linalg.norm(together[key].astype(float) - alone[key])
        update = np.linalg.norm(alone[key].astype(float) - sent)
        if not gap <= TOLERANCE * update + ROUNDING * (1 + np.linalg.norm(sent)):
            return f"in a trial, its {key} came out differently"
    return ""
