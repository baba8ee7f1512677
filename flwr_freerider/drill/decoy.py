"""One attack, played beside real clients before a detector of its own.

Decoys before one detector would outnumber the real clients, and excuse each other's habits.
"""

from dataclasses import replace

import numpy as np

from flwr_freerider.attacks.base import Rider, View
from flwr_freerider.attacks.coupled import Ring
from flwr_freerider.attacks.shirking import Repeat
from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.detection.weights import Weights
from flwr_freerider.report.entry import DrillResult
from flwr_freerider.state import Nested, Saved, Stateful
from flwr_freerider.text import counted, sentence

FIRST_ID = 0xDEC0_DEC0_DEC0_DEC0
LARGEST_RING = 3


class Decoy(Stateful):
    _tracked: Nested[TrackedDetector]
    _rounds: Saved[int] = 0
    _flags: Saved[int] = 0
    _own: Saved[Weights]  # the update that it repeats

    def __init__(self, rider: Rider, detector: Detector) -> None:
        self._rider, self._tracked, self._own = rider, TrackedDetector(detector), {}

    def play(self, view: View, peers: list[Update]) -> DrillResult:
        """Of colluders, the one that fares best decides the result."""
        updates = self._forged(view, peers)
        if isinstance(self._rider, Repeat) and not self._fits(view):
            # It has to train once, so it takes the place of a client that did.
            self._own = {key: peers[0].delta(key) for key in view.sent}
            peers = peers[1:]
        findings = self._tracked.inspect(view.round, [*peers, *updates])[len(peers) :]
        assessments = [self._tracked.assess(update.node_id) for update in updates]
        best, finding = min(
            zip(assessments, findings, strict=True),
            key=lambda pair: (pair[0].is_free_rider, pair[0].standing == Standing.UNPROVEN),
        )
        self._rounds += 1
        self._flags += finding.flagged
        # One whose first updates were all left out may yet be convicted.
        if best.is_free_rider or (best.standing == Standing.UNPROVEN and self._rounds > 5):
            return DrillResult(best.reason, self._rounds, best.standing, view.round)
        return DrillResult(self._cause(best.standing, finding), self._rounds, best.standing)

    def _fits(self, view: View) -> bool:
        return same_layout(self._own, view.sent)

    def _forged(self, view: View, peers: list[Update]) -> list[Update]:
        """Where the attack would train, it borrows the first peer's reply."""
        view, lender = replace(view, own=self._own if self._fits(view) else {}), peers[0]
        members = min(LARGEST_RING, max(1, len(peers) // 2)) if isinstance(self._rider, Ring) else 1
        examples = float(np.median([peer.examples or 0 for peer in peers])) or None
        updates = []
        for node_id in range(FIRST_ID, FIRST_ID + members):
            forged = self._rider.forge(view) or lender.reply
            arrays = {key: np.asarray(forged[key], lender.reply[key].dtype) for key in view.sent}
            reply = lender.sent | arrays
            updates.append(replace(lender, node_id=node_id, reply=reply, examples=examples))
        return updates

    def _cause(self, standing: Standing, finding: Finding) -> str:
        played = counted(self._rounds, "round")
        if standing == Standing.WORKING:
            seen = f"After {played} it passed for a client that trains."
        elif finding.excuse:
            seen = f"{sentence(finding.reason)} That was excused ({finding.excuse})."
        elif self._flags:
            seen = f"It was flagged in {self._flags} of its {played}, which did not convict it."
        else:
            seen = f"No check flagged it in its {played}."
        abstentions = self._tracked.detector.abstentions().items()
        blind = "; ".join(f"{name} ({one.reason})" for name, one in abstentions if one)
        return f"{seen} These checks abstained: {blind}." if blind else seen


def same_layout(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(first[k].shape == second[k].shape for k in first)
