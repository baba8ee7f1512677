"""Screening and averaging replies that come stacked. None is serialised or copied."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap

import numpy as np

from flwr_freerider.client.node import Stack
from flwr_freerider.detection.batches import serial_blas
from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.aggregation import Aggregator
from flwr_freerider.screening.reasons import Problem, Remark, quoted
from flwr_freerider.screening.screen import Screen
from flwr_freerider.screening.stages import Decision, Received, kept, shares
from flwr_freerider.task.orders import COUNT


@dataclass(frozen=True)
class Average:
    weights: Weights = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)


def screened_average(
    screen: Screen, stacks: list[Stack], errors: dict[int, str]
) -> tuple[Weights, dict[str, float]]:
    """FedAvg behind the screen: the next model, if the round gives one, and the round's metrics."""
    replies = [reply for stack in stacks for reply in _received(stack)]
    replies += [
        Received(None, node, error=Remark(Problem.ERROR, detail=quoted(reason)))
        for node, reason in errors.items()
    ]
    replies.sort(key=lambda reply: reply.node_id)
    strategy = Aggregator("train", _average, lambda mean: mean.weights)
    result, counts = screen.train(replies, strategy)
    mean = result or Average()
    return mean.weights, {name: v for name, v in mean.metrics.items() if name != COUNT} | counts


def _received(stack: Stack) -> Iterator[Received]:
    """Each row as the screen takes it, with read-only views of the stack."""
    arrays = {key: np.broadcast_to(array, array.shape) for key, array in stack.weights.items()}
    counts = stack.metrics[COUNT].tolist()
    for row, (node, count) in enumerate(zip(stack.nodes, counts, strict=True)):
        yield Received((stack, row), node, {k: a[row, ...] for k, a in arrays.items()}, count)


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
    mended = {key: array * share for key, array in decision.replacements.items()}
    return replace(part, weights=part.weights | mended)


def _weighted_sum(rows: Sequence[int], shares: np.ndarray, array: np.ndarray) -> np.ndarray:
    chosen = array if len(rows) == len(array) else array[rows]
    return np.tensordot(shares.astype(np.result_type(array, 1.0)), chosen, 1)


def _sum(total: Average, part: Average) -> Average:
    return Average(
        {key: np.asarray(total.weights.get(key, 0) + one) for key, one in part.weights.items()},
        {key: total.metrics.get(key, 0) + one for key, one in part.metrics.items()},
    )
