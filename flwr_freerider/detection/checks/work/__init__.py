"""Does the update hold what only training leaves?

One backward pass makes every layer of an update, so an honest update resembles the same peers in
all of them. A rider sees only averages. It can copy what is common to all clients, but once that
is taken away, whom it resembles in one layer says nothing of the next.

1. `peers` keeps some recent updates, and picks from them a panel that is likely to be honest.
2. `common_knowledge` takes out of every update what a rider could know.
3. `resemblance` compares the residuals with the panel's, in the even layers and in the odd ones.
4. `score` measures how well the two halves agree.
"""

import numpy as np

from flwr_freerider.detection.checks.base import BuiltInCheck, Found
from flwr_freerider.detection.checks.work import alignment
from flwr_freerider.detection.checks.work.peers import RecentUpdates, largest_group
from flwr_freerider.detection.checks.work.resemblance import Resemblance
from flwr_freerider.detection.checks.work.score import work_scores
from flwr_freerider.detection.evidence import Abstain, Idle, SteadySource, Twin, Work
from flwr_freerider.detection.geometry import rows_of
from flwr_freerider.detection.reasons import BlindSpot
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing
from flwr_freerider.state import Saved

FEWEST_CLIENTS, SMALLEST_LAYER = 4, 8
MOSTLY_TAKEN_OUT = 0.5  # of the peers' usual residual


class EvidenceOfWork(BuiltInCheck):
    name = "work"
    _recent: Saved[RecentUpdates]

    def __init__(self) -> None:
        self._recent = RecentUpdates()

    def examine(self, round: Round) -> Found:
        yield from alignment.find(round)
        if round.is_past:  # the recent updates are of other models
            return
        layers = [layer for layer in round.moving_layers if layer.weights >= SMALLEST_LAYER]
        if len(layers) < 2:
            yield Abstain(BlindSpot.ONE_LAYER, routine=not round.fresh.any())
            return
        recent, is_peer = self._recent, round.unsuspected() & (round.standings != Standing.UNPROVEN)
        recent.add(round, layers, is_peer & ~round.received(Twin))
        if len(senders := set(recent.nodes.tolist())) < FEWEST_CLIENTS:
            yield Abstain(BlindSpot.FEW_CLIENTS)
            return

        even, odd = (Resemblance(round, layers[first::2], recent) for first in (0, 1))
        majority = largest_group(recent.nodes, [even.gram, odd.gram], FEWEST_CLIENTS)
        working = round.node_array[round.standings == Standing.WORKING]
        on_panel = np.isin(recent.nodes, [*majority, *working])
        scores, errors = work_scores(round.node_array, even, odd, recent, on_panel)
        if not np.isfinite(errors).all():
            yield Abstain(BlindSpot.FEW_UPDATES, routine=True)
            return

        usual = float(np.median(scores[is_peer])) if is_peer.any() else 0.0
        for row in rows_of(~round.received(Idle) & ~_is_in_the_steps(round)):
            peers = len(senders) - (round.nodes[row] in senders)
            yield row, Work(float(scores[row]), float(errors[row]), usual, peers)

    def forget(self, node_id: int) -> None:
        self._recent.forget(node_id)


def _is_in_the_steps(round: Round) -> np.ndarray:
    """Whether taking the steps out takes a client's own work with them, leaving none to score.

    That happens to a late joiner whose updates change slowly: the steps before and after it came
    differ by just its update.
    """
    is_small = round.novelty < MOSTLY_TAKEN_OUT * np.median(round.novelty)
    return np.asarray(round.received(SteadySource) & is_small)
