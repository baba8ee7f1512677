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
    """Sums over a client's rounds, which fade, and which weigh each round by its precision.

    Attributes:
        rounds: In how many it was scored.
        weight: The sum of those rounds' weights.
        own: The sum of its scores.
        usual: The sum of its peers' median scores.
        variance: What `own` would have without training.
        worked: The latest of its rounds in which it was working.
        is_twin: Its latest update was also another client's.
        is_promising: Its latest update alone scored as those of working clients do.
        alignment: The sum of its z-scores for lining up with its peers, where that was measured.
    """

    rounds: int = 0
    weight: float = 0.0
    own: float = 0.0
    usual: float = 0.0
    variance: float = 0.0
    worked: int = -GRACE
    is_twin: bool = False
    is_promising: bool = False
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
        score = 0 if is_twin or forged else work.score
        self.is_promising = score > max(WORKING * work.usual, work.error)
        self.own = FADE * self.own + weight * score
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
        """A standing is harder to gain than to keep, so that it does not flicker."""
        by_chance = SURE * math.sqrt(self.variance)  # the most that no training would score
        if self.standing == Standing.WORKING and self.own > STILL_WORKING * max(
            self.usual, by_chance
        ):
            return Standing.WORKING
        if self.rounds >= FEWEST_ROUNDS and self.own > max(WORKING * self.usual, by_chance):
            return Standing.WORKING
        if self.is_aligned:
            return Standing.UNDECIDED
        is_due = self.rounds >= max(PATIENCE, self.worked + GRACE) and peers >= FEWEST_PEERS
        peers_work = self.usual > max(by_chance, WEAKEST_PEERS * self.weight)
        is_far_below = self.own < min(UNPROVEN * self.usual, self.usual - 0.8 * by_chance)
        is_still_low = self.usual > by_chance / 2 and self.own < STILL_WORKING * self.usual
        if (is_due and peers_work and is_far_below) or (
            self.standing == Standing.UNPROVEN and is_still_low
        ):
            return Standing.UNPROVEN
        return Standing.UNDECIDED
