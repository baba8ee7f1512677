"""Checks that make a broken or hostile reply harmless. None of them accuses anyone."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise
from numbers import Real
from statistics import median_low

import numpy as np

from flwr_freerider.detection.weights import Weights
from flwr_freerider.strategies.codec import MalformedError, decode, is_finite
from flwr_freerider.strategies.reply import UNWEIGHTED, Reply, kept, quoted

LARGEST_COUNT = 2**63
LARGEST_NORM = 1e15  # squares and their sums still fit single precision
LARGEST_GROWTH = 1e5  # over the sent array's norm, and over the other replies'
LARGEST_HALF_GROWTH = 100  # half precision overflows at the square of 256


def check_counts(replies: list[Reply]) -> None:
    for reply in kept(replies):
        count = reply.count
        if count is UNWEIGHTED:
            continue
        if count is None:
            reply.refuse("it has no count of examples")
        elif not isinstance(count, Real) or not 0 <= count <= LARGEST_COUNT:  # type: ignore[operator]
            reply.refuse(f"its count of examples is {quoted(count)}")
        elif float(count) < 1e-12:
            reply.refuse("its count of examples is zero")


def bound_counts(replies: list[Reply], largest_ratio: float, trusted: Collection[int]) -> None:
    """Cut counts that stand apart from all below them. A long but unbroken tail is left alone."""
    weighted = [reply for reply in kept(replies) if reply.count is not UNWEIGHTED]
    upper_half = sorted(reply.count for reply in weighted)[(len(weighted) - 1) // 2 :]
    limit = next((low for low, high in pairwise(upper_half) if high > largest_ratio * low), None)
    for reply in weighted:
        if limit is not None and reply.count > limit and reply.node_id not in trusted:
            reply.remarks.append(f"its count of {reply.count:g} examples was cut to {limit:g}")
            reply.count = limit


def agree_on_parts(replies: list[Reply]) -> None:
    """What most replies have, all must have. Anything else is surplus."""
    for usual, _ in Counter(reply.names for reply in kept(replies)).most_common(1):
        for reply in kept(replies):
            if reply.names != usual:
                reply.refuse("its records are not named as the other replies' are")
    voters = kept(replies)
    votes = Counter(part for reply in voters for part in reply.parts)
    expected = {part for part, count in votes.items() if 2 * count > len(voters)}
    for reply in voters:
        if missing := expected - reply.parts:
            reply.refuse(f"it lacks the {min(map(str, missing))} that most replies have")
        else:
            reply.surplus = reply.parts - expected


def check_opaque(replies: list[Reply]) -> None:
    """With no model to compare them with, replies can only be held to what most of them are."""
    sound = [all(map(is_finite, reply.tensors.values())) for reply in kept(replies)]
    for reply, is_sound in zip(kept(replies), sound, strict=True):
        if not is_sound and 2 * sum(sound) >= len(sound):
            reply.refuse("its arrays are unreadable or not finite")


def held_back(replies: list[Reply], model: Weights) -> set[str]:
    """Arrays that most clients do not send back, such as a frozen backbone's."""
    voters = kept(replies)
    absences = Counter(key for reply in voters for key in model.keys() - reply.tensors.keys())
    keys = {key for key, count in absences.items() if 2 * count > len(voters)}
    return keys if len(keys) < len(model) else set()


def check_arrays(
    replies: list[Reply], sent: Mapping[int, Weights], counters: set[str], omitted: set[str]
) -> None:
    """Decode each reply's arrays into `weights`, or reject it."""
    candidates, norms = [], []
    for reply in kept(replies):
        try:
            model = {k: array for k, array in sent[reply.node_id].items() if k not in omitted}
            reply.weights = _decode_like(reply, model, counters)
            norms.append({key: _norm(key, array) for key, array in reply.weights.items()})
            candidates.append(reply)
        except MalformedError as error:
            reply.refuse(str(error))
    for key in [key for key in norms[0] if key not in counters] if norms else ():
        array, usual = sent[candidates[0].node_id][key], median_low(row[key] for row in norms)
        growth = LARGEST_HALF_GROWTH if array.dtype == np.float16 else LARGEST_GROWTH
        for reply, norm in zip(candidates, (row[key] for row in norms), strict=True):
            if norm > growth * max(1.0, usual) and norm > growth * _length(array):
                reply.refuse(f"its array {key!r} has values far too large (norm {norm:.3g})")


def odd_types(replies: list[Reply], sent: Mapping[int, Weights]) -> list[tuple[Reply, str]]:
    """Arrays of neither the sent type nor the commonest, which would change the whole model's."""
    votes = Counter((key, a.dtype) for reply in kept(replies) for key, a in reply.weights.items())
    half = len(kept(replies)) / 2
    return [
        (reply, key)
        for reply in kept(replies)
        for key, array in reply.weights.items()
        if array.dtype != sent[reply.node_id][key].dtype and votes[key, array.dtype] <= half
    ]


def _decode_like(reply: Reply, model: Weights, counters: set[str]) -> Weights:
    if missing := model.keys() - reply.tensors.keys():
        raise MalformedError(f"it lacks the array {min(missing)!r}")
    if extra := reply.tensors.keys() - model.keys():
        raise MalformedError(f"it has the unknown array {quoted(min(extra))}")
    weights = {}
    for key, expected in model.items():
        try:
            array = weights[key] = decode(reply.tensors[key])
        except MalformedError as error:
            raise MalformedError(f"its array {key!r} {error}") from None
        if array.shape != expected.shape:
            raise MalformedError(
                f"its array {key!r} has shape {quoted(array.shape)}, not {expected.shape}"
            )
        # Averaging turns integer buffers into floats, and clients turn them back.
        if array.dtype.kind != "f" and key not in counters and array.ndim:
            raise MalformedError(f"its array {key!r} has type {array.dtype}, not {expected.dtype}")
        if expected.dtype == np.float16 != array.dtype and np.abs(array).max(initial=0) > 65504:
            raise MalformedError(f"its array {key!r} has values too large for float16")
    return weights


def _norm(key: str, array: np.ndarray) -> float:
    norm = _length(array)
    if norm < LARGEST_NORM:
        return norm
    problem = (
        "values so large that they overflow" if np.isfinite(array).all() else "NaN or infinity"
    )
    raise MalformedError(f"its array {key!r} holds {problem}")


def _length(array: np.ndarray) -> float:
    flat = array.ravel(order="K")
    if flat.dtype.char not in "fd":
        flat = flat.astype(np.float32)
    return math.sqrt(np.vdot(flat, flat))
