"""Telling the log, the round's metrics and the operator's callback what happened."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from logging import INFO, WARNING, getLogger
from typing import TypeVar

from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.events import Event, HoldChanged, ReplyRejected, RoundJudged, StandingChanged
from flwr_freerider.gate.holds import Hold
from flwr_freerider.report.entry import Entry
from flwr_freerider.screening.reasons import Problem
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.screening.stages import Decision
from flwr_freerider.text import printable

Listener = Callable[[Event], object]
log = getLogger("flwr")  # Flower's own, so that these lines stand among those of the run
MOST_LINES = 5  # of one kind in one round
Item = TypeVar("Item")


def log_some(level: int, items: Sequence[Item], line: Callable[[Item], str], more: str) -> None:
    """Log the first few and count the rest, so that a crowd does not flood the log."""
    for item in items[:MOST_LINES]:
        log.log(level, "%s", printable(line(item)))
    if len(items) > MOST_LINES:
        log.log(level, "... and %d more %s, which the report names.", len(items) - MOST_LINES, more)


@dataclass(frozen=True)
class Announcer:
    recorder: Recorder
    listener: Listener | None

    def training(
        self,
        entries: Sequence[Entry],
        before: Mapping[int, Assessment],
        more_counts: dict[str, int],
    ) -> dict[str, int]:
        """Announce a round whose nodes had the assessments `before`, and return its counts."""
        standings = Counter(one.standing for one in self.recorder.assessments.values())
        changes = self.changes(before)  # first, since the listener may pardon someone
        suspect = [entry for entry in entries if entry.flagged or entry.status == "excluded"]
        counts = {
            "flagged-replies": sum(entry.flagged for entry in suspect),
            "free-riders": len(self.recorder.free_riders()),
            **{f"{s}-clients": standings[s] for s in Standing if s != Standing.CONVICTED},
            **self.rejections(entries),
            **more_counts,
        }
        # Those that were convicted before are no news, so they come last.
        suspect.sort(key=lambda entry: before[entry.node_id].standing == Standing.CONVICTED)
        log_some(INFO, suspect, self._suspicion, "updates that were flagged or left out")
        now = self.recorder.assessments
        named = [n for n in sorted(before) if now[n].is_free_rider and not before[n].is_free_rider]
        log_some(WARNING, named, self._verdict, "free riders")
        for change in changes:
            self.tell(change)
        self.tell(RoundJudged(self.recorder.round, dict(counts), self.recorder.shares()))
        return counts

    def rejections(self, entries: Sequence[Entry]) -> dict[str, int]:
        rejected = [entry for entry in entries if entry.status == "rejected"]
        log_some(WARNING, rejected, self._rejection, "rejected replies")
        for entry in rejected:
            node, name = entry.node_id, self.recorder.names.get(entry.node_id, "")
            self.tell(ReplyRejected(entry.round, node, name, entry.phase, entry.reason))
        return {"rejected-replies": len(rejected)}

    def holds(self, before: Mapping[int, Hold]) -> None:
        """Announce who has fallen behind or caught up, or is held for a new reason."""
        now, round, names = self.recorder.holds, self.recorder.round, self.recorder.names
        reasons = [{node: hold.reason for node, hold in one.items()} for one in (before, now)]
        changed = sorted({node for node, _ in reasons[0].items() ^ reasons[1].items()})
        log_some(INFO, changed, self._hold, "clients that fell behind or caught up")
        for node in changed:
            self.tell(HoldChanged(round, node, names.get(node, ""), now.get(node)))

    def cut_counts(self, decisions: Sequence[Decision]) -> None:
        cuts = [
            f"Node {self.recorder.who(decision.read.node_id)}: {remark}."
            for decision in decisions
            for remark in decision.remarks
            if remark.problem == Problem.COUNT_CUT
        ]
        log_some(WARNING, cuts, str, "counts that were cut")

    def changes(self, before: Mapping[int, Assessment]) -> list[StandingChanged]:
        round, names, now = self.recorder.round, self.recorder.names, self.recorder.assessments
        return [
            StandingChanged(
                round, node, names.get(node, ""), was.standing, now[node].standing, now[node].reason
            )
            for node, was in sorted(before.items())
            if was.standing != now[node].standing
        ]

    def tell(self, event: Event) -> None:
        try:
            if self.listener:
                self.listener(event)
        except Exception as error:  # the user's code must not cost the run
            log.error("on_event failed on %s", type(event).__name__, exc_info=error)

    def _suspicion(self, entry: Entry) -> str:
        update = f"the update of node {self.recorder.who(entry.node_id)}"
        cause = entry.reason or "the detector gave no reason"
        if entry.convicted and not entry.flagged:
            cause = "it stands convicted of free riding"
        if entry.status in ("excluded", "held"):
            return f"Round {entry.round}: left out {update}: {cause}."
        return f"Round {entry.round}: flagged {update}, which was {entry.status}: {cause}."

    def _hold(self, node: int) -> str:
        hold = self.recorder.holds.get(node)
        return f"Node {self.recorder.who(node)}: {hold or 'It is up to date again.'}"

    def _verdict(self, node: int) -> str:
        reason = self.recorder.assessments[node].reason
        return f"Node {self.recorder.who(node)} is a free rider. {reason}"

    def _rejection(self, entry: Entry) -> str:
        return f"Rejected the reply of node {self.recorder.who(entry.node_id)}: {entry.reason}"
