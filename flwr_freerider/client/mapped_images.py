"""Under `vmap`, lay images out as grouped convolutions and pooling run fastest on the CPU.

That is channels last, with the clients' channels side by side. Left alone, PyTorch pools such small
images ten times more slowly.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

POOLS = functional.max_pool2d, functional.avg_pool2d


class ChannelsLast(TorchFunctionMode):
    """It changes only where values lie in memory, so a model's code needs no change."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.view:  # the usual `x.view(-1, n)` cannot flatten this layout
            return Tensor.reshape(*args, **kwargs)
        if func not in (*POOLS, functional.conv2d) or not args or args[0].dim() != 4:
            return func(*args, **kwargs)
        images, *options = args
        if func in POOLS:
            return _SideBySide.apply(images, lambda joined: func(joined, *options, **kwargs))
        return func(_SideBySide.apply(images, lambda joined: joined), *options, **kwargs)


class _SideBySide(torch.autograd.Function):
    """Applies a function of single channels. It needs no `backward`: autograd is outside `vmap`."""

    @staticmethod
    def forward(images: Tensor, by_channel: Callable[[Tensor], Tensor]) -> Tensor:
        return by_channel(images)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """`vmap` demands this method."""

    @staticmethod
    def vmap(
        info: Any, in_dims: Sequence[int], images: Tensor, by_channel: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, int]:
        pixels = images.movedim(in_dims[0], 1).permute(0, 3, 4, 1, 2).contiguous()
        joined = pixels.flatten(3).permute(0, 3, 1, 2)
        return by_channel(joined).unflatten(1, (info.batch_size, -1)), 1
