"""Several detectors watching one federation, each with its own findings and verdicts."""

from collections.abc import Mapping, Sequence

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.detection.evidence import Failure
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.plugins import is_plugin


class Watcher:
    """One detector's own view of a run."""

    def __init__(self, name: str, detector: Detector) -> None:
        self.name, self.tracked = name, TrackedDetector(detector)
        self.findings: dict[int, list[Finding]] = {}  # by node
        self.flagged: list[set[int]] = []
        self.assessments: list[dict[int, Assessment]] = []  # after each round

    def having(self, standing: Standing) -> list[set[int]]:
        return [{n for n in known if known[n].standing == standing} for known in self.assessments]

    def named(self) -> list[set[int]]:
        """After each round, the clients that `report.free_riders` would hold."""
        return [{node for node in known if known[node].is_free_rider} for known in self.assessments]

    def watch(self, updates: Sequence[Update]) -> list[Finding]:
        findings = self._inspect(updates)
        nodes = [update.node_id for update in updates]
        for node, finding in zip(nodes, findings, strict=True):
            self.findings.setdefault(node, []).append(finding)
        self.flagged.append({node for node, f in zip(nodes, findings, strict=True) if f.flagged})
        now = {node: self.tracked.assess(node) for node in nodes}
        self.assessments.append(self.assessments[-1] | now if self.assessments else now)
        return findings

    def _inspect(self, updates: Sequence[Update]) -> list[Finding]:
        """A guard outlives a detector's failure, but a table must not show it as a result."""
        try:
            findings = self.tracked.inspect(updates[0].round, updates)
        except Exception as error:
            raise FreeRiderError(
                f"the detector {self.name} failed with {type(error).__name__}: {error}"
            ) from error
        for check, abstention in self.tracked.detector.abstentions().items():
            if is_plugin(self.name) and isinstance(abstention, Failure):
                raise FreeRiderError(f"the check {check} cannot be compared: {abstention.reason}")
        return findings


class Panel(Detector):
    """Shows every round to each detector. The guard acts on the first one's findings."""

    def __init__(self, detectors: Mapping[str, Detector]) -> None:
        self.watchers = {name: Watcher(name, detector) for name, detector in detectors.items()}
        self.present: list[set[int]] = []

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        self.present.append({update.node_id for update in updates})
        lead, *others = self.watchers.values()
        for watcher in others:
            watcher.watch(updates)
        return lead.watch(updates)

    def assess(self, case: Case) -> Assessment:
        return next(iter(self.watchers.values())).tracked.assess(case.node_id)
