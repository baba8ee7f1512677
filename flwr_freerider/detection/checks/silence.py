"""Is a reply with nothing new in it a rider's echo, or an honest client's pause?

The two replies are the same, so no rule about the past can tell them apart. A question can. A
client that trains, or that keeps the better of two models, gains from repairing a damaged one.
"""

from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import BuiltInCheck, Found, recall
from flwr_freerider.detection.evidence import Idle, Strike, excused
from flwr_freerider.detection.geometry import length, rows_of
from flwr_freerider.detection.reasons import EXPLANATIONS, NOBODY_TRAINED, Excuse, Pause, Sign
from flwr_freerider.detection.round import SKETCH, Round
from flwr_freerider.state import Saved

# In the client's own rounds: its silence before it is asked, and the rest between two askings
PATIENCE, PATIENCE_AFTER_TRAINING, REST = 2, 5, 30
# With only a few examples to validate on, an early stopper can reject several repairs in a row.
QUESTIONS_AMONG_PAUSES = 12
RECENT = 3  # rounds within which a peer's step shows that a step can be taken at all
BATCH_SIZES = (*range(2, 65), 96, 100, 128, 200, 256, 500, 512, 1000, 1024)
SAME = 0.01  # of its last update
SHAKEN = 3  # times the usual update


@dataclass
class Activity:
    trained: bool = False
    examples: float | None = None  # as it last said
    trained_on: float | None = None  # its count when it last took a step, if that is believed
    silent: int = 0  # rounds in a row
    asked: int = 0  # the damaged models that it was sent, since it was last left in peace
    ignored: int = 0  # those that it returned
    answered: bool = False
    rest: int = 0  # rounds until it may be asked again
    reply: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH))  # its last real one
    distance: float = 0.0  # of that from the model that it was sent


class Silence(BuiltInCheck):
    name = "silence"
    _clients: Saved[dict[int, Activity]]
    _pauses_seen: Saved[bool] = False  # some client here has been silent, and proved honest
    _last_step: Saved[int | None] = None  # the round in which anyone last trained or answered
    _smallest_trainer: Saved[float] = np.inf  # its count of examples

    def __init__(self, fewest_questions: int, min_examples: int | None) -> None:
        self._clients, self._fewest_questions = {}, fewest_questions
        self._most_questions = max(fewest_questions, QUESTIONS_AMONG_PAUSES)
        self._batch_sizes = (min_examples,) if min_examples else BATCH_SIZES

    def ask(self, node_id: int) -> int | None:
        """As `Detector.ask`. It goes on after a conviction, which a late answer lifts."""
        client = self._clients.get(node_id)
        if client is None or client.rest or client.ignored >= self._most_questions:
            return None
        patience = PATIENCE_AFTER_TRAINING if client.trained else PATIENCE
        if client.silent < patience or self._is_too_small(client):
            return None
        if not client.asked:
            client.ignored, client.answered = 0, False
        number, client.asked = client.asked, client.asked + 1
        if client.asked >= self._most_questions:
            client.asked, client.rest = 0, REST
        return number

    def examine(self, round: Round) -> Found:
        clients, struck = recall(round.nodes, self._clients, Activity), round.received(Strike)
        silent = ~round.fresh & ~struck
        if round.unsuspected().any() or any(update.answered for update in round.updates):
            self._last_step = round.number
        elif self._last_step is None and silent.all():
            round.notes.append(NOBODY_TRAINED)
        # Once the server adopts a solver's answer, as Krum does, the solver has nothing to add.
        gaps = length(round.reply_sketch - [client.reply for client in clients])
        adopted = gaps < [SAME * client.distance for client in clients]
        for row, (client, update) in enumerate(zip(clients, round.updates, strict=True)):
            client.rest = max(0, client.rest - 1)
            if update.answered is None:
                client.examples = update.examples
            if round.fresh[row]:
                if client.answered and round.relative_length[row] > SHAKEN:
                    yield row, Idle(Sign.SHAKEN, Excuse.ASKED, left_out=True)
                if not struck[row]:
                    self._note_training(round, row, client)
                client.silent, client.asked, client.answered = 0, 0, False
            if round.doubted[row]:
                client.trained_on = None
        if silent.any():
            self._smallest_trainer = min(one.trained_on or np.inf for one in self._clients.values())
        # Answers first, since they can raise the number of questions that the rest must ignore.
        for row in sorted(rows_of(silent), key=lambda row: not round.updates[row].answered):
            if adopted[row] and round.updates[row].answered is None:
                yield row, excused(_sign(round, row), Excuse.SAME_ANSWER)
            else:
                yield row, self._idle(round, row, clients[row])

    def forget(self, node_id: int) -> None:
        self._clients.pop(node_id, None)

    def _note_training(self, round: Round, row: int, client: Activity) -> None:
        self._pauses_seen |= bool(client.silent and (client.trained or client.ignored))
        client.trained, client.trained_on, client.ignored = True, round.updates[row].examples, 0
        client.reply, client.distance = round.reply_sketch[row].copy(), float(round.length[row])

    def _is_too_small(self, client: Activity) -> bool:
        """A loader that drops the last short batch leaves it none. Only its count can tell."""
        count = client.examples or np.inf
        return any(count < batch <= self._smallest_trainer for batch in self._batch_sizes)

    def _idle(self, round: Round, row: int, client: Activity) -> Idle:
        client.silent += 1
        answered, sign = round.updates[row].answered, _sign(round, row)
        if answered:
            self._pauses_seen |= client.ignored > 0
            client.answered, client.asked, client.ignored, client.rest = True, 0, 0, REST
        elif answered is False and not client.answered:
            client.ignored += round.number - (self._last_step or -RECENT) < RECENT
        is_small = self._is_too_small(client) and self._smallest_trainer < np.inf
        too_few = client.examples if is_small else None
        seen = {None: sign + EXPLANATIONS[Excuse.PAUSE], True: Sign.ANSWERED, False: Sign.IGNORED}
        needed = self._most_questions if self._pauses_seen else self._fewest_questions
        return Idle(
            seen[answered],
            Excuse.PAUSE if answered is None else Excuse.ASKED,
            left_out=bool(round.unchanged[row] or round.models_ago[row]),
            pause=Pause(
                sign,
                client.silent,
                client.trained,
                client.answered,
                client.ignored,
                too_few,
                round.number,
            ),
            guilt=client.ignored / needed,
            answered=bool(answered),
        )


def _sign(round: Round, row: int) -> Sign:
    if round.unchanged[row]:
        return Sign.UNCHANGED
    if round.models_ago[row]:
        return Sign.OLD_MODEL
    is_zero = not any(layer.reply(row).any() for layer in round.moving_layers)
    return Sign.ZEROS if is_zero else Sign.RESCALED
