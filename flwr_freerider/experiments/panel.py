"""Several detectors watching one federation, each with its own findings and verdicts."""

from collections.abc import Mapping, Sequence

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.strategies.docket import Docket


class Watcher:
    """One detector's own view of a run."""

    def __init__(self, detector: Detector) -> None:
        self.docket = Docket(detector)
        self.flagged: list[set[int]] = []
        self.convicted: list[set[int]] = []

    def watch(self, updates: Sequence[Update]) -> list[Finding]:
        findings = self.docket.hear(len(self.flagged) + 1, updates)
        nodes = [update.node_id for update in updates]
        absent = self.convicted[-1].difference(nodes) if self.convicted else set()
        self.flagged.append({node for node, f in zip(nodes, findings, strict=True) if f.flagged})
        self.convicted.append(absent | {node for node in nodes if self.docket.verdict(node)})
        return findings


class Panel(Detector):
    """Shows every round to each detector. The guard acts on the first one's findings."""

    def __init__(self, detectors: Mapping[str, Detector]) -> None:
        self.watchers = {name: Watcher(detector) for name, detector in detectors.items()}
        self.uses_watermark = any(detector.uses_watermark for detector in detectors.values())
        self.present: list[set[int]] = []

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        self.present.append({update.node_id for update in updates})
        lead, *others = self.watchers.values()
        for watcher in others:
            watcher.watch(updates)
        findings = lead.watch(updates)
        for update in updates:
            update.memory["convicted"] = update.node_id in lead.convicted[-1]
        return findings

    def verdict(self, case: Case) -> str | None:
        return case.summary() if case.memory["convicted"] else None
