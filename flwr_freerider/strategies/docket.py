"""Each client's case: from a round's findings to standing verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.storage import State


class Docket:
    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self._cases: dict[int, Case] = {}

    def hear(self, round: int, updates: Sequence[Update]) -> list[Finding]:
        cases = [self._cases.setdefault(update.node_id, Case()) for update in updates]
        findings = self.detector.inspect(
            [
                replace(update, memory=case.memory)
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

    def verdict(self, node_id: int) -> str | None:
        return self.detector.verdict(self._cases[node_id])

    def dismiss(self, node_id: int) -> None:
        self._cases.pop(node_id, None)

    def state(self) -> State:
        cases = [(node, vars(case)) for node, case in self._cases.items()]
        return {"cases": cases, "detector": self.detector.state()}

    def restore(self, state: State) -> None:
        self.detector.restore(state["detector"])
        self._cases = {node: Case(**saved) for node, saved in state["cases"]}
