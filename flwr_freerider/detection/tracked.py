"""A detector with its case on each client."""

from collections.abc import Sequence
from dataclasses import replace

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.detection.standing import Assessment
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.state import Nested, Saved, Stateful


class TrackedDetector(Stateful):
    detector: Nested[Detector]  # first, since it may refuse a state
    _cases: Saved[dict[int, Case]]
    _first_ids: Saved[dict[int, int]]  # of clients that have returned under another

    def __init__(self, detector: Detector) -> None:
        self.detector, self._cases, self._first_ids = detector, {}, {}

    def inspect(self, round: int, updates: Sequence[Update]) -> list[Finding]:
        if self._first_ids:
            updates = [replace(update, node_id=self._id(update.node_id)) for update in updates]
        for node_id in [u.node_id for u in updates if u.node_id not in self._cases]:
            self._cases[node_id] = Case(node_id=node_id)
        cases = [self._cases[update.node_id] for update in updates]
        findings = self.detector.inspect(
            [
                replace(update, memory=case.memory, round=round)
                for update, case in zip(updates, cases, strict=True)
            ]
        )
        if len(findings) != len(updates):
            raise FreeRiderError(
                f"{type(self.detector).__name__}.inspect gave {len(findings)} findings for "
                f"{len(updates)} updates"
            )
        for case, finding in zip(cases, findings, strict=True):
            case.add(round, finding)
        return findings

    def assess(self, node_id: int) -> Assessment:
        return self.detector.assess(self._cases[self._id(node_id)])

    def assess_with_date(self, node_id: int, round: int) -> Assessment:
        """A conviction's reason begins with the round in which it came."""
        return self._cases[self._id(node_id)].dated(self.assess(node_id), round)

    def forget(self, node_id: int) -> None:
        self._cases.pop(self._id(node_id), None)
        self.detector.forget(self._id(node_id))

    def hand_over(self, old: int, new: int) -> None:
        """The new node goes on with the old one's case, and the old one would start afresh."""
        self._first_ids |= {new: self._id(old), old: self._id(new)}

    def _id(self, node_id: int) -> int:
        return self._first_ids.get(node_id, node_id)
