"""The round, as both guards and the audit play it: `send`, and then `train`."""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from logging import getLogger
from typing import Protocol

from flwr_freerider.contribution.meter import LossFunction
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.history import History
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.events import Pardoned
from flwr_freerider.report.entry import Phase, Status
from flwr_freerider.report.snapshot import Report
from flwr_freerider.screening.access import Access
from flwr_freerider.screening.aggregation import Aggregator, Result, aggregate, prepare
from flwr_freerider.screening.announcer import Announcer
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.forests import Forests, has_weights, loadable
from flwr_freerider.screening.forms import Forms
from flwr_freerider.screening.judge import Judge
from flwr_freerider.screening.measuring import Measuring
from flwr_freerider.screening.members import Members
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.outbox import Outbox
from flwr_freerider.screening.reading import Reader, check_counts
from flwr_freerider.screening.reasons import ONLY_ERRORS, PARDONED, LostRound, Note, Problem
from flwr_freerider.screening.recorder import Recorder
from flwr_freerider.screening.reply_kind import ReplyKind
from flwr_freerider.screening.sent import Request, SentModel, Swap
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
    access: Nested[Access]
    observer: Nested[Observer | None] = None
    _reader: Nested[Reader]
    _reply_kind: Nested[ReplyKind]
    _forms: Nested[Forms]
    _forests: Nested[Forests]
    _members: Nested[Members]
    _measuring: Nested[Measuring]

    def __init__(self, options: Options, loss: LossFunction | None) -> None:
        """`loss` is the option of that name, made to take plain arrays."""
        detector, seed = options.make_detector(), options.seed
        secret = secrets.token_bytes(32) if seed is None else hashlib.sha256(b"%d" % seed).digest()
        self._options = options
        self.tracked, self.recorder = TrackedDetector(detector), Recorder(options.names or {})
        self.history = History(secret)
        self._outboxes = {"train": Outbox(), "evaluate": Outbox()}
        self._reader, self._forms = Reader(options.decode), Forms()
        self._reply_kind = ReplyKind()
        self._judge = Judge(self.tracked, self.history, options.trusted)
        self._forests = Forests(options, self.recorder)
        self._announcer = Announcer(self.recorder, options.on_event)
        self._members = Members(self.recorder)
        self.access = Access(options, self._announcer, self._members)
        self._measuring = Measuring(loss, self.recorder, self._members)
        self._connected: set[int] = set()

    @property
    def options(self) -> Options:
        """Only the action can have changed since they were given."""
        if self._options.action != self.access.action:
            self._options = self._options.model_copy(update={"action": self.access.action})
        return self._options

    @property
    def needs_roll(self) -> bool:
        """Whether `send` must be told who is connected, beside those that are asked."""
        return self.access.withholds or bool(self.options.loss) or self._members.share_names

    def send(
        self,
        phase: Phase,
        server_round: int,
        model: Tensors,
        requests: Sequence[Request],
        connected: Collection[int] = (),
    ) -> dict[Request, Swap]:
        """Note who is sent what, and give the arrays that those who are held back get instead.

        `model` is the server's own, which the strategy has put in the requests in its way.
        """
        if phase == "train":  # a restored guard that is started again keeps counting
            self.recorder.round = max(server_round, self.recorder.round + 1)
            self._welcome({*connected, *(request.node_id for request in requests)})
        swaps, outbox = self.access.swaps(phase, model, requests, connected), self._outboxes[phase]
        if phase == "train":
            earlier = {request: sent for request, (_, sent) in swaps.items()}
            outbox.record(requests, _sent_models(requests), earlier)
            self._follow(outbox.models, len(requests))
        else:
            earlier = {request: SentModel(rung=sent.rung) for request, (_, sent) in swaps.items()}
            outbox.record(requests, [SentModel()] * len(requests), earlier)
        return {request: loadable(swap, request.model) for request, (swap, _) in swaps.items()}

    def train(
        self, received: Sequence[Received], strategy: Aggregator[Result]
    ) -> tuple[Result | None, Counts]:
        """One round, from the replies to the wrapped strategy's result."""
        outbox = self._outboxes["train"]
        read = self._read(outbox.match(received), strategy)
        before = self._assessments(read)

        scheme = None if has_weights(outbox.models) else strategy.boosting
        if scheme:
            judged = self._forests.examine(read, scheme, is_flowers=strategy.needs_like_replies)
        else:
            doubt = None if self.options.decode else self._reply_kind.doubt(read)
            judged = self._judge.judge(self.recorder.round, read, outbox.models, doubt)
        self._take_findings(judged)

        suspects, compared = self._suspects(judged), {one.read for one in judged if one.update}
        decisions = self._forms.hold_to_usual(self._decide(judged, suspects), suspects, compared)
        decisions = prepare(decisions, strategy, self.options)

        result = None
        try:
            result = self._aggregate(decisions, strategy)
            self._forms.learn(kept(decisions))
        finally:  # the evidence stands, even if the strategy raises
            self.recorder.add_participation(decisions, has_result=bool(result))
            next_model = strategy.model_in(result) if result else {}
            holds = self.access.close(judged, decisions, next_model)
            rungs, forests = self.access.ladder.rungs, self._forests if scheme else None
            self._measuring.measure(
                outbox.models, rungs, self._connected, judged, decisions, forests
            )
            counts = self._close(decisions, judged, before, holds)
        return result, counts

    def train_unseen(self, received: Sequence[Received]) -> Counts:
        """A round under secure aggregation: every reply is in the sum, and none can be read."""
        if self.access.withholds:
            raise FreeRiderError(
                'action="withhold" cannot work under secure aggregation: no single update can be '
                'seen, and different models would undo its privacy. Use action="exclude"'
            )
        read = [Read(one.reply, one.sent) for one in self._outboxes["train"].match(received)]
        before = self._assessments(read)
        judged = [Judged(one, unjudged=one.reply.error or Note.SECURE_AGGREGATION) for one in read]
        self.recorder.add_standings(judged)
        self.recorder.add_participation(decisions := self._decide(judged, set()), has_result=True)
        return self._close(decisions, judged, before, {})

    def evaluate(
        self, received: Sequence[Received], strategy: Aggregator[Result]
    ) -> tuple[Result | None, Counts]:
        read = self._read(self._outboxes["evaluate"].match(received), strategy)
        judged = [Judged(one) for one in read]
        decisions = prepare(self._decide(judged, self._suspects(judged)), strategy, self.options)
        entries = self.recorder.add_entries("evaluate", decisions, judged)
        counts = self._announcer.rejections(entries)
        return self._aggregate(decisions, strategy), counts

    def report(self) -> Report:
        return self.recorder.snapshot(self.options.shown())

    def pardon(self, node_id: int, reason: str) -> None:
        recorder = self.recorder
        if node_id not in recorder.assessments:
            getLogger("flwr").warning(
                "Node %s was not pardoned: the guard has never seen it.", node_id
            )
            return
        namesakes = set(self._members.namesakes(node_id)) & recorder.having(Standing.CONVICTED)
        before = {node: recorder.assessments[node] for node in {node_id, *namesakes}}
        for node in before:
            recorder.assessments[node] = Assessment(reason=PARDONED)
            recorder.bans.pop(node, None)
            recorder.heirs.discard(node)
            self.tracked.forget(node)
            self._forests.judge.forget(node)
        pardon = Pardoned(recorder.round, node_id, recorder.names.get(node_id, ""), reason)
        recorder.pardons.append(pardon)
        self._announcer.tell(pardon)
        for change in self._announcer.changes(before):
            self._announcer.tell(change)

    def state(self) -> State:
        return super().state() | {"detector_kind": self.tracked.detector.kind()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._measuring.publish()
        for node_id in self.options.trusted & self.recorder.free_riders():
            self.pardon(node_id, "It is now a trusted node.")

    def _welcome(self, connected: set[int]) -> None:
        for new, old in self._members.welcome(connected).items():
            self.tracked.hand_over(old, new)
            self._forests.judge.hand_over(old, new)
            self.access.ladder.hand_over(old, new)
            if old in self.recorder.assessments:
                self.recorder.assessments.setdefault(new, self.recorder.assessments[old])
        self._connected = connected - self.access.banned()

    def _follow(self, models: list[SentModel], replies: int) -> None:
        self.history.expect(max(1, replies))
        if len(models) == 1 and models[0].matrices:
            self.history.add(models[0].weights)
        elif models:
            self.history.forget_steps()

    def _assessments(self, replies: list[Read]) -> dict[int, Assessment]:
        known = self.recorder.assessments
        return {reply.node_id: known.get(reply.node_id) or Assessment() for reply in replies}

    def _read(self, matched: list[Matched], strategy: Aggregator[Result]) -> list[Read]:
        read = check_counts(self._reader.read(matched))
        if not strategy.needs_like_replies:
            return read
        return [replace(one, fault=one.fault or one.doubt) if one.doubt else one for one in read]

    def _take_findings(self, judged: list[Judged]) -> None:
        self.recorder.add_standings(judged)
        if updates := [one.update for one in judged if one.update and not one.read.sent.rung]:
            self.recorder.add_checks(self.tracked.detector.abstentions())
            for text in self.tracked.detector.notes():
                self.recorder.note(text)
            if self.observer:
                self.observer.observe(self.recorder.round, updates)

    def _suspects(self, judged: list[Judged]) -> set[Read]:
        return {
            one.read
            for one in judged
            if one.finding.flagged or self.recorder.standing(one.read.node_id) == Standing.CONVICTED
        }

    def _decide(self, judged: list[Judged], suspects: set[Read]) -> list[Decision]:
        """Unchanged weights would only hold the average back, unless there are no others."""
        current = [one for one in judged if one.read.is_usable and not one.read.sent.rung]
        others = [one for one in current if one.read not in suspects]
        unchanged = {one.read for one in others if one.finding.unchanged}
        is_standstill = all(one.read in unchanged and one.update for one in others)
        unwanted = suspects if is_standstill else suspects | unchanged

        def decided(one: Read) -> Decision:
            status: Status = "missing" if one.reply.error else "rejected" if one.fault else "kept"
            if status == "kept" and one.sent.rung:
                status = "held"
            elif status == "kept" and one in unwanted and self.options.action != "monitor":
                status = "excluded"
            problem = one.reply.error or one.fault
            remarks = [problem] if problem else one.having(Problem.UNDECODED)[:1]
            return Decision(one, status, one.reply.count, tuple(remarks), one.doubt)

        return [decided(one.read) for one in judged]

    def _aggregate(self, decisions: list[Decision], strategy: Aggregator[Result]) -> Result | None:
        """None if the round is lost."""
        self._announcer.cut_counts(decisions)
        is_monitoring = self.options.action == "monitor"
        result = aggregate(
            decisions, strategy, banned=len(self.access.banned()), is_monitoring=is_monitoring
        )
        if isinstance(result, LostRound):
            self.recorder.note(result.note(strategy.phase), repeat=True)
            return None
        if decisions and not kept(decisions):
            self.recorder.note(ONLY_ERRORS, repeat=True)
        return result

    def _close(
        self,
        decisions: list[Decision],
        judged: list[Judged],
        before: dict[int, Assessment],
        holds: Counts,
    ) -> Counts:
        entries = self.recorder.add_entries("train", decisions, judged)
        return self._announcer.training(entries, before, holds)


def _sent_models(requests: Sequence[Request]) -> list[SentModel]:
    """The model of each request. Each is read only once."""
    if requests and all(request.model == requests[0].model for request in requests):
        return [SentModel.of(requests[0].model)] * len(requests)
    distinct = {id(request.model): request.model for request in requests}
    models = {identity: SentModel.of(tensors) for identity, tensors in distinct.items()}
    return [models[id(request.model)] for request in requests]
