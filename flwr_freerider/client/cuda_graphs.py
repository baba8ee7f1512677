"""Replaying a training step as a CUDA graph: its kernels take less time to run than to launch."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Step = Callable[..., Tensor]


class Replayed:
    """Stands in for a step that changes tensors only in place, and never waits for the GPU.

    The first call with some shapes runs as usual, the second is recorded, and the rest replay the
    record. What a call returns holds only until the next.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._warm: set[tuple[torch.Size, ...]] = set()
        self._records: dict[tuple[torch.Size, ...], _Record] = {}

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        if shapes not in self._warm:
            self._warm.add(shapes)
            return self._step(*arguments)
        if shapes not in self._records:
            self._records[shapes] = _Record(self._step, arguments, _first_record())
        return self._records[shapes].replay(arguments)


class _Record:
    def __init__(
        self, step: Step, arguments: tuple[Tensor, ...], shares_with: "_Record | None" = None
    ) -> None:
        self._arguments = [argument.clone() for argument in arguments]
        self.graph = torch.cuda.CUDAGraph()
        self.stream: torch.cuda.Stream = shares_with.stream if shares_with else torch.cuda.Stream()
        # Not `torch.cuda.graph`, which waits for the GPU and empties the allocator's cache.
        with torch.cuda.stream(self.stream):
            self.graph.capture_begin(shares_with.graph.pool() if shares_with else None)
            try:
                self._result = step(*self._arguments)
            finally:
                self.graph.capture_end()

    def replay(self, arguments: tuple[Tensor, ...]) -> Tensor:
        for own, argument in zip(self._arguments, arguments, strict=True):
            own.copy_(argument)
        self.graph.replay()
        return self._result


@cache
def _first_record() -> _Record:
    """It keeps one pool of memory alive for all the others, which would each leave one behind."""
    with torch.inference_mode(False):  # every later record updates the random state made here
        return _Record(torch.neg, (torch.zeros(1, device="cuda"),))
