"""The screening core that both guards share: validate, detect, decide, and write it down."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from logging import WARNING

import numpy as np
from flwr.common import log

from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.weights import Weights
from flwr_freerider.report.record import Entry, Phase, Report
from flwr_freerider.storage import State
from flwr_freerider.strategies import validation
from flwr_freerider.strategies.codec import is_finite
from flwr_freerider.strategies.docket import Docket
from flwr_freerider.strategies.outbox import NO_WEIGHTS, Outbox
from flwr_freerider.strategies.reply import UNWEIGHTED, Reply, Tensors, kept

ROUNDS_NOTED = 50


class Screen:
    def __init__(
        self,
        detector: Detector,
        history: History,
        *,
        action: str,
        trusted: frozenset[int],
        max_count_ratio: float,
        whole_models: bool,
    ) -> None:
        self.report = Report()
        self.history = history
        self.action = action
        self.blind = ""  # why no client can be judged, if an adapter knows of a reason
        self._trusted, self._max_count_ratio = trusted, max_count_ratio
        self._whole_models = whole_models  # whether replies must have every array that was sent
        self._omitted: set[str] = set()
        self._docket = Docket(detector)
        self._outbox = Outbox(history)
        self._asked: dict[Phase, set[int]] = {"train": set(), "evaluate": set()}
        self._round = 0

    @property
    def banned(self) -> set[int]:
        return self.report.free_riders if self.action == "ban" else set()

    @property
    def unmarked(self) -> Weights:
        return self._outbox.unmarked

    def send(
        self, phase: Phase, server_round: int, models: Mapping[int, Tensors]
    ) -> dict[str, bytes]:
        """Note who is asked, and return the marked arrays to swap into their messages."""
        self._asked[phase] = set(models)
        if phase == "evaluate":
            return self._outbox.for_evaluation(models)
        # A restored guard that is started again keeps counting.
        self._round = max(server_round, self._round + 1)
        return self._outbox.for_training(models)

    def receive(self, phase: Phase, replies: list[Reply]) -> list[Reply]:
        """Decide on each reply, and return them all, with one more for each silent node."""
        replies = self._match(phase, replies)
        validation.check_counts(replies)
        if phase == "train":
            self._examine(replies)
        for reply in kept(replies) if self.action != "monitor" else ():
            if (reply.finding and reply.finding.flagged) or reply.node_id in self.report.verdicts:
                reply.status = "excluded"
        validation.agree_on_parts(replies)
        validation.bound_counts(replies, self._max_count_ratio, self._trusted)
        if phase == "train":
            self._restore_arrays(replies)
            if not kept(replies):
                self.note("No usable reply was left, so the previous model stays.")
        elif replies and not kept(replies):
            self.note("No usable evaluation reply was left.")
        return replies

    def accepts(self, aggregate: Tensors, previous: Collection[str]) -> bool:
        """Whether the wrapped strategy's result is fit to replace a model with these arrays."""
        if lost := self._omitted.intersection(previous) - aggregate.keys():
            self.note(f"The aggregate lacked {min(lost)!r}, so the previous model stays.")
            return False
        if any(is_finite(data) is False for data in aggregate.values()):
            self.note("The aggregate was not finite, so the previous model stays.")
            return False
        return True

    def close(self, phase: Phase, replies: list[Reply]) -> dict[str, int]:
        """Write the round's ledger, and return its counts."""
        noteworthy = [r for r in replies if phase == "train" or r.remarks]
        self.report._add([self._entry(phase, reply) for reply in noteworthy])
        for reply in noteworthy:
            if reply.status == "rejected":
                log(WARNING, "Rejected the reply of node %s: %s", reply.node_id, reply.remarks[0])
        counts = {"rejected-replies": Counter(reply.status for reply in replies)["rejected"]}
        if phase == "train":
            counts["flagged-replies"] = sum(bool(r.finding and r.finding.flagged) for r in replies)
            counts["free-riders"] = len(self.report.verdicts)
        return counts

    def note(self, text: str, *, standing: bool = False) -> None:
        """A standing note holds round after round, so the log has it only once."""
        rounds = self.report.notes.setdefault(text, [])
        if not (standing and rounds):
            log(WARNING, "Round %d: %s", self._round, text)
        if self._round not in rounds:
            rounds[ROUNDS_NOTED - 1 :] = [self._round]

    def pardon(self, node_id: int) -> None:
        self.report.verdicts.pop(node_id, None)
        self._docket.dismiss(node_id)

    def state(self) -> State:
        return {
            "detector": type(self._docket.detector).__name__,
            "round": self._round,
            "report": self.report._state(),
            "history": self.history.state(),
            "docket": self._docket.state(),
            "counters": sorted(self._outbox.counters),
        }

    def restore(self, state: State) -> None:
        self._round = state["round"]
        self.report._restore(state["report"])
        self.history.restore(state["history"])
        self._docket.restore(state["docket"])
        self._outbox = Outbox(self.history)
        self._outbox.counters = set(state["counters"])
        for node_id in self._trusted:
            self.pardon(node_id)

    def _match(self, phase: Phase, replies: list[Reply]) -> list[Reply]:
        asked, answered = self._asked[phase], set()
        for reply in kept(replies):
            if reply.node_id not in asked:
                reply.refuse("nobody asked for it")
            elif reply.node_id in answered:
                reply.refuse("it is the node's second reply in this round")
            answered.add(reply.node_id)
        silent = sorted(asked - {reply.node_id for reply in replies})
        return replies + [Reply(None, node).refuse("no reply came", "missing") for node in silent]

    def _examine(self, replies: list[Reply]) -> None:
        outbox, self._omitted = self._outbox, set()
        if not outbox.sent:
            validation.check_opaque(replies)
            if replies:
                self.note(NO_WEIGHTS, standing=True)
            return
        if not self._whole_models:
            self._omitted = validation.held_back(replies, outbox.unmarked)
        validation.check_arrays(replies, outbox.sent, outbox.counters, self._omitted)
        if self.blind:
            self.note(self.blind, standing=True)
        elif kept(replies):
            self._judge(kept(replies))

    def _judge(self, replies: list[Reply]) -> None:
        # Replies arrive in any order, and verdicts must not depend on it.
        replies = sorted(replies, key=lambda reply: reply.node_id)
        updates = [
            Update(
                reply.node_id,
                self._outbox.sent[reply.node_id],
                self._outbox.sent[reply.node_id] | reply.weights,
                None if reply.count is UNWEIGHTED else reply.count,
                history=self.history,
            )
            for reply in replies
        ]
        for reply, finding in zip(replies, self._docket.hear(self._round, updates), strict=True):
            node = reply.node_id
            reply.finding = Finding(scores=finding.scores) if node in self._trusted else finding
            verdict = None if node in self._trusted else self._docket.verdict(node)
            if not verdict:
                self.report.verdicts.pop(node, None)
                continue
            if node not in self.report.verdicts:
                log(WARNING, "Node %s is a free rider. %s", node, verdict)
            self.report.verdicts[node] = verdict
        for text in self._docket.detector.notes():
            self.note(text, standing=True)

    def _restore_arrays(self, replies: list[Reply]) -> None:
        """Arrange for the wrapped strategy to get arrays with no marks and no odd types."""
        sent = self._outbox.sent
        for reply, key in validation.odd_types(replies, sent):
            array, dtype = reply.weights[key], sent[reply.node_id][key].dtype
            reply.replacements[key] = dtype, partial(array.astype, dtype)
            remark = f"its {array.dtype} arrays were converted to {dtype}"
            if remark not in reply.remarks:
                reply.remarks.append(remark)
        for key in self._outbox.marks.keys() - self._omitted:
            undo = -self._outbox.marks[key]
            for reply in kept(replies):
                array, dtype = reply.weights[key], sent[reply.node_id][key].dtype
                if key not in reply.replacements:
                    dtype = np.result_type(array, dtype)
                reply.replacements[key] = (
                    dtype,
                    partial(self.history.shifted, array, key, undo, dtype),
                )

    def _entry(self, phase: Phase, reply: Reply) -> Entry:
        finding = reply.finding or Finding()
        reasons = [finding.reason] * bool(finding.flagged) + reply.remarks
        return Entry(
            self._round,
            reply.node_id,
            phase,
            reply.status,
            bool(finding.flagged),
            reply.node_id in self.report.verdicts,
            "; ".join(reasons),
            {name: float(f"{score:.5g}") for name, score in finding.scores.items()},
        )
