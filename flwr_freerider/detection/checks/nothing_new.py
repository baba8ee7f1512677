"""A reply with nothing new in it: a rider's echo, or an honest client with nothing to learn.

The two replies are the same, so only the client's past and its peers can tell them apart.
"""

from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection.checks.base import Answer, CheckWithMemory
from flwr_freerider.detection.evidence import Abstain, Evidence, Idle, Strike
from flwr_freerider.detection.excuses import EVERYONE, Excuse
from flwr_freerider.detection.geometry import length
from flwr_freerider.detection.round import SKETCH, Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.storage import State

STANDSTILL = Excuse("standstill", "nobody else trained either", 0)
PEERS_SKIP = Excuse("peers-skip", "other clients that have trained skip rounds too", 40)
FADED = Excuse("faded", "its updates had been fading, as they do once its data is learned", 40)
SAME_ANSWER = Excuse("same-answer", "that model is its own last answer, as a solver's is", 0)
PAUSE = Excuse("pause", "it has trained before and may again", 0)
SMALL_SHARE = Excuse("small-share", "it has far fewer examples than those that go on", 0)
ONE_LAYER = Excuse("one-layer", "a model of one layer can fit a client's data exactly", 0)
PENALTY = Excuse("penalty", "a penalty can leave a linear model only its intercept", 0)

SAME = 0.01  # of its last update
TINY = 0.02  # of the usual update: a smaller one proves no training
FADING, FADING_ROUNDS = 0.1, 2
# A pause ends after so many of its rounds, once peers have trained so often without one.
PAUSE_ROUNDS, PAUSE_REPLIES, FEWEST_PEERS = 5, 35, 4
NEVER_ROUNDS = 8  # that an excuse covers for a client that has never trained

NOBODY_TRAINED = Abstain("nobody trained, since every client returned the model that it was sent")


@dataclass
class Activity:
    trained: bool = False
    saw_start: bool = False  # it was sent a model that nobody had trained yet
    fading: int = 0  # its latest updates that were far smaller than its peers'
    skips: int = 0  # in a row
    peer_updates: int = 0  # seen during those
    answer: np.ndarray = field(default_factory=lambda: np.zeros(SKETCH))  # its last real reply
    distance: float = 0.0  # of that from the model that it was sent


