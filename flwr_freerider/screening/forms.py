"""What this federation's replies look like, and what becomes of those that look otherwise.

A reply's form is the set of ways in which its arrays differ from those that were sent: in their
keys, shapes and types, or by holding NaN. In most projects it is empty.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from flwr_freerider.screening.reasons import Problem, Remark
from flwr_freerider.screening.stages import Decision, Read, is_quorum, kept
from flwr_freerider.state import Saved, Stateful

Form = frozenset[Remark]
AS_SENT: Form = frozenset()
BROKEN = Problem.NON_FINITE, Problem.UNREADABLE, Problem.UNDECODED


class Forms(Stateful):
    _varied: Saved[bool] = False  # the strategy has been seen to use several forms at once

    def hold_to_usual(
        self, decisions: list[Decision], suspects: Collection[Read], judged: Collection[Read]
    ) -> list[Decision]:
        """Doubt each reply of another form than the usual one.

        A user's strategy may expect such replies, so only two kinds are rejected outright: one
        that stands alone, and those of a minority that would spoil an average unnoticed.
        """
        replies = [decision.read for decision in kept(decisions)]
        usual = _usual_form([reply for reply in replies if reply not in suspects] or replies)
        forms = Counter(reply.form for reply in replies)
        has_lone_exception = forms[usual] == len(replies) - 1 > 1 and not self._varied

        def held(decision: Decision) -> Decision:
            reply = decision.read
            if not decision.is_kept or reply.form == usual:
                return decision
            own_faults = [mismatch for mismatch in reply.mismatches if mismatch not in usual]
            doubt = own_faults[0] if own_faults else Remark(Problem.OTHER_FORM)
            # A slow site may send back only the layers that it has trained.
            is_partial = all(one.problem == Problem.ABSENT for one in reply.form ^ usual)
            stands_alone = has_lone_exception and not (is_partial and reply in judged)
            is_minority = 2 * forms[reply.form] <= len(replies)
            if stands_alone or (is_minority and _spoils_average(reply, usual)):
                decision = decision.rejected(doubt)
            return replace(decision, doubt=doubt)

        return list(map(held, decisions))

    def learn(self, aggregated: list[Decision]) -> None:
        """Note whether the strategy has just used replies of several forms."""
        doubted = sum(bool(decision.doubt) for decision in aggregated)
        self._varied |= doubted > 1 and len({decision.read.form for decision in aggregated}) > 1


def _usual_form(replies: list[Read]) -> Form:
    """The sent model's form, if more than a stray reply has trained it. Otherwise the commonest.

    So riders cannot outvote honest clients, and one client cannot hold on to a placeholder.
    """
    forms = Counter(reply.form for reply in replies)
    if len(forms) > 1:
        trained = sum(reply.form == AS_SENT and _has_trained(reply) for reply in replies)
        if trained > 1 or is_quorum(trained, len(replies)):
            return AS_SENT

    def merit(form: Form) -> tuple[int, int, list[str]]:
        """Its replies, then its soundness. The last term only makes ties independent of order."""
        faults = len(form) + sum(mismatch.problem in BROKEN for mismatch in form)
        return forms[form], -faults, sorted(f"{m.problem.name} {m.key} {m.shape}" for m in form)

    return max(forms, key=merit, default=AS_SENT)


def _has_trained(reply: Read) -> bool:
    sent = reply.sent.weights
    keys = [key for key in reply.sent.matrices if key in reply.weights and sent[key].size > 1]
    return not all(np.array_equal(reply.weights[key], sent[key]) for key in keys)


def _spoils_average(reply: Read, usual: Form) -> bool:
    """Whether NumPy would average it with the others without an error, to a wrong result."""
    faults = reply.form - usual
    if any(fault.problem == Problem.NON_FINITE for fault in faults):
        return True
    return usual < reply.form and all(
        fault.problem == Problem.TYPE or _broadcasts(reply, fault) for fault in faults
    )


def _broadcasts(reply: Read, fault: Remark) -> bool:
    if fault.problem != Problem.SHAPE:
        return False
    own, sent = reply.arrays[fault.key].shape, reply.sent.arrays[fault.key].shape
    return all(side in (1, full) for side, full in zip(own[::-1], sent[::-1], strict=False))
