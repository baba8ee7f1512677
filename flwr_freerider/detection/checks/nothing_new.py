"""A reply with nothing new in it: a rider's echo, or an honest client with nothing to learn.

The two replies are the same, so no rule about the past can tell them apart. A question can. A
client that trains, or that keeps the better of two models, gains from repairing a damaged one.
"""

from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.evidence import Abstain, Evidence, Idle, Strike
from flwr_freerider.detection.geometry import length
from flwr_freerider.detection.round import SKETCH, Round
from flwr_freerider.storage import State
from flwr_freerider.text import counted

# In the client's own rounds: its silence before it is asked, and the rest between two askings
PATIENCE, PATIENCE_AFTER_TRAINING, REST = 2, 5, 30
# With only a few examples to validate on, an early stopper can reject several repairs in a row.
QUESTIONS_AMONG_PAUSES = 12
RECENT = 3  # rounds within which a peer's step shows that a step can be taken at all
BATCH_SIZES = (*range(2, 65), 96, 100, 128, 200, 256, 500, 512, 1000, 1024)
SAME = 0.01  # of its last update
SHAKEN = 3  # times the usual update

NOBODY_TRAINED = "Nobody trained: every client returned the model that it was sent."
SAME_ANSWER = Abstain("that model is its own last answer, as a solver's can be", "same-answer")
AFTERMATH = "its update was far too large, and may hold the damage of the model before"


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