class NothingNew(CheckWithMemory[Activity]):
    name = "nothing-new"
    memory = Activity

    def __init__(self) -> None:
        super().__init__()
        self._started = False  # whether anyone has sent anything new
        self._blank_start = False  # the first model was all zeros, which fits nobody's data

    def examine(self, round: Round) -> Answer:
        constant = _constant(round)
        if not (self._started or round.fresh.any() or constant.any()):
            return NOBODY_TRAINED
        if not self._started:
            self._blank_start = not any(layer.sent_length.any() for layer in round.layers)
        clients, training = self.recall(round), round.unsuspected()
        # Once the server adopts a solver's answer, as Krum does, the solver has nothing to add.
        gaps = length(round.reply_sketch - [client.answer for client in clients])
        adopted = ~round.fresh & (gaps < [SAME * client.distance for client in clients])
        for row in np.flatnonzero(~adopted).tolist():
            self._follow(round, row, clients[row], training)
        self._started |= bool(round.fresh.any())
        trained = np.array([client.trained for client in clients])
        skipping = trained & ~(round.fresh | constant | adopted)
        skipping &= round.standings != Standing.CONVICTED
        if skipping.sum() > 1:
            self.excuses.grant(PEERS_SKIP, EVERYONE, round.number)
        answer: list[Evidence | None] = [None] * len(round)
        for row in np.flatnonzero(~round.fresh).tolist():
            if constant[row]:
                answer[row] = Strike("its weights were one number repeated")
            elif adopted[row]:
                answer[row] = SAME_ANSWER.covers(_described(round, row))
            elif _has_only_an_intercept(round, row):
                answer[row] = PENALTY.covers("its weights were all zeros")
            elif trained[row]:
                answer[row] = self._judge_stop(round, row, clients[row], training)
            else:
                answer[row] = self._judge_never(round, row, clients[row], training, skipping)
        return answer

    def state(self) -> State:
        return super().state() | {"started": self._started, "blank_start": self._blank_start}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._started, self._blank_start = state["started"], state["blank_start"]

    def _follow(self, round: Round, row: int, client: Activity, training: np.ndarray) -> None:
        client.saw_start |= not self._started
        if not round.fresh[row]:
            client.skips += 1
            client.peer_updates += int(training.sum())
        elif training[row]:
            size = round.relative_length[row]
            if client.skips and size > TINY:
                self.excuses.grant(PEERS_SKIP, EVERYONE, round.number)
            if client.skips and client.saw_start and not client.trained:
                self._blank_start = False  # so even that left an honest client nothing to add
            client.skips = client.peer_updates = 0
            client.answer = round.reply_keepsakes[row]
            client.distance = float(round.length[row])
            client.fading = client.fading + 1 if size < FADING else 0
            if client.fading >= FADING_ROUNDS + (not client.trained):
                self.excuses.grant(FADED, round.nodes[row], round.number)
            client.trained |= bool(size > TINY or client.fading > FADING_ROUNDS)

    def _judge_stop(
        self, round: Round, row: int, client: Activity, training: np.ndarray
    ) -> Evidence:
        excuse = self.excuses.held(round.nodes[row], round.number, FADED, PEERS_SKIP)
        if excuse := excuse or _pause(round, row, client, training):
            return excuse.covers(_described(round, row), Idle)
        figures = f"its peers sent {client.peer_updates} updates meanwhile, and never skip"
        return Strike(_described(round, row), figures)

    def _judge_never(
        self, round: Round, row: int, client: Activity, training: np.ndarray, skipping: np.ndarray
    ) -> Evidence:
        excuse = self.excuses.held(round.nodes[row], round.number, PEERS_SKIP)
        if skipping.any():
            excuse = PEERS_SKIP
        elif not training.any():
            excuse = STANDSTILL
        elif len(round.moving_layers) < 2 and self._blank_start and not client.saw_start:
            excuse = excuse or (ONE_LAYER if client.skips <= NEVER_ROUNDS else None)
        plain = self._blank_start and client.saw_start and client.skips > NEVER_ROUNDS
        if excuse and not plain:
            return excuse.covers(_described(round, row))
        figures = f"0 real updates so far, and {client.peer_updates} from its peers"
        return Strike(_described(round, row), figures)


def _pause(round: Round, row: int, client: Activity, training: np.ndarray) -> Excuse | None:
    """Why one client alone may have stopped."""
    if not training.any():
        return STANDSTILL
    if len(round.moving_layers) < 2:
        return ONE_LAYER
    if round.examples[training].min() > 2 * round.examples[row]:
        return SMALL_SHARE
    over = client.skips >= PAUSE_ROUNDS and client.peer_updates >= PAUSE_REPLIES
    return None if over and training.sum() >= FEWEST_PEERS else PAUSE


def _constant(round: Round) -> np.ndarray:
    """Zeros do not count: a strong penalty can leave nothing else."""
    found = [layer.constant & (layer.length > 0) for layer in round.moving_layers]
    rows = round.in_any_layer(found) & ~round.fresh
    rows[rows] = [
        any(layer.reply(row)[0] for layer in round.moving_layers)
        for row in np.flatnonzero(rows).tolist()
    ]
    return np.asarray(rows)


def _has_only_an_intercept(round: Round, row: int) -> bool:
    """One of its own, as a lasso gives a client whose data shows too little."""
    update = round.updates[row]
    if len(round.layers) > 1 or update.reply[round.layers[0].key].any():
        return False
    return any(own.any() and update.delta(key).any() for key, own in update.reply.items())


def _described(round: Round, row: int) -> str:
    if round.unchanged[row]:
        return "it returned the model that it was sent, unchanged"
    if round.models_ago[row]:
        return "it returned a model that the server had sent earlier"
    return "it returned the model that it was sent, only scaled or shifted"
