"""Getting the same results from a GPU as from the CPU, as far as rounding allows."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from flwr_freerider.task.samples import Samples


def at_hand(device: str) -> str:
    """The clients' device if this machine has one too, which a server may not."""
    return device if device == "cuda" and torch.cuda.is_available() else "cpu"


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed PyTorch for the block, and leave the caller's generators as they were."""
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def exact(device: str) -> AbstractContextManager[None]:
    """Left alone, cuDNN rounds to TF32's ten bits and adds in an order that varies by run."""
    if device == "cpu":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def inputs_on(device: str, samples: Samples) -> Tensor:
    """`samples.inputs()`. Images go to a GPU as bytes, and are standardised there."""
    if device == "cpu" or samples.x.dtype != np.uint8:
        return torch.from_numpy(samples.inputs()).to(device)
    x, mean, std = (
        torch.tensor(np.ascontiguousarray(part), device=device).float()
        for part in (samples.x, samples.mean, samples.std)
    )
    return x.sub_(mean).div_(std)


def input_reader(device: str, samples: Samples) -> Callable[[Tensor], Tensor]:
    """From example numbers to inputs. A GPU gets them all at once; the CPU spares its cache."""
    if device == "cpu":
        return lambda rows: inputs_on(device, samples[rows.numpy()])
    return inputs_on(device, samples).__getitem__
