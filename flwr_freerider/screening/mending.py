"""Making replies fit to be aggregated together. None of this accuses anyone."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

import numpy as np

from flwr_freerider.screening.reading import count_fault
from flwr_freerider.screening.reasons import Problem, Remark
from flwr_freerider.screening.stages import UNWEIGHTED, Decision, ReplyPart, is_quorum, kept


def in_one_layout(decisions: list[Decision]) -> list[Decision]:
    """Reject replies whose records have other names than most, and give the rest one order.

    Some of Flower's strategies match arrays by position.
    """
    replies = [decision.read.reply for decision in kept(decisions)]
    if not replies:
        return decisions
    ((names, _),) = Counter(reply.records for reply in replies).most_common(1)
    ((order, _),) = Counter(tuple(reply.tensors) for reply in replies).most_common(1)

    def laid_out(decision: Decision) -> Decision:
        reply = decision.read.reply
        if reply.records != names:
            return decision.rejected(Remark(Problem.MISNAMED))
        is_reordered = tuple(reply.tensors) != order and reply.tensors.keys() == set(order)
        return replace(decision, order=order) if is_reordered else decision

    return list(map(laid_out, decisions))


def require_usual_metrics(decisions: list[Decision]) -> list[Decision]:
    """Reject the stray few replies that lack a metric or record which all the others have."""
    replies = kept(decisions)
    holders = Counter(part for decision in replies for part in decision.read.reply.parts)

    def is_usual(part: ReplyPart) -> bool:
        lacking = len(replies) - holders[part]
        return (
            part.is_finite and lacking < holders[part] and not is_quorum(lacking - 1, len(replies))
        )

    usual = set(filter(is_usual, holders))

    def checked(decision: Decision) -> Decision:
        if missing := usual - decision.read.reply.parts:
            return decision.rejected(Remark(Problem.LACKING, detail=min(map(str, missing))))
        return decision

    return list(map(checked, decisions))


def drop_rare_metrics(decisions: list[Decision], least_share: float) -> list[Decision]:
    """Take out the metrics and records that under `least_share` of the replies have in one form."""
    replies = kept(decisions)
    holders = Counter((p.record, p.key, p.form) for d in replies for p in d.read.reply.parts)
    rare = {kind for kind, count in holders.items() if count < least_share * len(replies)}

    def trimmed(decision: Decision) -> Decision:
        parts = decision.read.reply.parts
        surplus = frozenset(p for p in parts if (p.record, p.key, p.form) in rare)
        if not (decision.is_kept and surplus):
            return decision
        remark = Remark(Problem.SURPLUS, detail=min(map(str, surplus)))
        return decision.with_remark(remark, surplus=surplus)

    return list(map(trimmed, decisions)) if rare else decisions


def bound_counts(
    decisions: list[Decision], largest_ratio: float, trusted: Collection[int]
) -> list[Decision]:
    """Cut the counts that lie above a gap of `largest_ratio` to the one just below that gap.

    Only gaps above the median count. A long but unbroken tail is left alone.
    """
    counted = [d for d in kept(decisions) if d.count is not UNWEIGHTED and not count_fault(d.count)]
    upper_half = sorted(decision.count for decision in counted)[(len(counted) - 1) // 2 :]
    limit = next((low for low, high in pairwise(upper_half) if high > largest_ratio * low), None)
    if limit is None:
        return decisions
    outsized = {d for d in counted if d.count > limit and d.read.node_id not in trusted}

    def cut(decision: Decision) -> Decision:
        remark = Remark(Problem.COUNT_CUT, detail=decision.count)
        return decision.with_remark(remark, count=limit)

    return [cut(decision) if decision in outsized else decision for decision in decisions]


def convert_odd_types(decisions: list[Decision]) -> list[Decision]:
    """Convert arrays to the sent type, unless most replies have theirs.

    One array in double precision would otherwise change the type of the whole model.
    """
    replies = [decision.read for decision in kept(decisions)]
    if all(a.dtype == r.sent.weights[key].dtype for r in replies for key, a in r.weights.items()):
        return decisions
    types = defaultdict[str, Counter[np.dtype]](Counter)
    for reply in replies:
        for key, array in reply.arrays.items():
            types[key][array.dtype] += 1

    def converted(decision: Decision) -> Decision:
        reply = decision.read
        for key, array in reply.weights.items():
            sent_type, is_decoded = (
                reply.sent.weights[key].dtype,
                array is not reply.arrays.get(key),
            )
            is_usual = 2 * types[key][array.dtype] > types[key].total()
            if not (array.dtype == sent_type or is_usual or is_decoded):
                remark = Remark(Problem.CONVERTED, detail=(array.dtype, sent_type))
                decision = decision.with_remark(remark).replacing({key: array.astype(sent_type)})
        return decision

    return [converted(decision) if decision.is_kept else decision for decision in decisions]
