"""Evidence of work: what only training leaves.

One backward pass makes every layer of an update, so an honest update resembles the same peers in
all of them. A rider sees only averages. It can copy what is common to all clients, but once that
is taken away, whom it resembles in one layer says nothing of the next.
"""

import math

import numpy as np

from flwr_freerider.detection.checks.base import Answer, Check
from flwr_freerider.detection.evidence import Abstain, Evidence, Idle, Work
from flwr_freerider.detection.geometry import length, ratio, unit
from flwr_freerider.detection.peers import Bank, largest_group
from flwr_freerider.detection.resemblance import Resemblance
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.storage import State

FEWEST_CLIENTS, FEWEST_DIMENSIONS, SMALLEST_LAYER = 4, 6, 8
LITTLE_OF_ITS_OWN = 0.4  # of the peers' usual share


class EvidenceOfWork(Check):
    name = "work"

    def __init__(self) -> None:
        self._bank = Bank()

    def examine(self, round: Round) -> Answer:
        layers = [layer for layer in round.moving_layers if layer.weights >= SMALLEST_LAYER]
        if len(layers) < 2:
            reason = "evidence of work needs a model with two layers that train"
            return Abstain(reason, routine=not round.fresh.any())
        candidates = round.unsuspected() & (round.standings != Standing.UNPROVEN)
        # Riders who return a function of the step would vouch for each other.
        plain = candidates & ~round.replayed()
        if plain.sum() >= max(FEWEST_CLIENTS, candidates.sum() / 2):
            candidates = plain
        self._bank.add(round, layers, candidates & ~round.received(Work))
        if len(banked := set(self._bank.nodes.tolist())) < FEWEST_CLIENTS:
            return Abstain(f"evidence of work needs {FEWEST_CLIENTS} clients that send updates")
        halves = [Resemblance(round, layers[first::2], self._bank) for first in (0, 1)]
        group = largest_group(self._bank.nodes, [half.gram for half in halves], FEWEST_CLIENTS)
        working = round.node_array[round.standings == Standing.WORKING]
        scores, errors = self._scores(round, halves, np.isin(self._bank.nodes, [*group, *working]))
        if not np.isfinite(errors).all():
            return Abstain("there are too few updates to compare with yet", routine=True)
        usual = float(np.median(scores[candidates])) if candidates.any() else 0.0
        # A client that skips a round honestly has shown nothing either way.
        answer: list[Evidence | None] = [None] * len(round)
        for row in np.flatnonzero(~round.received(Idle)).tolist():
            peers = len(banked) - (round.nodes[row] in banked)
            answer[row] = Work(float(scores[row]), float(errors[row]), usual, peers)
        return answer

    def forget(self, node_id: int) -> None:
        self._bank.forget(node_id)

    def state(self) -> State:
        return self._bank.state()

    def restore(self, state: State) -> None:
        self._bank.restore(state)

    def _scores(
        self, round: Round, halves: list[Resemblance], panel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        whole, individual, explained, errors = np.zeros((4, len(round)))
        members = np.isin(round.node_array, self._bank.nodes[panel])
        # A member of the panel is compared with the rest of it.
        for rows in filter(len, [np.flatnonzero(~members), *np.flatnonzero(members)[:, None]]):
            peers = panel & ~np.isin(self._bank.nodes, round.node_array[rows])
            rounds = self._bank.rounds[peers]
            by_round = np.equal.outer(rounds, np.unique(rounds))
            (a, a_centred), (b, b_centred) = (h.whitened(rows, peers, by_round) for h in halves)
            whole[rows] = np.vecdot(unit(a), unit(b))
            individual[rows] = np.vecdot(unit(a_centred), unit(b_centred))
            explained[rows] = length(a) * length(b)
            dimensions = len(rounds) - by_round.shape[1]
            errors[rows] = 1 / math.sqrt(dimensions) if dimensions >= FEWEST_DIMENSIONS else np.inf
        # What its peers explain of an update, against what is common knowledge. Noise is neither.
        rest = np.sqrt(halves[0].rest * halves[1].rest)
        share = ratio(explained * rest, explained * rest + np.maximum(1 - rest, 0))
        own = np.minimum(ratio(share, np.median(share[members if members.any() else ...])), 1)
        # A function of the global steps has little of its own, and resembles all peers alike. So
        # only an update with as much of its own as its peers' gets credit for such resemblance.
        scores = individual + own**4 * (whole - individual)
        return scores * np.minimum(own / LITTLE_OF_ITS_OWN, 1), errors
