"""One shape for a run folder and for a bare guard's report, which the page and the CSV read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.events import Pardoned
from flwr_freerider.report.entry import CheckTally, DrillResult, Entry

SIMULATED_RIDING = (
    "The riding was simulated: this run chose its riders, so it says nothing of any real site's "
    "conduct."
)


@dataclass(frozen=True)
class RunView:
    entries: Callable[[], Iterator[Entry]]
    verdicts: dict[int, str]
    names: dict[int, str]
    notes: dict[str, list[int]]
    attacks: dict[int, str] | None = None  # the truth, which only a simulation has
    history: list[dict[str, float]] = field(default_factory=list)  # a row a round, from round 1
    config: dict[str, Any] = field(default_factory=dict)
    finished: bool = True
    standings: dict[int, Standing] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)
    work: dict[int, WorkScore] = field(default_factory=dict)
    checks: dict[str, CheckTally] = field(default_factory=dict)
    drill: dict[str, DrillResult] = field(default_factory=dict)
    pardons: list[Pardoned] = field(default_factory=list)

    def standing(self, node_id: int) -> Standing:
        known = self.standings.get(node_id, Standing.UNDECIDED)
        return Standing.CONVICTED if node_id in self.verdicts else known

    def reason(self, node_id: int) -> str:
        return self.verdicts.get(node_id) or self.reasons.get(node_id, "")
