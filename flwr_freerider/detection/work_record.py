"""A client's evidence of work over its rounds, and what it amounts to."""

import math
from dataclasses import dataclass

from flwr_freerider.detection import reasons
from flwr_freerider.detection.chance import LIKELY, SURE
from flwr_freerider.detection.evidence import Work
from flwr_freerider.detection.standing import Standing, WorkScore

FADE = 0.93  # so that work long ago does not vouch for a client now
FEWEST_ROUNDS, PATIENCE = 3, 6
# Shares of the peers' usual score. Forgeries can leave a trace, so being above 0 is not enough.
WORKING, STILL_WORKING, UNPROVEN = 0.5, 0.35, 0.28
FEWEST_PEERS, WEAKEST_PEERS = 5, 0.35  # among fewer or weaker, an honest score can be 0
GRACE = 10  # rounds after it was last working


@dataclass
class WorkRecord:
    """The sums fade, and weigh each round by its precision."""

    rounds: int = 0
    weight: float = 0.0
    own: float = 0.0
    usual: float = 0.0
    variance: float = 0.0
    worked: int = -GRACE  # the latest of its rounds in which it was working
    is_twin: bool = False
    alignment: float = 0.0
    alignment_variance: float = 0.0
    standing: Standing = Standing.UNDECIDED

    @property
    def score(self) -> WorkScore | None:
        if not self.rounds:
            return None
        return WorkScore(self.own / self.weight, math.sqrt(self.variance) / self.weight)

    @property
    def is_aligned(self) -> bool:
        """Whether its updates hold training that the score cannot see."""
        return not self.is_twin and self.alignment > LIKELY * math.sqrt(self.alignment_variance)

    def add_alignment(self, z: float) -> None:
        self.alignment = FADE * self.alignment + z
        self.alignment_variance = FADE**2 * self.alignment_variance + 1

    def add(self, work: Work, *, is_twin: bool, forged: bool) -> None:
        self.is_twin, weight = is_twin, work.error**-2
        self.rounds += 1
        self.weight = FADE * self.weight + weight
        self.own = FADE * self.own + weight * (0 if is_twin or forged else work.score)
        self.usual = FADE * self.usual + weight * work.usual
        self.variance = FADE**2 * self.variance + weight
        self.standing = self._weighed(work.peers)
        if self.standing == Standing.WORKING:
            self.worked = self.rounds

    def reason(self) -> str:
        if self.standing == Standing.UNPROVEN and self.score:
            usual = self.usual / self.weight
            return reasons.lack_of_work(self.score, usual, self.rounds, is_twin=self.is_twin)
        return reasons.WORKING if self.standing == Standing.WORKING else ""

    def _weighed(self, peers: int) -> Standing:
        sure = SURE * math.sqrt(self.variance)
        if self.standing == Standing.WORKING and self.own > STILL_WORKING * max(self.usual, sure):
            return Standing.WORKING
        if self.rounds >= FEWEST_ROUNDS and self.own > max(WORKING * self.usual, sure):
            return Standing.WORKING
        if self.is_aligned:
            return Standing.UNDECIDED
        # The peers must show their work, and the client surely less.
        shown = self.usual > max(sure, WEAKEST_PEERS * self.weight, self.own + 0.8 * sure)
        due = self.rounds >= max(PATIENCE, self.worked + GRACE) and peers >= FEWEST_PEERS
        if due and shown and self.own < UNPROVEN * self.usual:
            return Standing.UNPROVEN
        low = self.usual > sure / 2 and self.own < STILL_WORKING * self.usual
        return self.standing if low and self.standing == Standing.UNPROVEN else Standing.UNDECIDED
