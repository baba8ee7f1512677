"""The arithmetic of marks: finding them, measuring what came back, and taking them out."""

import math
from typing import NamedTuple

import numpy as np

from flwr_freerider.detection.batches import fill, in_batches, serial_blas
from flwr_freerider.detection.chance import LIKELY
from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.sent import Mark, SentModel
from flwr_freerider.screening.stages import Decision, Read, shares


class Trace(NamedTuple):
    """What came back of one mark."""

    share: float
    error: float  # the share's standard error
    present: np.ndarray  # for each place, the share of the replies that have not set it to zero


def without(mark: Mark, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy of the array less the mark. What a client has set to zero stays zero."""
    copy = np.array(array, dtype, order="C")
    values = copy.take(mark.places)
    copy.put(mark.places, values - mark.offsets * (values != 0))
    return copy


@serial_blas()
def _measure(sent: SentModel, key: str, replies: list[Read], weights: np.ndarray) -> Trace:
    """What the replies' weighted mean holds of an array's mark."""
    mark = sent.marks[key]
    start = sent.arrays[key].take(mark.places)

    def sums(rows: slice) -> np.ndarray:
        arrays = [reply.weights[key] for reply in replies[rows]]
        values = np.empty((len(arrays), len(start)), mark.offsets.dtype)
        fill(values, arrays, mark.places)
        own, held = weights[rows].astype(values.dtype), values != 0
        values -= start
        if held.all():
            return np.array([[own @ values, np.full(len(start), weights[rows].sum())]], float)
        return np.array([[own @ (values * held), weights[rows] @ held]], float)

    moved, present = in_batches(len(replies), sums).sum(axis=0)
    offsets = present * mark.offsets
    if not (energy := float(offsets @ offsets)):
        return Trace(0.0, math.inf, present)
    found = float(moved @ offsets) / energy
    error = math.sqrt(np.square(moved - found * offsets).mean() / energy) + 1e-3
    return Trace(found, error, present)


def without_own_marks(reply: Read) -> Weights:
    """Its weights, less whatever it alone has brought back of the marks."""
    weights = dict(reply.weights)
    for key in reply.sent.marks.keys() & weights.keys():
        mark, share = reply.sent.marks[key], _measure(reply.sent, key, [reply], np.ones(1)).share
        own = Mark(mark.places, share * mark.offsets)
        weights[key] = without(own, weights[key], weights[key].dtype)
    return weights


def returned(sent: SentModel, decisions: list[Decision]) -> dict[str, Trace]:
    """Each mark's share is all or none, unless it is measurably between."""
    found = {}
    for key in sent.marks:
        if holders := [decision for decision in decisions if key in decision.read.weights]:
            found[key] = _measure(sent, key, [one.read for one in holders], shares(holders))
    found = {key: trace for key, trace in found.items() if math.isfinite(trace.error)}
    if not found:
        return {}
    # A small array says little by itself, so it is taken to fare as the whole model does.
    sizes = np.array([sent.marks[key].places.size for key in found])
    parts, errors = np.array([trace[:2] for trace in found.values()]).T * sizes / sizes.sum()
    overall = _settled(parts.sum(), math.hypot(*errors), 1.0)
    return {
        key: trace._replace(share=_settled(trace.share, trace.error, overall))
        for key, trace in found.items()
    }


def _settled(share: float, error: float, expected: float) -> float:
    likely = (value for value in (expected, 1.0, 0.0) if abs(share - value) < LIKELY * error)
    return next(likely, float(np.clip(share, 0, 1)))


def difference(marked: np.ndarray, array: np.ndarray) -> Mark:
    places = np.flatnonzero(marked != array)
    exact = np.result_type(array, np.float32)
    return Mark(places, np.subtract(marked.take(places), array.take(places), dtype=exact))
