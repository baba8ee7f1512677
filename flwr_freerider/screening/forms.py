"""What this federation's replies look like, and what becomes of those that look otherwise.

A reply's form is how it differs from the model that it answers.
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
        """Doubt each reply of another form than the usual one, and reject the hopeless.

        Those are a reply that stands alone, and a minority that would spoil an average unnoticed.
        """
        replies = [decision.read for decision in kept(decisions)]
        usual = _usual([one for one in replies if one not in suspects] or replies)
        forms = Counter(one.form for one in replies)
        is_alone = forms[usual] == len(replies) - 1 > 1 and not self._varied

        def held(decision: Decision) -> Decision:
            one = decision.read
            if not (decision.is_kept and (differences := one.form ^ usual)):
                return decision
            own = [mismatch for mismatch in one.mismatches if mismatch in differences]
            doubt = own[0] if own else Remark(Problem.OTHER_FORM)
            is_part = one in judged and {d.problem for d in differences} == {Problem.ABSENT}
            is_minority = 2 * forms[one.form] <= len(replies)
            decision = replace(decision, doubt=doubt)
            is_hopeless = (is_alone and not is_part) or (is_minority and _spoils(one, usual))
            return decision.rejected(doubt) if is_hopeless else decision

        return list(map(held, decisions))

    def learn(self, aggregated: list[Decision]) -> None:
        doubted = sum(bool(decision.doubt) for decision in aggregated)
        self._varied |= doubted > 1 and len({decision.read.form for decision in aggregated}) > 1


def _usual(replies: list[Read]) -> Form:
    """The sent model's form, if more than a stray one has trained it. Otherwise the commonest.

    So riders cannot outvote honest clients, and one client cannot hold on to a placeholder.
    """
    forms = Counter(one.form for one in replies)
    if len(forms) > 1:
        trained = sum(not one.mismatches and _has_trained(one) for one in replies)
        if trained > 1 or is_quorum(trained, len(replies)):
            return AS_SENT

    def merit(form: Form) -> tuple[int, int, list[str]]:
        """The text breaks ties, so that nothing depends on which reply came first."""
        faults = len(form) + sum(mismatch.problem in BROKEN for mismatch in form)
        return forms[form], -faults, sorted(f"{m.problem} {m.key} {m.shape}" for m in form)

    return max(forms, key=merit, default=AS_SENT)


def _has_trained(one: Read) -> bool:
    sent = one.sent.weights
    keys = [key for key in one.sent.matrices if key in one.weights and sent[key].size > 1]
    return not all(np.array_equal(one.weights[key], sent[key]) for key in keys)


def _spoils(one: Read, usual: Form) -> bool:
    own = one.form - usual
    if any(mismatch.problem == Problem.NON_FINITE for mismatch in own):
        return True
    return bool(own) and usual <= one.form and all(_would_average(one, m) for m in own)


def _would_average(one: Read, mismatch: Remark) -> bool:
    if mismatch.problem != Problem.SHAPE:
        return mismatch.problem == Problem.TYPE
    own, sent = one.arrays[mismatch.key].shape, one.sent.arrays[mismatch.key].shape
    return all(side in (1, full) for side, full in zip(own[::-1], sent[::-1], strict=False))
