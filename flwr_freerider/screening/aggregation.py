"""Handing replies to the wrapped strategy.

Only the strategy knows what it can use. So where the guard is in doubt it makes offers, from the
fullest to the safest, and the first that the strategy survives stands.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from logging import getLogger
from typing import Any, Generic, TypeVar

import numpy as np

from flwr_freerider.report.entry import Phase
from flwr_freerider.screening import mending
from flwr_freerider.screening.codec import Returned, readable
from flwr_freerider.screening.marking import Marker
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.privacy import Privacy
from flwr_freerider.screening.reasons import (
    ONLY_ERRORS,
    Loss,
    Note,
    Problem,
    Remark,
    described,
    lost_round,
)
from flwr_freerider.screening.rollback import Rollback
from flwr_freerider.screening.sent import Mark
from flwr_freerider.screening.stages import Decision, kept

Result = TypeVar("Result")
LEFT_OUT = "excluded", "rejected"


@dataclass(frozen=True)
class Aggregator(Generic[Result]):
    """The wrapped strategy and its needs, as an adapter declares them for one round."""

    phase: Phase
    aggregate: Callable[[list[Decision]], Result]
    model_in: Callable[[Result], Returned] = lambda _: {}
    needs_like_replies: bool = True  # as Flower's own do. A user's may expect any form
    strategies: Sequence[object] = ()  # the wrapped one, and those that it wraps
    privacy: Privacy | None = None
    # Takes marks out of a result. Only a strategy that is a plain weighted average has it.
    unmark: Callable[[Result, dict[str, Mark]], Result] | None = None


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    result: Result | None  # None if the round is lost
    decisions: list[Decision]  # as they stood in the last offer
    note: str = ""


class Aggregation(Generic[Result]):
    """One round's calls of the wrapped strategy. The same offer is never made twice."""

    def __init__(
        self,
        decisions: list[Decision],
        strategy: Aggregator[Result],
        options: Options,
        marker: Marker,
    ) -> None:
        self._decisions, self._strategy = decisions, strategy
        self._options, self._marker = options, marker
        forms = {(d.read.form, d.read.reply.parts, d.read.reply.records) for d in kept(decisions)}
        is_in_doubt = len(forms) > 1 or any(d.doubt or d.status in LEFT_OUT for d in decisions)
        self._is_plain = not (is_in_doubt or strategy.privacy)
        self._rollback = Rollback([] if self._is_plain else strategy.strategies)
        self._errors: dict[tuple[Any, ...], Exception | None] = {}  # by offer
        self._last_error: Exception | None = None
        self._loss = Loss.TOO_FEW, ""

    def run(self, *, banning: bool, asking: bool) -> Outcome[Result]:
        """With a ban or a question, the guard cannot offer all that the strategy would have had."""
        as_they_came = [
            replace(d, status="kept") if d.status in LEFT_OUT else d for d in self._decisions
        ]
        for decisions, is_mended in self._offers():
            if outcome := self._offer(decisions, is_mended=is_mended):
                return outcome
        errors = [error for error in self._errors.values() if error]
        left_out = any(decision.status in LEFT_OUT for decision in decisions)
        too_few = left_out and (self._strategy.needs_like_replies or not kept(decisions))
        if errors and not (banning or too_few):
            # Only a strategy that also fails on what it would have had unguarded is at fault.
            if outcome := self._offer(as_they_came, is_mended=False):
                return replace(outcome, note=Note.NEEDS_ALL)
            if self._last_error and not asking:
                raise errors[0]
        loss, detail = (Loss.FAILED, described(errors[-1])) if errors else self._loss
        loss = loss if kept(decisions) else Loss.NOTHING_USABLE
        return Outcome(None, decisions, lost_round(loss, self._strategy.phase, detail))

    def _offers(self) -> Iterator[tuple[list[Decision], bool]]:
        """Each with whether it is mended."""
        decisions, is_lenient = self._decisions, not self._strategy.needs_like_replies
        if self._options.action == "monitor":
            yield (
                [replace(d, status="kept") if d.status in LEFT_OUT else d for d in decisions],
                False,
            )
        if is_lenient:
            yield self._mended(decisions), True
        for alike in mending.made_alike(decisions):
            yield self._mended(alike), True
        # Those that the guard took for odd may be the very replies that the strategy expects.
        forms = Counter(d.read.form for d in kept(decisions) if d.doubt and d.read.mismatches)
        for form, count in forms.most_common(1):
            if is_lenient and count >= len(kept(alike)) > 0:
                outvoted = Remark(Problem.OUTVOTED)
                yield [d if d.read.form == form else d.rejected(outvoted) for d in decisions], True

    def _mended(self, decisions: list[Decision]) -> list[Decision]:
        if ratio := self._options.max_count_ratio:
            decisions = mending.bound_counts(decisions, ratio, self._options.trusted)
        decisions, privacy = mending.convert_odd_types(decisions), self._strategy.privacy
        return privacy.with_even_counts(decisions) if privacy else decisions

    def _offer(self, decisions: list[Decision], *, is_mended: bool) -> Outcome[Result] | None:
        strategy, usable = self._strategy, kept(decisions)
        offer, left_in = self._marker.take_out(decisions, averaged=bool(strategy.unmark))
        if privacy := strategy.privacy if is_mended else None:
            offer = privacy.with_stand_ins(kept(offer))
        else:  # with the errors, in the order in which they came
            offer = [d for d in offer if d.read.reply.source and d.status not in LEFT_OUT]
        is_emptied = not usable and any(d.status in LEFT_OUT for d in decisions)
        if is_emptied or (privacy and not offer):
            return None
        terms = (bool(privacy), *map(_terms, offer))
        if terms not in self._errors:
            try:
                with strategy.privacy.unsteered(offer) if strategy.privacy else nullcontext():
                    result = strategy.aggregate(offer)
            except Exception as error:
                getLogger("flwr").debug("The wrapped strategy raised:", exc_info=error)
                self._errors[terms] = error
            else:
                self._errors[terms] = None
                if left_in and strategy.unmark:
                    result = strategy.unmark(result, left_in)
                is_bare = self._is_plain and self._options.action == "monitor"
                if is_bare or not (flaw := _flaw(strategy.model_in(result), kept(offer))):
                    return Outcome(
                        result, decisions, ONLY_ERRORS if decisions and not usable else ""
                    )
                self._loss = flaw
            self._rollback.undo()
        self._last_error = self._errors[terms]
        return None


def _terms(decision: Decision) -> tuple[Any, ...]:
    types = [dtype for dtype, _ in decision.replacements.values()]
    return decision.read, repr(decision.count), len(decision.surplus), decision.order, *types


def _flaw(aggregate: Returned, offer: list[Decision]) -> tuple[Loss, str] | None:
    """What unfits a strategy's result to be the next model."""
    if not aggregate or not offer:
        return None

    def keys(problem: Problem, decisions: list[Decision]) -> set[str]:
        return {mismatch.key for d in decisions for mismatch in d.read.having(problem)}

    expected = {key for d in offer if not d.doubt for key in d.read.reply.tensors}
    if lost := (expected & keys(Problem.ABSENT, offer)) - aggregate.keys():
        return Loss.INCOMPLETE, repr(min(lost))
    # Infinities that the sound replies hold too belong to the model.
    sound = [d for d in offer if not (d.doubt or d.remarks)]
    watched = set(offer[0].read.sent.matrices) | keys(Problem.NON_FINITE, offer)
    watched -= keys(Problem.NON_FINITE, sound)
    arrays = readable({key: aggregate[key] for key in watched & aggregate.keys()})
    return None if all(np.isfinite(a).all() for a in arrays.values()) else (Loss.NOT_FINITE, "")
