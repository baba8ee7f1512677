"""Telling the log, the round's metrics and the operator's callback what happened."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from logging import getLogger

from flwr_freerider.detection.standing import Standing
from flwr_freerider.events import Event, ReplyRejected, RoundJudged, StandingChanged
from flwr_freerider.report.entry import Entry
from flwr_freerider.screening.reasons import Problem
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.screening.stages import Decision
from flwr_freerider.text import printable

Listener = Callable[[Event], object]
log = getLogger("flwr")  # Flower's own, so that these lines stand among those of the run


@dataclass(frozen=True)
class Announcer:
    recorder: Recorder
    listener: Listener | None

    def training(self, entries: Sequence[Entry], before: Mapping[int, Standing]) -> dict[str, int]:
        """Announce a round whose nodes had the standings `before`, and return its counts."""
        standings = Counter(one.standing for one in self.recorder.assessments.values())
        changes = self.changes(before)  # first, since the listener may pardon someone
        counts = {
            "flagged-replies": sum(entry.flagged for entry in entries),
            "free-riders": standings[Standing.CONVICTED],
            **{f"{s}-clients": standings[s] for s in Standing if s != Standing.CONVICTED},
            **self.rejections(entries),
        }
        for change in changes:
            if change.after == Standing.CONVICTED:
                log.warning("Node %s is a free rider. %s", self._who(change.node_id), change.reason)
            self.tell(change)
        self.tell(RoundJudged(self.recorder.round, dict(counts)))
        return counts

    def rejections(self, entries: Sequence[Entry]) -> dict[str, int]:
        rejected = [entry for entry in entries if entry.status == "rejected"]
        for entry in rejected:
            node, name = entry.node_id, self.recorder.names.get(entry.node_id, "")
            log.warning("Rejected the reply of node %s: %s", self._who(node), entry.reason)
            self.tell(ReplyRejected(entry.round, node, name, entry.phase, entry.reason))
        return {"rejected-replies": len(rejected)}

    def cut_counts(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            for cut in (one for one in decision.remarks if one.problem == Problem.COUNT_CUT):
                log.warning("Node %s: %s.", self._who(decision.read.node_id), cut)

    def changes(self, before: Mapping[int, Standing]) -> list[StandingChanged]:
        round, names, now = self.recorder.round, self.recorder.names, self.recorder.assessments
        return [
            StandingChanged(
                round, node, names.get(node, ""), was, now[node].standing, now[node].reason
            )
            for node, was in sorted(before.items())
            if was != now[node].standing
        ]

    def tell(self, event: Event) -> None:
        try:
            if self.listener:
                self.listener(event)
        except Exception as error:  # the user's code must not cost the run
            log.error("on_event failed on %s", type(event).__name__, exc_info=error)

    def _who(self, node: int) -> str:
        name = self.recorder.names.get(node)
        return f"{node} ({printable(name)})" if name else str(node)
