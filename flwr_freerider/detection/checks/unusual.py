"""Is the update unlike those of the clients that are shown to work? Delta-DAGMM tells.

An honest client with rare data is unusual too, so an unusual update is only left out, and only if
its sender shows no work.
"""

from flwr_freerider.detection.chance import HINTED
from flwr_freerider.detection.checks.base import BuiltInCheck, Found
from flwr_freerider.detection.dagmm.detector import DeltaDagmm
from flwr_freerider.detection.evidence import Abstain, Strike
from flwr_freerider.detection.geometry import rows_of
from flwr_freerider.detection.reasons import Sign
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.state import Nested


class Unusual(BuiltInCheck):
    name = "delta-dagmm"
    _dagmm: Nested[DeltaDagmm]

    def __init__(self, *, output_layer: str | None, seed: int, flags: bool) -> None:
        self._dagmm = DeltaDagmm(output_layer=output_layer, seed=seed)
        self._flags = flags

    def examine(self, round: Round) -> Found:
        if round.is_past:  # it has learned what is usual for the current model
            return
        unsuspected = round.unsuspected()
        working = unsuspected & (round.standings == Standing.WORKING)
        teachers = working if working.sum() > 1 else unsuspected
        findings = self._dagmm.score(round.updates, teachers.tolist())
        for name in findings[0].scores:
            round.show(name, [finding.scores[name] for finding in findings])
        unproven = unsuspected & (round.standings == Standing.UNPROVEN) & ~round.received(Abstain)
        for row in rows_of(unproven):
            if self._flags and findings[row].flagged and _is_chance(round.work[row]):
                yield row, Strike(Sign.UNUSUAL, findings[row].figures, convicts=False)


def _is_chance(work: WorkScore | None) -> bool:
    """Clients with classes of their own score far below their peers, but surely above nothing."""
    return work is None or work.score < HINTED * work.error
