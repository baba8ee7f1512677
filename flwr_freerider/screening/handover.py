"""Handing replies to the wrapped strategy.

Only the strategy knows what it can use. So where the guard is in doubt it makes offers, from the
fullest to the safest, and the first that the strategy survives stands.
"""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from flwr_freerider.report.entry import Phase, Status
from flwr_freerider.screening import validation
from flwr_freerider.screening.codec import Tensors, readable
from flwr_freerider.screening.log import log
from flwr_freerider.screening.privacy import Privacy
from flwr_freerider.screening.reply import Reply, kept, quoted
from flwr_freerider.screening.rollback import Checkpoint
from flwr_freerider.screening.sent import Mark

Result = TypeVar("Result")

LOST = {"train": "the previous model stays", "evaluate": "there is no evaluation"}
NEEDS_ALL = (
    "The strategy failed without the replies that the guard had left out, so it was given them "
    "all. Let it aggregate fewer replies, or they cannot be kept out."
)


@dataclass(frozen=True)
class Aggregator(Generic[Result]):
    """The wrapped strategy, as an adapter presents it for one round."""

    phase: Phase
    aggregate: Callable[[list[Reply]], Result]
    model_in: Callable[[Result], Tensors]
    strategies: list[object]  # the wrapped one, and those that it wraps
    privacy: Privacy | None
    # Takes marks out of a result. Only a strategy that is a plain weighted average has it.
    unmark: Callable[[Result, dict[str, Mark]], Result] | None = None


@dataclass(frozen=True)
class Handover:
    monitoring: bool
    stock: bool
    max_count_ratio: float
    trusted: frozenset[int]
    unmark: Callable[[list[Reply], bool], dict[str, Mark]]
    note: Callable[[str], None]

    def run(
        self,
        replies: list[Reply],
        aggregator: Aggregator[Result],
        *,
        banning: bool,
        asking: bool = False,
    ) -> Result | None:
        """The strategy's result, or None if the round is lost. The statuses say what it took."""
        attempts = _Attempts(replies, aggregator, self)
        for mended in self._offers(replies):
            if attempts.succeed(mended=mended):
                if replies and not kept(replies):
                    self.note("No reply came that was not an error.")
                return attempts.result
        left_out = {r: r.status for r in replies if r.status in ("excluded", "rejected")}
        errors, lost = attempts.errors, LOST[aggregator.phase]
        own = [error for error in errors if not _raised_by_flower(error)]
        too_few = banning or (bool(left_out) and (self.stock or not kept(replies)))
        if errors and (own or not too_few):
            # Only a strategy that also fails on what it would have had unguarded is at fault.
            _set_status(list(left_out), "kept")
            if attempts.succeed(mended=False):
                self.note(NEEDS_ALL)
                return attempts.result
            if attempts.last_raised and not asking:
                raise (own or errors)[0]
            for reply, status in left_out.items():
                reply.status = status
        if not kept(replies):
            self.note(f"No usable reply was left, so {lost}.")
        elif errors:
            cause = f"{type(errors[-1]).__name__}: {quoted(str(errors[-1]))}"
            self.note(f"Aggregation failed, so {lost}. {cause}")
        else:
            self.note(f"{attempts.flaw or 'Too few replies were left'}, so {lost}.")
        return None

    def _offers(self, replies: list[Reply]) -> Iterator[bool]:
        """Set the statuses for one offer after another. Yields whether the replies are mended."""
        if self.monitoring:
            _set_status(rejected := [r for r in replies if r.status == "rejected"], "kept")
            yield False
            _set_status(rejected, "rejected")
        if not self.stock:
            self._mend(replies)
            yield True
        doubted = [reply.refuse(reply.doubt) for reply in kept(replies) if reply.doubt]
        validation.agree_on_parts(replies)
        validation.agree_on_order(replies)
        self._mend(replies)
        yield True
        yield from (True for _ in validation.settle_contested_parts(replies))
        # Those that the guard took for odd may be the very replies that the strategy expects.
        for form, count in Counter(r.form for r in doubted if r.oddities).most_common(1):
            if not self.stock and count >= len(usual := kept(replies)) > 0:
                for reply in usual:
                    reply.refuse("the strategy failed on it, and most replies have another form")
                _set_status(rivals := [reply for reply in doubted if reply.form == form], "kept")
                for reply in rivals:
                    reply.remarks.remove(reply.doubt)
                yield True

    def _mend(self, replies: list[Reply]) -> None:
        validation.bound_counts(replies, self.max_count_ratio, self.trusted)
        validation.convert_odd_types(replies)


