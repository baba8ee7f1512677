"""Making replies fit to be aggregated together. None of this accuses anyone."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from flwr_freerider.screening.reading import count_fault
from flwr_freerider.screening.reasons import Problem, Remark
from flwr_freerider.screening.stages import UNWEIGHTED, Decision, Part, is_quorum, kept


def bound_counts(
    decisions: list[Decision], largest_ratio: float, trusted: Collection[int]
) -> list[Decision]:
    """Cut counts that stand apart from all below them. A long but unbroken tail is left alone."""
    counted = [d for d in kept(decisions) if d.count is not UNWEIGHTED and not count_fault(d.count)]
    upper_half = sorted(d.count for d in counted)[(len(counted) - 1) // 2 :]
    limit = next((low for low, high in pairwise(upper_half) if high > largest_ratio * low), None)
    cut = {d for d in counted if limit and d.count > limit and d.read.node_id not in trusted}
    return [
        d.with_remark(Remark(Problem.COUNT_CUT, "", (d.count, limit)), count=limit)
        if d in cut
        else d
        for d in decisions
    ]


def convert_odd_types(decisions: list[Decision]) -> list[Decision]:
    """An array of neither the sent type nor the commonest would change the whole model's."""
    replies = [decision.read for decision in kept(decisions)]
    if all(a.dtype == r.sent.weights[key].dtype for r in replies for key, a in r.weights.items()):
        return decisions
    votes = Counter((key, array.dtype) for one in replies for key, array in one.arrays.items())
    holders = Counter(key for one in replies for key in one.arrays)

    def converted(decision: Decision) -> Decision:
        one = decision.read
        for key, array in one.weights.items():
            dtype, is_decoded = one.sent.weights[key].dtype, array is not one.arrays.get(key)
            if (
                array.dtype != dtype
                and 2 * votes[key, array.dtype] <= holders[key]
                and not is_decoded
            ):
                decision = decision.with_remark(Remark(Problem.CONVERTED, "", (array.dtype, dtype)))
                decision = decision.replacing({key: (dtype, partial(array.astype, dtype))})
        return decision

    return [converted(decision) if decision.is_kept else decision for decision in decisions]


def made_alike(decisions: list[Decision]) -> Iterator[list[Decision]]:
    """Only undoubted replies, with the same records and metrics, in three ever stricter ways.

    What all but a stray few have, all must have. What most lack is surplus. What many have and
    many lack is first left as it is, then dropped, and at last required.
    """
    decisions = [d.rejected(d.doubt) if d.doubt else d for d in decisions]
    decisions = _in_one_order(_named_alike(decisions))
    voters, votes = len(kept(decisions)), _votes(decisions)
    common = {part for part, count in votes.items() if 2 * count > voters}
    required = {part for part in common if not is_quorum(voters - votes[part] - 1, voters)}
    surplus = {part for part, count in votes.items() if 2 * count < voters}
    yield (decisions := _without(_requiring(decisions, required), surplus))
    voters, votes = len(kept(decisions)), _votes(decisions)
    contested = {part for part, count in votes.items() if voters <= 2 * count < 2 * voters}
    yield _without(decisions, contested)
    yield _requiring(decisions, {part for part in contested if part.is_finite})


def _named_alike(decisions: list[Decision]) -> list[Decision]:
    usual = Counter(d.read.reply.records for d in kept(decisions)).most_common(1)
    return [
        d.rejected(Remark(Problem.MISNAMED)) if usual and d.read.reply.records != usual[0][0] else d
        for d in decisions
    ]


def _in_one_order(decisions: list[Decision]) -> list[Decision]:
    """Some of Flower's strategies match arrays by position."""
    orders = Counter(tuple(d.read.reply.tensors) for d in kept(decisions))
    if len(orders) < 2:
        return decisions
    usual = max(orders, key=orders.__getitem__)
    return [
        replace(d, order=usual) if d.read.reply.tensors.keys() == set(usual) else d
        for d in decisions
    ]


def _votes(decisions: list[Decision]) -> Counter[Part]:
    return Counter(part for decision in kept(decisions) for part in decision.read.reply.parts)


def _requiring(decisions: list[Decision], parts: set[Part]) -> list[Decision]:
    def checked(decision: Decision) -> Decision:
        if missing := parts - decision.read.reply.parts:
            return decision.rejected(Remark(Problem.LACKING, "", min(map(str, missing))))
        return decision

    return list(map(checked, decisions))


def _without(decisions: list[Decision], parts: set[Part]) -> list[Decision]:
    def trimmed(decision: Decision) -> Decision:
        if decision.is_kept and (own := parts & decision.read.reply.parts):
            remark = Remark(Problem.SURPLUS, "", min(map(str, own)))
            return decision.with_remark(remark, surplus=decision.surplus | own)
        return decision

    return list(map(trimmed, decisions))
