"""The round, as both guards and the audit play it: `send`, and then `train`."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import replace
from logging import getLogger
from typing import Protocol

from flwr_freerider.contribution.meter import Meter
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.events import Pardoned
from flwr_freerider.report.entry import Phase, Status
from flwr_freerider.report.snapshot import Report
from flwr_freerider.screening.aggregation import Aggregation, Aggregator, Outcome, Result
from flwr_freerider.screening.announcer import Announcer
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.forms import Forms
from flwr_freerider.screening.judge import Judge
from flwr_freerider.screening.marking import Marker
from flwr_freerider.screening.measuring import Loss, measure
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.outbox import Outbox
from flwr_freerider.screening.questions import Outgoing, as_echo, with_questions
from flwr_freerider.screening.reading import Reader, check_counts
from flwr_freerider.screening.reasons import PARDONED, Note, Problem
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.screening.reply_kind import ReplyKind
from flwr_freerider.screening.sent import Request, SentModel
from flwr_freerider.screening.stages import Decision, Judged, Matched, Read, Received, kept
from flwr_freerider.state import Nested, Stateful
from flwr_freerider.storage import State

Counts = dict[str, int]  # those that join the round's metrics


class Observer(Protocol):
    """It is shown each round's updates, as the drill is, and is saved with the screen."""

    def observe(self, round: int, updates: Sequence[Update]) -> None: ...
    def state(self) -> State: ...
    def restore(self, state: State) -> None: ...


