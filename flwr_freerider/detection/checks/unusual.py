"""Delta-DAGMM, taught by the clients that are shown to work.

An honest client with rare data is unusual too, so an unusual update is only left out, and only if
its sender shows no work.
"""

from flwr_freerider.detection.checks.base import Answer, Check
from flwr_freerider.detection.delta_dagmm import DeltaDagmm
from flwr_freerider.detection.evidence import Abstain, Evidence, Strike
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.storage import State

CHANCE = 2.0  # standard errors
SEEN = "its update was unlike those of the clients that work, and it has shown no work itself"


class Unusual(Check):
    name = "delta-dagmm"

    def __init__(self, *, output_layer: str | None, seed: int, flags: bool) -> None:
        self._dagmm = DeltaDagmm(output_layer=output_layer, seed=seed)
        self._flags = flags

    def examine(self, round: Round) -> Answer:
        unsuspected = round.unsuspected()
        working = unsuspected & (round.standings == Standing.WORKING)
        teachers = working if working.sum() > 1 else unsuspected
        findings = self._dagmm.score(round.updates, teachers.tolist())
        for name in findings[0].scores:
            round.show(name, [finding.scores[name] for finding in findings])
        unproven = unsuspected & (round.standings == Standing.UNPROVEN) & ~round.received(Abstain)
        answer: list[Evidence | None] = [None] * len(round)
        for row, finding in enumerate(findings):
            if self._flags and finding.flagged and unproven[row] and _is_chance(round.work[row]):
                figures = "energy {energy:.3g}, over the limit of {threshold:.3g}"
                answer[row] = Strike(SEEN, figures.format(**finding.scores), convicts=False)
        return answer

    def state(self) -> State:
        return self._dagmm.state()

    def restore(self, state: State) -> None:
        self._dagmm.restore(state)


def _is_chance(work: WorkScore | None) -> bool:
    """Clients with classes of their own score far below their peers, but surely above nothing."""
    return work is None or work.score < CHANCE * work.error
