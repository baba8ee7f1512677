"""One shape for a run folder and for a bare guard's report, which every view reads."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from flwr_freerider.detection import hints
from flwr_freerider.detection.standing import Standing
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.snapshot import Report
from flwr_freerider.text import file_names

SIMULATED_RIDING = (
    "The riding was simulated: this run chose its riders, so it says nothing of any real site's "
    "conduct."
)


@dataclass(frozen=True)
class RunView(Report):
    attacks: Mapping[int, str] | None = None  # the truth, which only a simulation has
    history: Sequence[dict[str, float]] = field(default_factory=list)  # a row a round
    finished: bool = True

    @property
    def nodes(self) -> list[int]:
        return list({**self.verdicts, **self.standings, **self.held, **(self.attacks or {})})

    def standing(self, node_id: int) -> Standing:
        """Format version 1 has no standings, and its verdicts were all convictions."""
        otherwise = Standing.CONVICTED if node_id in self.verdicts else Standing.UNDECIDED
        return self.standings.get(node_id, otherwise)

    def file_names(self, others: Iterable[int] = ()) -> dict[int, str]:
        """For each node's record: its name, with its id if it shares the name or has none."""
        names = {node: self.names.get(node, "") for node in {*self.nodes, *self.names, *others}}
        uses = Counter(names.values())
        texts = {n: one if one and uses[one] == 1 else f"{one} {n}" for n, one in names.items()}
        files = file_names(list(texts.values()))
        return {node: files[text] for node, text in texts.items()}

    def has_hint(self, node: int) -> bool:
        return hints.CHECK in self.reason(node)

    def reason(self, node_id: int) -> str:
        return self.verdicts.get(node_id) or self.reasons.get(node_id, "")

    def name(self, node_id: int) -> str:
        return self.names.get(node_id) or f"Node {node_id}"

    def outcome(self, node_id: int) -> str:
        """Its standing beside the truth.

        A named client is "convicted" or "silent", or "wronged" if it is known to be honest. Any
        other is "unproven", "missed" or "free".
        """
        standing, is_rider = self.standing(node_id), node_id in (self.attacks or ())
        if node_id in self.verdicts:
            if not (is_rider or self.attacks is None):
                return "wronged"
            return "convicted" if standing == Standing.CONVICTED else "silent"
        if standing == Standing.UNPROVEN:
            return "unproven"
        return "missed" if is_rider else "free"

    def find(self, site: int | str) -> int:
        """The node that has this id, or else this name."""
        nodes = {*self.nodes, *self.names}
        found = [node for node in nodes if str(node) == str(site)]
        found = found or sorted(node for node in nodes if self.names.get(node) == site)
        if not found:
            raise FreeRiderError(f"no client of this run has the name or node id {site!r}")
        if len(found) > 1:
            raise FreeRiderError(
                f"{len(found)} clients are named {site!r}: give a node id, such as {found[0]}"
            )
        return found[0]
