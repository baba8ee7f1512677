"""Telling the log, the round's metrics and the operator's callback what happened."""

from collections.abc import Callable

from flwr_freerider.detection.standing import Standing
from flwr_freerider.events import Event, ReplyRejected, RoundJudged, StandingChanged
from flwr_freerider.report.entry import Phase
from flwr_freerider.report.record import Report
from flwr_freerider.screening.log import log
from flwr_freerider.screening.reply import Reply
from flwr_freerider.text import printable

Listener = Callable[[Event], object]


class Announcer:
    def __init__(self, report: Report, listener: Listener | None) -> None:
        self._report, self._listener = report, listener

    def training(
        self, round: int, replies: list[Reply], before: dict[int, Standing]
    ) -> dict[str, int]:
        """Announce a round whose nodes had the standings `before`, and return its counts."""
        standings = self._report._counts()
        counts = {
            "flagged-replies": sum(reply.flagged for reply in replies),
            "free-riders": standings[Standing.CONVICTED],
            **{f"{s}-clients": standings[s] for s in Standing if s != Standing.CONVICTED},
        }
        # Gathered first, since the listener may pardon someone.
        changes = self._changes(round, before)
        counts |= self.rejections(round, "train", replies)
        for change in changes:
            if change.after == Standing.CONVICTED:
                log.warning("Node %s is a free rider. %s", self._who(change), change.reason)
            self.tell(change)
        self.tell(RoundJudged(round, dict(counts)))
        return counts

    def rejections(self, round: int, phase: Phase, replies: list[Reply]) -> dict[str, int]:
        rejected = [reply for reply in replies if reply.status == "rejected"]
        for reply in rejected:
            name = self._report.names.get(reply.node_id, "")
            event = ReplyRejected(round, reply.node_id, name, phase, reply.remarks[0])
            log.warning("Rejected the reply of node %s: %s", self._who(event), event.reason)
            self.tell(event)
        return {"rejected-replies": len(rejected)}

    def change(self, round: int, node: int, before: Standing) -> StandingChanged:
        report = self._report
        reason = report.verdicts.get(node) or report.reasons.get(node, "")
        name = report.names.get(node, "")
        return StandingChanged(round, node, name, before, report._standing(node), reason)

    def tell(self, event: Event) -> None:
        try:
            if self._listener:
                self._listener(event)
        except Exception as error:  # the user's code must not cost the run
            log.error("on_event failed on %s", type(event).__name__, exc_info=error)

    def _changes(self, round: int, before: dict[int, Standing]) -> list[StandingChanged]:
        return [
            self.change(round, node, earlier)
            for node, earlier in sorted(before.items())
            if earlier != self._report._standing(node)
        ]

    @staticmethod
    def _who(event: StandingChanged | ReplyRejected) -> str:
        return f"{event.node_id} ({printable(event.name)})" if event.name else str(event.node_id)
