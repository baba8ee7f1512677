"""What this federation's replies look like, and what becomes of those that look otherwise.

A reply's form is how it differs from the model that it answers.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from flwr_freerider.screening.reply import Oddity, Reply, is_quorum, kept

Form = frozenset[Oddity]
AS_SENT: Form = frozenset()


class Forms:
    def __init__(self, *, stock: bool) -> None:
        self._stock = stock
        self.varied = False  # the strategy has been seen to use several forms at once

    def hold_to_usual(self, replies: list[Reply], suspects: Collection[Reply]) -> None:
        """Doubt each reply of another form than the usual one, and reject the hopeless.

        Those are a reply that stands alone, and a minority that would spoil an average unnoticed.
        """
        replies = kept(replies)
        usual = _usual([reply for reply in replies if reply not in suspects] or replies)
        forms = Counter(reply.form for reply in replies)
        for reply in replies:
            if differences := reply.form ^ usual:
                reply.doubt = _difference(reply, differences)
                alone = forms[usual] == len(replies) - 1 > 1 and not self.varied
                is_part = not reply.unjudged and all(odd.kind == "absent" for odd in differences)
                minority = 2 * forms[reply.form] <= len(replies)
                if (alone and not is_part) or (minority and _spoils(reply, usual)):
                    reply.refuse(reply.doubt)

    def learn(self, aggregated: list[Reply]) -> None:
        odd = sum(bool(reply.doubt) for reply in aggregated)
        self.varied |= not self._stock and odd > 1 and len({r.form for r in aggregated}) > 1


def _usual(replies: list[Reply]) -> Form:
    """The sent model's form, if more than a stray one has trained it. Otherwise the commonest.

    So riders cannot outvote honest clients, and one client cannot hold on to a placeholder.
    """
    forms = Counter(reply.form for reply in replies)
    if len(forms) > 1:
        trained = sum(not reply.oddities and _has_trained(reply) for reply in replies)
        if trained > 1 or is_quorum(trained, len(replies)):
            return AS_SENT
    return max(forms, key=lambda form: (forms[form], -_faults(form), _text(form)), default=AS_SENT)


def _has_trained(reply: Reply) -> bool:
    sent = reply.sent
    return any(
        sent.weights[key].size > 1 and not np.array_equal(reply.weights[key], sent.weights[key])
        for key in sent.matrices
        if key in reply.weights
    )


def _spoils(reply: Reply, usual: Form) -> bool:
    own = reply.form - usual
    if any(odd.kind == "non-finite" for odd in own):
        return True
    return bool(own) and usual <= reply.form and all(_would_average(reply, odd) for odd in own)


def _would_average(reply: Reply, odd: Oddity) -> bool:
    if odd.kind != "shape" or odd.key not in reply.sent.arrays:
        return odd.kind == "type"
    sides = zip(
        reply.arrays[odd.key].shape[::-1], reply.sent.arrays[odd.key].shape[::-1], strict=False
    )
    return all(own in (1, sent) for own, sent in sides)


def _difference(reply: Reply, differences: Form) -> str:
    own = (reason for odd, reason in reply.oddities.items() if odd in differences)
    return next(own, "its arrays are not of the form that the other replies' are")


def _faults(form: Form) -> int:
    return len(form) + sum(odd.kind in ("non-finite", "unreadable", "undecoded") for odd in form)


def _text(form: Form) -> list[str]:
    """Breaks ties, so that nothing depends on which reply came first."""
    return sorted(map(str, form))
