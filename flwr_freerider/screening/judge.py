"""Putting a round's replies before the detector, as far as they can be compared."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from logging import getLogger

from flwr_freerider.detection.base import Finding, Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.past import PastHistory
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.detection.weights import is_trainable
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.screening.layout import Layout, comparable, cut, shared_layout
from flwr_freerider.screening.reasons import TRUSTED, Note, Problem, Remark, detector_failed
from flwr_freerider.screening.sent import SentModel, norm_of
from flwr_freerider.screening.stages import Judged, Read, claimed_examples


@dataclass(frozen=True)
class Judge:
    detector: TrackedDetector
    history: History
    trusted: Collection[int]

    def judge(
        self, round: int, replies: Sequence[Read], models: list[SentModel], doubt: Note | None
    ) -> list[Judged]:
        """Give each reply a finding, or the reason why it has none, such as a doubt about all."""
        layout = shared_layout(models or [reply.sent for reply in replies if reply.is_usable])
        obstacles = _obstacles(replies, layout, doubt)
        updates = self._updates([reply for reply in replies if reply not in obstacles], layout)
        judged = self._inspect(round, updates) if updates else {}
        return [judged.get(reply) or Judged(reply, unjudged=obstacles[reply]) for reply in replies]

    def _updates(self, replies: list[Read], layout: Layout) -> dict[Read, Update]:
        """The replies as a detector takes them, in the order of their senders' seats.

        Newcomers are seated by the size of their first update. So no verdict depends on the order
        of arrival, nor on node ids, which an audit of the same rounds does not know.
        """
        corners = {model: cut(model.weights, layout) for model in {r.sent for r in replies}}
        histories = {
            model: PastHistory(self.history, model.rung.past, sent) if model.rung else self.history
            for model, sent in corners.items()
        }
        updates = {}
        for reply in replies:
            sent, examples = corners[reply.sent], claimed_examples(reply.reply.count)
            weights, history = sent | cut(reply.weights, layout), histories[reply.sent]
            updates[reply] = Update(reply.node_id, sent, weights, examples, history=history)
        seats = self.history.seats
        sizes = {u.node_id: _size(u) for u in updates.values() if u.node_id not in seats}
        for node in sorted(sizes, key=lambda node: (sizes[node], node)):
            if any(sizes[node]):
                seats[node] = len(seats)
        ordered = sorted(replies, key=lambda r: (seats.get(r.node_id, math.inf), r.node_id))
        ordered.sort(key=lambda reply: reply.sent.rung is not None)  # the current model's first
        return {reply: updates[reply] for reply in ordered}

    def _inspect(self, round: int, updates: dict[Read, Update]) -> dict[Read, Judged]:
        """A built-in detector's failure costs this round's judging. A user's own is raised."""
        try:
            findings = self.detector.inspect(round, list(updates.values()))
        except Exception as error:
            is_ours = type(self.detector.detector).__module__.startswith("flwr_freerider.")
            if isinstance(error, FreeRiderError) or not is_ours:
                raise
            getLogger("flwr").debug("The detector raised:", exc_info=error)
            return {reply: Judged(reply, unjudged=detector_failed(error)) for reply in updates}
        return {
            reply: self._judged(round, reply, update, finding)
            for (reply, update), finding in zip(updates.items(), findings, strict=True)
        }

    def _judged(self, round: int, reply: Read, update: Update, finding: Finding) -> Judged:
        assessment = self.detector.assess_with_date(reply.node_id, round)
        if reply.node_id in self.trusted:
            finding = Finding(scores=finding.scores)
            if assessment.standing != Standing.WORKING:
                assessment = Assessment(Standing.UNDECIDED, TRUSTED, assessment.work)
        return Judged(reply, update, finding, assessment)


def _obstacles(
    replies: Sequence[Read], layout: Layout, doubt: Note | None
) -> dict[Read, Remark | Note]:
    """The replies that cannot be judged, each with the reason."""
    obstacles: dict[Read, Remark | Note] = {}
    for reply in replies:
        if fault := reply.reply.error or reply.fault:
            obstacles[reply] = fault
        elif reply.is_guess:
            obstacles[reply] = Note.UNMATCHED
        elif not layout:
            obstacles[reply] = Note.NO_WEIGHTS
        elif doubt:
            obstacles[reply] = doubt
    readable = [reply for reply in replies if reply not in obstacles]
    fitting, senders = comparable(readable, layout), set[int]()
    for reply in sorted(readable, key=lambda reply: reply.is_late):
        if reply.having(Problem.UNDECODED):
            obstacles[reply] = Note.UNDECODED
        elif reply not in fitting:
            obstacles[reply] = Note.UNCOMPARABLE
        elif reply.node_id in senders:
            obstacles[reply] = Note.SECOND
        else:
            senders.add(reply.node_id)
    return obstacles


def _size(update: Update) -> tuple[float, float]:
    """Its norm and, to tell updates of the same norm apart, its sum."""
    changes = [update.delta(key) for key, one in update.sent.items() if is_trainable(key, one)]
    return math.hypot(*map(norm_of, changes)), sum(float(change.sum()) for change in changes)