class Screen(Stateful):
    tracked: Nested[TrackedDetector]  # first of the parts, since it may refuse a state
    recorder: Nested[Recorder]
    history: Nested[History]
    observer: Nested[Observer | None] = None
    _reader: Nested[Reader]
    _forms: Nested[Forms]
    _reply_kind: Nested[ReplyKind]
    _marker: Nested[Marker]
    _meter: Nested[Meter]

    def __init__(self, options: Options, loss: Loss | None) -> None:
        """`loss` is the option of that name, made to take plain arrays."""
        detector, seed = options.make_detector(), options.seed
        secret = secrets.token_bytes(32) if seed is None else hashlib.sha256(b"%d" % seed).digest()
        self.options = options
        self.last_round: int | None = None  # the server's, where that is known
        self.may_be_summed = False  # secure aggregation may hide the coming round's replies
        self.tracked, self.recorder = TrackedDetector(detector), Recorder(options.names or {})
        self.history = History(secret, marking=options.watermark and detector.uses_watermark)
        self._outboxes = {"train": Outbox(), "evaluate": Outbox()}
        self._reader, self._forms, self._reply_kind = Reader(options.decode), Forms(), ReplyKind()
        self._marker = Marker(self.history, options.decode)
        self._judge = Judge(self.tracked, self.history, options.trusted)
        self._announcer = Announcer(self.recorder, options.on_event)
        self._asking, self._loss, self._meter = options.watermark, loss, Meter()

    def send(self, phase: Phase, server_round: int, requests: Sequence[Request]) -> list[Tensors]:
        """Note who is sent what, and return the arrays to swap into each one's message."""
        if phase == "train":  # a restored guard that is started again keeps counting
            self.recorder.round = max(server_round, self.recorder.round + 1)
            self.history.expect(max(1, len(requests)))
        outgoing = self._marked(phase, requests) if requests else []
        # A client may keep the last model that it is sent.
        if phase == "train" and server_round != self.last_round and self.may_ask():
            outgoing = with_questions(requests, outgoing, self._ask, self.history)
        self._outboxes[phase].record(requests, [model for model, _ in outgoing])
        return [swaps for _, swaps in outgoing]

    def train(
        self, received: Sequence[Received], strategy: Aggregator[Result]
    ) -> tuple[Result | None, Counts]:
        """One round, from the replies to the wrapped strategy's result."""
        round, outbox = self.recorder.round, self._outboxes["train"]
        matched = outbox.match(received)
        before = {one.reply.node_id: self.recorder.standing(one.reply.node_id) for one in matched}

        # An answer to a damaged model reaches only the detector, and as an echo.
        read = self._read([one for one in matched if not one.sent.in_place_of], strategy)
        answers = self._reader.read([one for one in matched if one.sent.in_place_of])
        echoes = [as_echo(answer) for answer in answers]

        are_weights = bool(self.options.decode) or self._reply_kind.are_weights(read)
        judged = self._judge.judge(round, read + echoes, outbox.models, are_weights=are_weights)
        self._take_findings(judged)

        suspects = self._suspects(judged)
        decisions = self._decide(judged[: len(read)], suspects)
        decisions = self._forms.hold_to_usual(
            decisions, suspects, {j.read for j in judged if j.update}
        )

        outcome = self._aggregate(decisions, strategy, asking=bool(answers))
        aggregated = kept(outcome.decisions)
        if answers and aggregated and not (outcome.result and strategy.model_in(outcome.result)):
            self.recorder.note(Note.NEEDS_ANSWERS)

        self._forms.learn(aggregated)
        self._reply_kind.remember(aggregated)
        self._marker.learn([decision for decision in aggregated if decision.read not in suspects])

        if self._loss:
            self._measure(self._loss, judged, aggregated, suspects)

        asked = [
            Decision(echo, "excluded", echo.reply.count, (error,) if error else ())
            for echo, error in zip(echoes, (one.reply.error for one in answers), strict=True)
        ]
        self.recorder.add_participation(outcome.decisions + asked, has_result=bool(outcome.result))
        return outcome.result, self._close(outcome.decisions + asked, judged, before)

    def train_unseen(self, received: Sequence[Received]) -> Counts:
        """A round under secure aggregation: every reply is in the sum, and none can be read."""
        read = [Read(one.reply, one.sent) for one in self._outboxes["train"].match(received)]
        before = {one.node_id: self.recorder.standing(one.node_id) for one in read}
        judged = [Judged(one, unjudged=one.reply.error or Note.SECURE_AGGREGATION) for one in read]
        self.recorder.add_standings(judged)
        self.recorder.add_participation(decisions := self._decide(judged, set()), has_result=True)
        return self._close(decisions, judged, before)

    def evaluate(
        self, received: Sequence[Received], strategy: Aggregator[Result]
    ) -> tuple[Result | None, Counts]:
        read = self._read(self._outboxes["evaluate"].match(received), strategy)
        judged = [Judged(one) for one in read]
        outcome = self._aggregate(self._decide(judged, self._suspects(judged)), strategy)
        entries = self.recorder.add_entries("evaluate", outcome.decisions, judged)
        return outcome.result, self._announcer.rejections(entries)

    def report(self) -> Report:
        return self.recorder.snapshot(self.options.shown(watermark=self.history.marking))

    def banned(self) -> set[int]:
        return self.recorder.having(Standing.CONVICTED) if self.options.action == "ban" else set()

    def may_ask(self) -> bool:
        needs_every_reply = {Note.NEEDS_ALL, Note.NEEDS_ANSWERS} & self.recorder.notes.keys()
        is_readable = bool(self.options.decode) or self._reply_kind.known != "changes"
        return self._asking and is_readable and not (needs_every_reply or self.may_be_summed)

    def stop_marking(self, *, and_asking: bool) -> None:
        self.history.marking = False
        self._asking &= not and_asking

    def pardon(self, node_id: int, reason: str) -> None:
        recorder = self.recorder
        if node_id not in recorder.assessments:
            getLogger("flwr").warning(
                "Node %s was not pardoned: the guard has never seen it.", node_id
            )
            return
        before = recorder.standing(node_id)
        recorder.assessments[node_id] = Assessment(reason=PARDONED)
        self.tracked.forget(node_id)
        self._meter.accounts.pop(node_id, None)
        recorder.contributions = self._meter.contributions()
        pardon = Pardoned(recorder.round, node_id, recorder.names.get(node_id, ""), reason)
        recorder.pardons.append(pardon)
        self._announcer.tell(pardon)
        for change in self._announcer.changes({node_id: before}):
            self._announcer.tell(change)

    def state(self) -> State:
        return super().state() | {"detector_kind": self.tracked.detector.kind()}

    def restore(self, state: State) -> None:
        super().restore(state)
        for node_id in self.options.trusted & self.recorder.having(Standing.CONVICTED):
            self.pardon(node_id, "It is now a trusted node.")

    def _marked(self, phase: Phase, requests: Sequence[Request]) -> list[Outgoing]:
        first = requests[0].payload
        is_shared = all(request.payload.model == first.model for request in requests)
        if is_shared and (phase == "train" or self._marker.would_reveal(first)):
            self._reply_kind.follow(model := SentModel.of(first.model))
            allowed = self._reply_kind.known != "changes" and not self.may_be_summed
            model, swaps = self._marker.mark(first, model, allowed=allowed)
            return [(model if phase == "train" else SentModel(), swaps)] * len(requests)
        if phase != "train":
            return [(SentModel(), {})] * len(requests)
        self.history.forget_steps()
        payloads = {id(request.payload): request.payload for request in requests}
        own = {identity: SentModel.of(payload.model) for identity, payload in payloads.items()}
        return [(own[id(request.payload)], {}) for request in requests]

    def _ask(self, node_id: int) -> int | None:
        return None if node_id in self.options.trusted else self.tracked.detector.ask(node_id)

    def _read(self, matched: list[Matched], strategy: Aggregator[Result]) -> list[Read]:
        read = check_counts(self._reader.read(matched))
        if not strategy.needs_like_replies:
            return read
        return [replace(one, fault=one.fault or one.doubt) if one.doubt else one for one in read]

    def _take_findings(self, judged: list[Judged]) -> None:
        self.recorder.add_standings(judged)
        if updates := [one.update for one in judged if one.update]:
            self.recorder.add_checks(self.tracked.detector.abstentions())
            for text in self.tracked.detector.notes():
                self.recorder.note(text)
            if self.observer:
                self.observer.observe(self.recorder.round, updates)

    def _suspects(self, judged: list[Judged]) -> set[Read]:
        convicted = self.recorder.having(Standing.CONVICTED)
        return {one.read for one in judged if one.finding.flagged or one.read.node_id in convicted}

    def _decide(self, judged: list[Judged], suspects: set[Read]) -> list[Decision]:
        """Unchanged replies would only hold the average back, unless there are no others."""
        others = [one for one in judged if one.read.is_usable and one.read not in suspects]
        unchanged = {one.read for one in others if one.finding.unchanged}
        unwanted = suspects | (unchanged if len(unchanged) < len(others) else set())

        def decided(one: Read) -> Decision:
            status: Status = "missing" if one.reply.error else "rejected" if one.fault else "kept"
            if status == "kept" and one in unwanted and self.options.action != "monitor":
                status = "excluded"
            problem = one.reply.error or one.fault
            remarks = [problem] if problem else one.having(Problem.UNDECODED)[:1]
            return Decision(one, status, one.reply.count, tuple(remarks), one.doubt)

        return [decided(one.read) for one in judged]

    def _aggregate(
        self, decisions: list[Decision], strategy: Aggregator[Result], *, asking: bool = False
    ) -> Outcome[Result]:
        aggregation = Aggregation(decisions, strategy, self.options, self._marker)
        outcome = aggregation.run(banning=bool(self.banned()), asking=asking)
        if outcome.note:
            self.recorder.note(outcome.note, repeat=True)
        self._announcer.cut_counts(outcome.decisions)
        return outcome

    def _measure(
        self, loss: Loss, judged: list[Judged], aggregated: list[Decision], suspects: set[Read]
    ) -> None:
        """It comes after the aggregate, and the detector never sees it, so it changes no model."""
        models = self._outboxes["train"].models
        if note := measure(self._meter, loss, models, judged, aggregated, suspects):
            self.recorder.note(note)
        assessed = {one.read.node_id: one.assessment for one in judged if one.assessment}
        self.recorder.assessments |= self._meter.informed(assessed)
        self.recorder.contributions = self._meter.contributions()

    def _close(
        self, decisions: list[Decision], judged: list[Judged], before: dict[int, Standing]
    ) -> Counts:
        if self._marker.forgotten:
            self.recorder.note(Note.FORGOTTEN)
        if not self.may_ask() and self.recorder.having(Standing.IDLE):
            self.recorder.note(Note.CANNOT_ASK)
        return self._announcer.training(
            self.recorder.add_entries("train", decisions, judged), before
        )
