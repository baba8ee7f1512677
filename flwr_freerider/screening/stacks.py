"""Replies that come stacked, as a simulation's workers train them. None is serialised or copied."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap

import numpy as np

from flwr_freerider.detection.batches import serial_blas
from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.aggregation import Aggregator
from flwr_freerider.screening.sent import Mark
from flwr_freerider.screening.stages import Decision, Received, kept, shares
from flwr_freerider.screening.traces import without


@dataclass(frozen=True, eq=False)
class Stack:
    """Several nodes' replies. Every array has a row for each node."""

    nodes: list[int]
    weights: Weights
    metrics: dict[str, np.ndarray]
    reports: list[np.ndarray] = field(default_factory=list)  # for WEF-Defense, if it asked

    def received(self, count_key: str) -> Iterator[Received]:
        """Each row as the screen takes it, with read-only views of the stack."""
        arrays = {key: np.broadcast_to(array, array.shape) for key, array in self.weights.items()}
        counts = self.metrics[count_key].tolist()
        for row, (node, count) in enumerate(zip(self.nodes, counts, strict=True)):
            yield Received((self, row), node, {k: a[row, ...] for k, a in arrays.items()}, count)


@dataclass(frozen=True)
class Average:
    weights: Weights = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)


def averager() -> Aggregator[Average]:
    """FedAvg, for replies that `Stack.received` has made."""
    return Aggregator(
        "train", _average, lambda mean: mean.weights, needs_like_replies=False, unmark=_unmarked
    )


@serial_blas()
def _average(offer: list[Decision]) -> Average:
    total = Average()
    for part in _parts(kept(offer)):
        total = _sum(total, part)
    return total


def _parts(usable: list[Decision]) -> Iterator[Average]:
    """One for each stack, and for each mended reply. They come in turn, to spare memory."""
    whole = defaultdict[Stack, dict[int, float]](dict)
    for decision, share in zip(usable, shares(usable).tolist(), strict=True):
        stack, row = decision.read.reply.source
        if decision.replacements:
            yield _mended_part(decision, share)
        else:
            whole[stack][row] = share
    yield from starmap(_part, whole.items())


def _part(stack: Stack, shares: dict[int, float]) -> Average:
    """What these rows add to the average. The others may hold NaN, so they are not read."""
    weighted = partial(_weighted_sum, sorted(shares), np.array([shares[n] for n in sorted(shares)]))
    return Average(
        {key: weighted(array) for key, array in stack.weights.items()},
        {key: float(weighted(values)) for key, values in stack.metrics.items()},
    )


def _mended_part(decision: Decision, share: float) -> Average:
    stack, row = decision.read.reply.source
    part = _part(stack, {row: share})
    mended = {key: make() * share for key, (_, make) in decision.replacements.items()}
    return replace(part, weights=part.weights | mended)


def _weighted_sum(rows: Sequence[int], shares: np.ndarray, array: np.ndarray) -> np.ndarray:
    chosen = array if len(rows) == len(array) else array[rows]
    return np.tensordot(shares.astype(np.result_type(array, 1.0)), chosen, 1)


def _sum(total: Average, part: Average) -> Average:
    return Average(
        {key: np.asarray(total.weights.get(key, 0) + one) for key, one in part.weights.items()},
        {key: total.metrics.get(key, 0) + one for key, one in part.metrics.items()},
    )


def _unmarked(mean: Average, marks: dict[str, Mark]) -> Average:
    arrays = {k: without(mark, mean.weights[k], mean.weights[k].dtype) for k, mark in marks.items()}
    return replace(mean, weights=mean.weights | arrays)
