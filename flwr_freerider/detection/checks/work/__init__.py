"""Does the update hold what only training leaves?

One backward pass makes every layer of an update, so an honest update resembles the same peers in
all of them. A rider sees only averages. It can copy what is common to all clients, but once that
is taken away, whom it resembles in one layer says nothing of the next.
"""

import math

import numpy as np

from flwr_freerider.detection.checks.base import BuiltInCheck, Found
from flwr_freerider.detection.checks.work import alignment
from flwr_freerider.detection.checks.work.peers import RecentUpdates, largest_group
from flwr_freerider.detection.checks.work.resemblance import Resemblance
from flwr_freerider.detection.evidence import Abstain, Idle, Twin, Work
from flwr_freerider.detection.geometry import norm, ratio, rows_of, unit
from flwr_freerider.detection.reasons import BlindSpot
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.state import Saved

FEWEST_CLIENTS, FEWEST_DIMENSIONS, SMALLEST_LAYER = 4, 6, 8
LITTLE_OF_ITS_OWN = 0.4  # of the peers' usual share


class EvidenceOfWork(BuiltInCheck):
    name = "work"
    _recent: Saved[RecentUpdates]

    def __init__(self) -> None:
        self._recent = RecentUpdates()

    def examine(self, round: Round) -> Found:
        yield from alignment.find(round)
        layers = [layer for layer in round.moving_layers if layer.weights >= SMALLEST_LAYER]
        if len(layers) < 2:
            yield Abstain(BlindSpot.ONE_LAYER, routine=not round.fresh.any())
            return
        candidates = round.unsuspected() & (round.standings != Standing.UNPROVEN)
        recent = self._recent
        recent.add(round, layers, candidates & ~round.received(Twin))
        if len(senders := set(recent.nodes.tolist())) < FEWEST_CLIENTS:
            yield Abstain(BlindSpot.FEW_CLIENTS)
            return
        halves = [Resemblance(round, layers[first::2], recent) for first in (0, 1)]
        group = largest_group(recent.nodes, [half.gram for half in halves], FEWEST_CLIENTS)
        working = round.node_array[round.standings == Standing.WORKING]
        scores, errors = self._scores(round, halves, np.isin(recent.nodes, [*group, *working]))
        if not np.isfinite(errors).all():
            yield Abstain(BlindSpot.FEW_UPDATES, routine=True)
            return
        usual = float(np.median(scores[candidates])) if candidates.any() else 0.0
        for row in rows_of(~round.received(Idle)):  # an honest pause shows nothing either way
            peers = len(senders) - (round.nodes[row] in senders)
            yield row, Work(float(scores[row]), float(errors[row]), usual, peers)

    def forget(self, node_id: int) -> None:
        self._recent.forget(node_id)

    def _scores(
        self, round: Round, halves: list[Resemblance], panel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        whole, individual, explained, errors = np.zeros((4, len(round)))
        members = np.isin(round.node_array, self._recent.nodes[panel])
        # A member of the panel is compared with the rest of it.
        for rows in filter(len, [np.flatnonzero(~members), *np.flatnonzero(members)[:, None]]):
            peers = panel & ~np.isin(self._recent.nodes, round.node_array[rows])
            rounds = self._recent.rounds[peers]
            by_round = np.equal.outer(rounds, np.unique(rounds))
            (a, a_centred), (b, b_centred) = (h.whitened(rows, peers, by_round) for h in halves)
            whole[rows] = np.vecdot(unit(a), unit(b))
            individual[rows] = np.vecdot(unit(a_centred), unit(b_centred))
            explained[rows] = norm(a) * norm(b)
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
