"""Telling weights from changes and gradients, which have the very same shapes and types.

Weights hold the model that was sent. Changes and gradients do not.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from flwr_freerider.screening.reasons import Note
from flwr_freerider.screening.sent import sample
from flwr_freerider.screening.stages import Read, is_quorum
from flwr_freerider.state import Saved, Stateful


class ReplyKind(Stateful):
    _doubted_before: Saved[bool] = False  # in the last round

    def doubt(self, replies: Sequence[Read]) -> Note | None:
        """Why they cannot be judged as weights, if so.

        Large first updates hide a small model for one round. Changes and gradients never hold it.
        """
        was_doubted, self._doubted_before = self._doubted_before, not _are_weights(replies)
        if not self._doubted_before:
            return None
        return Note.NOT_WEIGHTS if was_doubted else Note.DWARFED


def _are_weights(replies: Sequence[Read]) -> bool:
    """Whether more than a stray few hold the sent model, among those of which that can be told."""
    votes = Counter[bool | None]()
    for reply in (reply for reply in replies if reply.is_usable):
        votes[_holds_sent_model(reply)] += 1
        if is_quorum(votes[True], len(replies)):
            return True
    return not votes[False] or is_quorum(votes[True], votes[True] + votes[False])


def _holds_sent_model(reply: Read) -> bool | None:
    """None if that cannot be told, because the model is all zeros."""
    keys = [key for key in reply.sent.matrices if key in reply.weights]
    own, sent = (
        np.concatenate([[], *(sample(model[key]) for key in keys)])
        for model in (reply.weights, reply.sent.weights)
    )
    if not sent.any():
        return None
    slope = (own @ sent) / (sent @ sent)
    # Far more than the sent model is a sign of weights only if it points the same way.
    points_the_same_way = 4 * slope * (own @ sent) > own @ own
    return bool(slope > 0.5 and (slope < 1.5 or points_the_same_way))
