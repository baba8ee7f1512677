"""Checks of counts, metrics and sizes that make a broken reply harmless. None accuses anyone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import pairwise
from numbers import Real
from statistics import median_low

import numpy as np

from flwr_freerider.screening.reply import UNWEIGHTED, Part, Reply, is_quorum, kept, quoted
from flwr_freerider.screening.sent import length

LARGEST_COUNT = 2**63
LARGEST_GROWTH = 1e5  # over the sent array's norm, and over the other replies'
LARGEST_HALF_GROWTH = 100  # half precision overflows at the square of 256


def check_counts(replies: list[Reply], *, stock: bool) -> None:
    """A user's strategy may have no use for counts, which shows in that most replies have none."""
    faults = {reply: fault for reply in kept(replies) if (fault := _count_fault(reply.count))}
    needed = stock or 2 * len(faults) <= len(kept(replies))
    for reply, fault in faults.items():
        if needed or reply.count not in (None, 0):
            reply.refuse(fault)
        else:
            reply.doubt = fault


def bound_counts(replies: list[Reply], largest_ratio: float, trusted: Collection[int]) -> None:
    """Cut counts that stand apart from all below them. A long but unbroken tail is left alone."""
    weighted = [reply for reply in kept(replies) if _has_count(reply)]
    upper_half = sorted(reply.count for reply in weighted)[(len(weighted) - 1) // 2 :]
    limit = next((low for low, high in pairwise(upper_half) if high > largest_ratio * low), None)
    for reply in weighted:
        if limit is not None and reply.count > limit and reply.node_id not in trusted:
            reply.remarks.append(f"its count of {reply.count:g} examples was cut to {limit:g}")
            reply.count = limit


def agree_on_parts(replies: list[Reply]) -> None:
    """What all but a stray few replies have, all must have. What most lack is surplus."""
    for usual, _ in Counter(reply.names for reply in kept(replies)).most_common(1):
        for reply in kept(replies):
            if reply.names != usual:
                reply.refuse("its records are not named as the other replies' are")
    voters, votes = len(kept(replies)), _votes(replies)
    common = {part for part, count in votes.items() if 2 * count > voters}
    _require(replies, {part for part in common if not is_quorum(voters - votes[part] - 1, voters)})
    _trim(replies, {part for part, count in votes.items() if 2 * count < voters})


def settle_contested_parts(replies: list[Reply]) -> Iterator[None]:
    """Two ways to even out what many have and many lack. The first rejects nobody."""
    voters, votes = len(kept(replies)), _votes(replies)
    contested = {part for part, count in votes.items() if voters <= 2 * count < 2 * voters}
    before = [(reply, reply.surplus, list(reply.remarks)) for reply in kept(replies)]
    _trim(replies, contested)
    yield
    for reply, surplus, remarks in before:
        reply.surplus, reply.remarks = surplus, remarks
    _require(replies, {part for part in contested if not part.form.startswith("non-finite")})
    yield


def agree_on_order(replies: list[Reply]) -> None:
    """Some of Flower's strategies match arrays by position."""
    orders = Counter(tuple(reply.tensors) for reply in kept(replies))
    if len(orders) > 1:
        usual = max(orders, key=orders.__getitem__)
        for reply in kept(replies):
            if reply.tensors.keys() == set(usual):
                reply.tensors = {key: reply.tensors[key] for key in usual}
                reply.reordered = True


def check_growth(norms: dict[Reply, dict[str, float]]) -> None:
    """Reject arrays that dwarf both the one that was sent and the other replies'."""
    by_key = defaultdict(list)
    for row in norms.values():
        for key, norm in row.items():
            by_key[key].append(norm)
    usual = {key: max(1.0, median_low(column)) for key, column in by_key.items()}
    for reply, row in norms.items():
        for key, norm in row.items():
            half = reply.sent.weights[key].dtype == np.float16
            growth = LARGEST_HALF_GROWTH if half else LARGEST_GROWTH
            if norm > growth * usual[key] and norm > growth * length(reply.sent.weights[key]):
                reply.refuse(f"its array {key!r} has values far too large (norm {norm:.3g})")


def convert_odd_types(replies: list[Reply]) -> None:
    """An array of neither the sent type nor the commonest would change the whole model's."""
    replies = kept(replies)
    if all(a.dtype == r.sent.weights[key].dtype for r in replies for key, a in r.weights.items()):
        return
    votes = Counter((key, array.dtype) for r in replies for key, array in r.arrays.items())
    holders = Counter(key for reply in replies for key in reply.arrays)
    for reply in replies:
        for key in [key for key in reply.weights if reply.weights[key] is reply.arrays.get(key)]:
            array, dtype = reply.arrays[key], reply.sent.weights[key].dtype
            if array.dtype != dtype and 2 * votes[key, array.dtype] <= holders[key]:
                reply.replacements[key] = dtype, partial(array.astype, dtype)
                reply.remark(f"its {array.dtype} arrays were converted to {dtype}")


def _votes(replies: list[Reply]) -> Counter[Part]:
    return Counter(part for reply in kept(replies) for part in reply.parts)


def _require(replies: list[Reply], parts: set[Part]) -> None:
    for reply in kept(replies):
        if missing := parts - reply.parts:
            reply.refuse(f"it lacks the {min(map(str, missing))} that most replies have")


def _trim(replies: list[Reply], parts: set[Part]) -> None:
    for reply in kept(replies):
        if surplus := parts & reply.parts:
            reply.surplus |= surplus
            reply.remark(f"its extra {min(map(str, surplus))} was left out")


def _has_count(reply: Reply) -> bool:
    return reply.count is not UNWEIGHTED and not _count_fault(reply.count)


def _count_fault(count: object) -> str:
    if count is UNWEIGHTED:
        return ""
    if count is None:
        return "it has no count of examples"
    if not isinstance(count, Real) or not 0 <= count <= LARGEST_COUNT:  # type: ignore[operator]
        return f"its count of examples is {quoted(count)}"
    return "its count of examples is zero" if float(count) < 1e-12 else ""
