"""One update from several clients.

At most one of them trained for it, unless they hold the same data. The server cannot tell which
one, or whether they do, so it accuses none and credits none with work.
"""

import numpy as np

from flwr_freerider.detection.checks.base import Answer, Check
from flwr_freerider.detection.evidence import Abstain, Work
from flwr_freerider.detection.geometry import length
from flwr_freerider.detection.round import Round

SAME, APART = 0.02, 20  # twins are this close, and other clients so many times as far apart
NEIGHBOURS = 4
LACK = "it sends the same update as another client"


class Twins(Check):
    name = "twins"

    def examine(self, round: Round) -> Answer:
        moved = round.in_any_layer([layer.beyond_last_digits for layer in round.moving_layers])
        rows = np.flatnonzero(round.fresh & moved)
        if len(rows) < 3:
            return Abstain("it needs three updates", routine=True)
        # Twins lie side by side in the order of any one mix, which spares comparing every pair.
        rows = rows[np.argsort(round.sketch[rows, 0])]
        sketches, nearest = round.sketch[rows], np.full(len(round), np.inf)
        for shift in range(1, min(NEIGHBOURS + 1, len(rows))):
            distances = length(sketches[shift:] - sketches[:-shift])
            for ends in (rows[shift:], rows[:-shift]):
                nearest[ends] = np.minimum(nearest[ends], distances)
        twins = nearest < min(SAME, np.median(nearest[rows]) / APART)
        if 2 * (nearest < 1e-5).sum() >= len(rows):
            return Abstain("most clients send the same update as another, so they may share data")
        return [Work(lack=LACK) if twin else None for twin in twins]