class NothingNew(CheckWithMemory[Activity]):
    name = "nothing-new"
    memory = Activity

    def __init__(self, questions: int, min_examples: int | None) -> None:
        super().__init__()
        self._questions = questions  # that a client must ignore to be convicted
        self._batch_sizes = (min_examples,) if min_examples else BATCH_SIZES
        self._last_step: int | None = None  # the round in which anyone last trained or answered
        self._fewest_examples = np.inf  # of a client that has trained

    def ask(self, node_id: int) -> int | None:
        client = self._clients.get(node_id)
        most = max(self._questions, QUESTIONS_AMONG_PAUSES)  # a late answer lifts a conviction
        if client is None or client.rest or client.ignored >= most:
            return None
        patience = PATIENCE_AFTER_TRAINING if client.trained else PATIENCE
        if client.silent < patience or self._is_too_small(client):
            return None
        if not client.asked:
            client.ignored, client.answered = 0, False
        number, client.asked = client.asked, client.asked + 1
        if client.asked >= most:
            client.asked, client.rest = 0, REST
        return number

    def examine(self, round: Round) -> Answer:
        clients, training, constant = self.recall(round), round.unsuspected(), _constant(round)
        if training.any() or any(update.answered for update in round.updates):
            self._last_step = round.number
        elif self._last_step is None and not (round.fresh | constant).any():
            round.note(NOBODY_TRAINED)
        # Once the server adopts a solver's answer, as Krum does, the solver has nothing to add.
        gaps = length(round.reply_sketch - [client.reply for client in clients])
        adopted = gaps < [SAME * client.distance for client in clients]
        struck = round.received(Strike)
        answer: list[Evidence | None] = [None] * len(round)
        for row, client in enumerate(clients):
            client.rest = max(0, client.rest - 1)
            if round.updates[row].answered is None:
                client.examples = round.updates[row].examples
            if round.doubted[row]:
                client.trained_on = None
            if constant[row]:
                answer[row] = Strike("its weights were one number repeated")
            elif round.fresh[row]:
                answer[row] = self._end_silence(round, row, client, trains=not struck[row])
        if not round.fresh.all():
            self._fewest_examples = self._count_of_smallest_trainer()
        # Answers first, since they can raise the number of questions that the rest must ignore.
        silent = np.flatnonzero(~round.fresh & ~constant).tolist()
        for row in sorted(silent, key=lambda row: not round.updates[row].answered):
            is_solver = adopted[row] and round.updates[row].answered is None
            answer[row] = SAME_ANSWER if is_solver else self._idle(round, row, clients[row])
        return answer

    def state(self) -> State:
        return super().state() | {"questions": self._questions, "last_step": self._last_step}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._questions = max(self._questions, state["questions"])
        self._last_step = state["last_step"]
        self._fewest_examples = self._count_of_smallest_trainer()

    def _end_silence(
        self, round: Round, row: int, client: Activity, *, trains: bool
    ) -> Evidence | None:
        shaken = client.answered and round.relative_length[row] > SHAKEN
        if trains:
            if client.silent and (client.trained or client.ignored):
                self._expect_pauses()
            client.trained, client.ignored = True, 0
            client.trained_on = None if round.doubted[row] else round.updates[row].examples
            client.reply, client.distance = round.reply_keepsakes[row], float(round.length[row])
        client.silent, client.asked, client.answered = 0, 0, False
        return Idle(AFTERMATH, "asked", left_out=True) if shaken else None

    def _expect_pauses(self) -> None:
        self._questions = max(self._questions, QUESTIONS_AMONG_PAUSES)

    def _count_of_smallest_trainer(self) -> float:
        return min((one.trained_on or np.inf for one in self._clients.values()), default=np.inf)

    def _is_too_small(self, client: Activity) -> bool:
        """A loader that drops the last short batch leaves it none. Only its count can tell."""
        count = client.examples or np.inf
        return any(count < batch <= self._fewest_examples for batch in self._batch_sizes)

    def _idle(self, round: Round, row: int, client: Activity) -> Idle:
        client.silent += 1
        answered = round.updates[row].answered
        if answered:
            if client.ignored:
                self._expect_pauses()
            client.answered, client.asked, client.ignored, client.rest = True, 0, 0, REST
        elif answered is False and not client.answered:
            client.ignored += round.number - (self._last_step or -RECENT) < RECENT
        excuse, outcome = self._outcome(client)
        seen = _described(round, row)
        since = "in those rounds" if client.trained else "at all"
        return Idle(
            {
                None: f"{seen}, and so contributed nothing",
                True: "it was sent a damaged model as a test, and did not return it unchanged",
                False: "it was sent a damaged model as a test, and returned it unchanged",
            }[answered],
            excuse if answered is None else "asked",
            left_out=bool(round.unchanged[row] or round.models_ago[row]),
            summary=(
                f"In its last {counted(client.silent, 'round').removeprefix('1 ')} {seen}. "
                f"It has contributed nothing {since}. {outcome}"
            ),
            guilt=client.ignored / self._questions,
            answered=bool(answered),
        )

    def _outcome(self, client: Activity) -> tuple[str, str]:
        """The name of its excuse, and what asking it has shown."""
        if client.answered:
            return "answered", "Asked with a damaged model, it did not just send that back."
        if client.ignored:
            damaged = counted(client.ignored, "damaged model")
            return "pause", f"It was asked with {damaged}, and sent each back unchanged too."
        if self._is_too_small(client) and self._fewest_examples < np.inf:
            return "small-share", (
                f"With {client.examples:g} examples, fewer than any client that has trained, it "
                "may be too small to fill one batch and take a step."
            )
        return "pause", "That may be an honest pause: no question has shown otherwise."


def _constant(round: Round) -> np.ndarray:
    """Zeros do not count: a strong penalty can leave nothing else."""
    found = [layer.constant & (layer.length > 0) for layer in round.moving_layers]
    rows = round.in_any_layer(found) & ~round.fresh
    rows[rows] = [
        any(layer.reply(row)[0] for layer in round.moving_layers)
        for row in np.flatnonzero(rows).tolist()
    ]
    return np.asarray(rows)


def _described(round: Round, row: int) -> str:
    if round.unchanged[row]:
        return "it returned the model that it was sent, unchanged"
    if round.models_ago[row]:
        return "it returned a model that the server had sent earlier"
    if not any(layer.reply(row).any() for layer in round.moving_layers):
        return "its weights were all zeros"
    return "it returned the model that it was sent, only scaled or shifted"
