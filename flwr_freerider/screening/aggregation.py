"""Choosing what the wrapped strategy gets, and calling it once."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from flwr_freerider.report.entry import Phase
from flwr_freerider.screening import mending
from flwr_freerider.screening.codec import Returned, readable
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.privacy import Privacy, with_echoes_nudged
from flwr_freerider.screening.reasons import LostRound, Problem, what_was_withheld
from flwr_freerider.screening.stages import Decision, kept
from flwr_freerider.trees.growth import Scheme

Result = TypeVar("Result")
# Flower's strategies give a model in spite of these, so a guard that only monitors lets them by.
SURVIVABLE = {Problem.TYPE, Problem.TOO_LARGE, Problem.SECOND_REPLY, Problem.UNASKED, Problem.STALE}


@dataclass(frozen=True)
class Aggregator(Generic[Result]):
    """The wrapped strategy and its needs, as an adapter declares them for one round.

    Attributes:
        aggregate: Calls the strategy with these replies.
        model_in: Finds the new model in its result.
        needs_like_replies: It is Flower's code, which needs the same arrays in every reply.
            A user's code may expect any form, so it gets what it would have got unguarded.
        needs_same_metrics: It also raises unless all replies have the same metrics.
        boosting: How it joins trees, if it is one of Flower's strategies for XGBoost.
    """

    phase: Phase
    aggregate: Callable[[list[Decision]], Result]
    model_in: Callable[[Result], Returned] = lambda _: {}
    needs_like_replies: bool = True
    privacy: Privacy | None = None
    needs_same_metrics: bool = False
    boosting: Scheme | None = None


def prepare(
    decisions: list[Decision], strategy: Aggregator[Result], options: Options
) -> list[Decision]:
    """Reject the replies that the strategy cannot use, and mend those that it can."""
    if strategy.needs_like_replies:
        decisions = mending.in_one_layout(
            [d.rejected(d.doubt) if d.doubt else d for d in decisions]
        )
    if options.action == "monitor":
        decisions = [_readmitted(decision, strategy) for decision in decisions]
        return mending.drop_rare_metrics(decisions, 1) if strategy.needs_same_metrics else decisions
    if strategy.needs_like_replies:
        decisions = mending.require_usual_metrics(decisions)
        decisions = mending.drop_rare_metrics(decisions, 1 if strategy.needs_same_metrics else 0.5)
    if options.max_count_ratio:
        decisions = mending.bound_counts(decisions, options.max_count_ratio, options.trusted)
    decisions = mending.convert_odd_types(decisions)
    return strategy.privacy.with_even_counts(decisions) if strategy.privacy else decisions


def aggregate(
    decisions: list[Decision], strategy: Aggregator[Result], *, banned: int, is_monitoring: bool
) -> Result | LostRound:
    """Call the strategy, unless no reply is left for it. What it raises reaches the user."""
    left_out = sum(decision.is_left_out for decision in decisions)
    if left_out and not kept(decisions):
        are_held = all(decision.status == "held" for decision in decisions)
        return LostRound.ALL_HELD if are_held else LostRound.NOTHING_USABLE
    decisions = with_echoes_nudged(decisions) if strategy.privacy else decisions
    privacy = None if is_monitoring and not (left_out or banned) else strategy.privacy
    if privacy:
        offer = privacy.with_stand_ins(kept(decisions), asked=len(decisions) + banned)
        if not offer:
            return LostRound.TOO_FEW if kept(decisions) else LostRound.NOTHING_USABLE
    else:  # with the errors, in the order in which they came
        offer = [d for d in decisions if d.read.reply.source and not d.is_left_out]
    try:
        with privacy.unsteered(offer) if privacy else nullcontext():
            result = strategy.aggregate(offer)
    except Exception as error:
        if left_out or banned:
            error.add_note(what_was_withheld(left_out, banned))
        raise
    return result if _is_finite(strategy.model_in(result), kept(offer)) else LostRound.NOT_FINITE


def _readmitted(decision: Decision, strategy: Aggregator[Result]) -> Decision:
    """Undo a rejection, unless the reply is known to break the strategy."""
    if decision.status != "rejected":
        return decision
    is_survivable = decision.remarks[-1].problem in SURVIVABLE or decision.count == 0
    if is_survivable or not strategy.needs_like_replies:
        return replace(decision, status="kept")
    return decision


def _is_finite(model: Returned, replies: list[Decision]) -> bool:
    """Whether the new model has no NaN or infinity, but where sound replies have them too.

    An attention mask, for one, holds infinities by design.
    """
    if not model or not replies:
        return True

    def non_finite_keys(decisions: list[Decision]) -> set[str]:
        return {mismatch.key for d in decisions for mismatch in d.read.having(Problem.NON_FINITE)}

    sound = [reply for reply in replies if not (reply.doubt or reply.remarks)]
    keys = (set(replies[0].read.sent.matrices) | non_finite_keys(replies)) - non_finite_keys(sound)
    arrays = readable({key: model[key] for key in keys & model.keys()})
    return all(np.isfinite(array).all() for array in arrays.values())
