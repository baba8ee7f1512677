"""Does the reply hold anything new?

A rider's echo and an honest pause are the same reply, so silence is a fact and never evidence. A
client that has had examples for several turns, and has never sent anything new, is named for that.
"""

from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.base import Update
from flwr_freerider.detection.checks.base import BuiltInCheck, Found, recall
from flwr_freerider.detection.evidence import Idle, Strike, excused
from flwr_freerider.detection.geometry import norm, ratio, rows_of
from flwr_freerider.detection.reasons import (
    EXPLANATIONS,
    NOBODY_TRAINED,
    SILENT_TURNS,
    Excuse,
    Pause,
    Sign,
)
from flwr_freerider.detection.round import SAMPLE, SKETCH, Round
from flwr_freerider.detection.rounding import is_rounded
from flwr_freerider.detection.weights import is_trainable
from flwr_freerider.state import Saved

BATCH_SIZES = (*range(2, 65), 96, 100, 128, 200, 256, 500, 512, 1000, 1024)
SAME = 0.01  # of its last update


@dataclass
class Activity:
    trained: bool = False  # it has sent something new that was no plain forgery
    trained_on: float | None = None  # its count when it last took a step, if that is believed
    silent: int = 0  # turns in a row
    missed: int = 0  # silent turns in which it had examples
    reply: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH))  # its last real one
    distance: float = 0.0  # of that from the model that it was sent


class Silence(BuiltInCheck):
    name = "silence"
    _clients: Saved[dict[int, Activity]]

    def __init__(self, min_examples: int | None) -> None:
        self._clients, self._min_examples = {}, min_examples

    def examine(self, round: Round) -> Found:
        clients = recall(round.nodes, self._clients, Activity)
        # Once the server adopts a solver's answer, as Krum does, the solver has nothing to add.
        gaps = norm(round.reply_sketch - [client.reply for client in clients])
        adopted = gaps < [SAME * client.distance for client in clients]
        for row in rows_of(round.fresh):
            _note_update(round, row, clients[row])
        for row in rows_of(round.doubted):
            clients[row].trained_on = None
        silent = ~round.fresh & ~round.received(Strike)
        if not silent.any():
            return
        if silent.all() and not any(client.trained for client in self._clients.values()):
            round.notes.append(NOBODY_TRAINED)
        smallest_trainer = min(client.trained_on or np.inf for client in self._clients.values())
        for row in rows_of(silent):
            if adopted[row]:
                yield row, excused(_sign(round, row), Excuse.SAME_ANSWER)
            else:
                yield row, self._idle(round, row, clients[row], smallest_trainer)

    def forget(self, node_id: int) -> None:
        self._clients.pop(node_id, None)

    def _idle(self, round: Round, row: int, client: Activity, smallest_trainer: float) -> Idle:
        examples, sign = round.updates[row].examples, _sign(round, row)
        is_too_small = examples is not None and self._is_too_small(examples, smallest_trainer)
        client.silent += 1
        # Training can leave just zeros or new biases under a penalty, or one shift under RMSprop.
        client.trained |= sign == Sign.ZEROS or (
            sign == Sign.RESCALED and not _is_rescaled(round.updates[row])
        )
        client.missed += not is_too_small
        is_named = client.missed >= SILENT_TURNS and not (client.trained or is_too_small)
        too_few = examples if is_too_small and smallest_trainer < np.inf else None
        return Idle(
            sign + EXPLANATIONS[Excuse.PAUSE],
            Excuse.PAUSE,
            left_out=bool(round.unchanged[row] or round.models_ago[row]),
            pause=Pause(sign, client.silent, round.number, client.trained, too_few, is_named),
        )

    def _is_too_small(self, examples: float, smallest_trainer: float) -> bool:
        """Whether a loader that drops the last short batch could leave it none.

        Unless the user has said, any usual batch size that all who train can fill will do.
        """
        if self._min_examples or not examples:
            return examples < (self._min_examples or 1)
        return any(examples < batch <= smallest_trainer for batch in BATCH_SIZES)


def _note_update(round: Round, row: int, client: Activity) -> None:
    client.silent = 0
    strikes = [piece for _, piece in round.evidence[row] if isinstance(piece, Strike)]
    client.trained |= not any(strike.convicts for strike in strikes)
    if not strikes:
        client.trained_on = round.updates[row].examples
        client.reply, client.distance = round.reply_sketch[row].copy(), float(round.norm[row])


def _is_rescaled(update: Update) -> bool:
    """Whether the reply is the whole model times one factor."""
    keys = [key for key, array in update.sent.items() if is_trainable(key, array)]
    sent, reply = (
        np.hstack([model[key].flat[:SAMPLE] for key in keys], dtype=float)
        for model in (update.sent, update.reply)
    )
    return is_rounded(sent * ratio(sent @ reply, sent @ sent), reply)


def _sign(round: Round, row: int) -> Sign:
    if round.unchanged[row]:
        return Sign.UNCHANGED
    if round.models_ago[row]:
        return Sign.OLD_MODEL
    is_zero = not any(layer.reply(row).any() for layer in round.moving_layers)
    return Sign.ZEROS if is_zero else Sign.RESCALED
