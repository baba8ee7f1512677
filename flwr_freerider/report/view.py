"""One shape for a run folder and for a bare guard's report, which the page and the CSV read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr_freerider.detection.standing import Standing
from flwr_freerider.report.snapshot import Report

SIMULATED_RIDING = (
    "The riding was simulated: this run chose its riders, so it says nothing of any real site's "
    "conduct."
)


@dataclass(frozen=True)
class RunView(Report):
    attacks: Mapping[int, str] | None = None  # the truth, which only a simulation has
    history: Sequence[dict[str, float]] = field(default_factory=list)  # a row a round
    finished: bool = True

    def standing(self, node_id: int) -> Standing:
        known = self.standings.get(node_id, Standing.UNDECIDED)
        return Standing.CONVICTED if node_id in self.verdicts else known

    def reason(self, node_id: int) -> str:
        return self.verdicts.get(node_id) or self.reasons.get(node_id, "")