class _Attempts(Generic[Result]):
    """One round's calls of the wrapped strategy. The same offer is never made twice."""

    def __init__(
        self, replies: list[Reply], aggregator: Aggregator[Result], handover: Handover
    ) -> None:
        self._replies, self._aggregator, self._handover = replies, aggregator, handover
        self._raised: dict[tuple[Any, ...], bool] = {}  # by offer
        self._unanimous = len({(r.form, r.parts, r.names) for r in kept(replies)}) < 2 and not any(
            reply.doubt or reply.status in ("excluded", "rejected") for reply in replies
        )
        is_sure = self._unanimous and not aggregator.privacy
        self._checkpoint = Checkpoint([] if is_sure else aggregator.strategies)
        self.result: Result | None = None
        self.errors: list[Exception] = []
        self.last_raised = False
        self.flaw = ""  # of the latest aggregate

    def succeed(self, *, mended: bool) -> bool:
        usable = kept(self._replies)
        left_in = self._handover.unmark(usable, bool(self._aggregator.unmark)) if usable else {}
        if privacy := self._aggregator.privacy if mended else None:
            offer = privacy.complete(usable, usable[0].sent.arrays if usable else {})
        else:  # with the errors, in the order in which they came
            offer = [r for r in self._replies if r.source and r.status in ("kept", "missing")]
        emptied = not usable and any(reply.status != "missing" for reply in self._replies)
        if emptied or (privacy and not offer):
            return False
        terms = (bool(privacy), *map(_terms, offer))
        if terms not in self._raised:
            self._raised[terms] = self._raises(offer, left_in)
            if not self._raised[terms] and not self.flaw:
                return True
            self._checkpoint.roll_back()
        self.last_raised = self._raised[terms]
        return False

    def _raises(self, offer: list[Reply], left_in: dict[str, Mark]) -> bool:
        privacy = self._aggregator.privacy
        try:
            with privacy.unsteered(offer) if privacy else nullcontext():
                self.result = result = self._aggregator.aggregate(offer)
        except Exception as error:
            log.debug("The wrapped strategy raised:", exc_info=error)
            self.errors.append(error)
            return True
        if left_in and self._aggregator.unmark:
            self.result = result = self._aggregator.unmark(result, left_in)
        is_bare = self._handover.monitoring and self._unanimous and not privacy
        self.flaw = "" if is_bare else _flaw(self._aggregator.model_in(result), kept(offer))
        return False


def _terms(reply: Reply) -> tuple[Any, ...]:
    types = [dtype for dtype, _ in reply.replacements.values()]
    return id(reply.source), repr(reply.count), len(reply.surplus), *reply.tensors, *types


def _flaw(aggregate: Tensors, replies: list[Reply]) -> str:
    """What unfits a strategy's result to be the next model."""
    if not aggregate or not replies:
        return ""
    expected = {key for reply in replies if not reply.doubt for key in reply.tensors}
    withheld = {odd.key for reply in replies for odd in reply.oddities if odd.kind == "absent"}
    if lost := (expected & withheld) - aggregate.keys():
        return f"The aggregate lacked {min(lost)!r}"
    # Infinities that the sound replies hold too belong to the model.
    faulty = {reply for reply in replies if reply.doubt or reply.remarks}
    watched = set(replies[0].sent.matrices) | _non_finite(faulty)
    watched -= _non_finite(set(replies) - faulty)
    arrays = readable({key: aggregate[key] for key in watched & aggregate.keys()})
    finite = all(np.isfinite(array).all() for array in arrays.values())
    return "" if finite else "The aggregate was not finite"


def _non_finite(replies: set[Reply]) -> set[str]:
    return {odd.key for reply in replies for odd in reply.oddities if odd.kind == "non-finite"}


def _raised_by_flower(error: Exception) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages: list[str] = [
        frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames
    ]
    return [name for name in packages if name != "numpy"][-1] == "flwr"


def _set_status(replies: list[Reply], status: Status) -> None:
    for reply in replies:
        reply.status = status
