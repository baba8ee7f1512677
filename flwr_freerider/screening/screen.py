"""The round, as both guards and the audit play it: `send`, and then `train`."""

import hashlib
import math
import secrets
from collections.abc import Sequence
from dataclasses import replace

from flwr_freerider.detection import DETECTORS, Settings
from flwr_freerider.detection.base import Detector, Finding
from flwr_freerider.detection.history import History
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.drill.play import Drill
from flwr_freerider.events import Pardoned
from flwr_freerider.report.entry import Entry, Phase
from flwr_freerider.report.record import Report
from flwr_freerider.screening import validation
from flwr_freerider.screening.announcer import Announcer
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.forms import Forms
from flwr_freerider.screening.handover import NEEDS_ALL, Aggregator, Handover, Result
from flwr_freerider.screening.judge import Judge
from flwr_freerider.screening.log import log
from flwr_freerider.screening.marking import Marker
from flwr_freerider.screening.meaning import Meaning
from flwr_freerider.screening.options import Action, Options
from flwr_freerider.screening.outbox import Outbox
from flwr_freerider.screening.questions import Outgoing, as_echo, with_questions
from flwr_freerider.screening.reading import Reader
from flwr_freerider.screening.reply import Reply, kept
from flwr_freerider.screening.sent import Call, SentModel
from flwr_freerider.storage import State

ROUNDS_NOTED = 50
FORGOTTEN = (
    "Some arrays are no longer marked, so replay in them is not caught: clients do not bring the "
    "marks back, as when they solve to convergence or keep a layer local. Nothing needs setting."
)
CANNOT_ASK = (
    "Idle clients contribute nothing, and cannot be convicted here: the guard may not send the "
    "damaged model that tells an honest pause from riding. require_work=True names them."
)
NEEDS_ANSWERS = (
    "The strategy failed without the replies of the clients that were sent a damaged model, so no "
    "more of those are sent."
)
SECURE_AGGREGATION = (
    "Nobody was judged or left out: under secure aggregation the server sees only the sum of the "
    "updates."
)


class Screen:
    def __init__(self, options: Options, *, stock: bool) -> None:
        """`stock` says that the strategy is Flower's own, so that its needs are known."""
        detector, seed, decode = _detector(options), options.seed, options.decode
        secret = secrets.token_bytes(32) if seed is None else hashlib.sha256(b"%d" % seed).digest()
        self.report = Report()
        self.history = History(secret, marking=options.watermark and detector.uses_watermark)
        self.last_round: int | None = None  # the server's, where that is known
        self.may_be_summed = False  # secure aggregation may hide the coming round's replies
        decoys = Drill(detector, self.report, self._may_ask) if options.drill else None
        self.judge = Judge(detector, self.history, self.report, options.trusted, self.note, decoys)
        self._announcer = Announcer(self.report, options.on_event)
        self._trusted, self._decodes, self._stock = options.trusted, decode is not None, stock
        self._outboxes = {"train": Outbox(stock=stock), "evaluate": Outbox(stock=stock)}
        self._reader, self._forms = Reader(decode, stock=stock), Forms(stock=stock)
        self._meaning, self._marker = Meaning(), Marker(self.history, decode)
        self._handover = Handover(
            monitoring=False,
            stock=stock,
            max_count_ratio=options.max_count_ratio or math.inf,
            trusted=options.trusted,
            unmark=self._marker.take_out,
            note=lambda text: self.note(text, standing=False),
        )
        self._round, self._asking = 0, options.watermark
        self.report.names = dict(options.names or {})
        chosen = options.detector
        self.report._settings = {
            "detector": chosen if isinstance(chosen, str) else type(chosen).__name__,
            "false-accusation-rate": options.false_accusation_rate,
            "watermark": self.history.marking,
            "require-work": options.require_work,
        }
        self.act(options.action)

    @property
    def banned(self) -> set[int]:
        return self.report.free_riders if self.action == "ban" else set()

    def act(self, action: Action) -> None:
        self.action = self.report._settings["action"] = action
        self._handover = replace(self._handover, monitoring=action == "monitor")

    def stop_marking(self, *, and_asking: bool) -> None:
        self.history.marking = self.report._settings["watermark"] = False
        self._asking &= not and_asking

    def send(self, phase: Phase, server_round: int, calls: Sequence[Call]) -> list[Tensors]:
        """Note who is sent what, and return the arrays to swap into each one's message."""
        if phase == "train":  # a restored guard that is started again keeps counting
            self._round = max(server_round, self._round + 1)
            self.history.expect(max(1, len(calls)))
        outgoing: list[Outgoing] = [(SentModel(), {})] * len(calls)
        shared = all(call.parcel.model == calls[0].parcel.model for call in calls)
        if calls and shared and (phase == "train" or self._marker.would_reveal(calls[0].parcel)):
            self._meaning.follow(model := SentModel.of(calls[0].parcel.model))
            allowed = self._meaning.known != "changes" and not self.may_be_summed
            model, swaps = self._marker.mark(calls[0].parcel, model, allowed=allowed)
            outgoing = [(model if phase == "train" else SentModel(), swaps)] * len(calls)
        elif calls and phase == "train":
            self.history.forget_steps()
            parcels = {id(call.parcel): call.parcel for call in calls}
            own = {identity: SentModel.of(parcel.model) for identity, parcel in parcels.items()}
            outgoing = [(own[id(call.parcel)], {}) for call in calls]
        # A client may keep the last model that it is sent.
        if phase == "train" and server_round != self.last_round and self._may_ask():
            outgoing = with_questions(calls, outgoing, self._ask, self.history)
        self._outboxes[phase].record(calls, [model for model, _ in outgoing])
        return [swaps for _, swaps in outgoing]

    def train(
        self, replies: list[Reply], aggregator: Aggregator[Result]
    ) -> tuple[Result | None, dict[str, int]]:
        """One round, from the replies to the wrapped strategy's result and the guard's counts."""
        outbox = self._outboxes["train"]
        matched = outbox.match(replies)
        before = {reply.node_id: self.report._standing(reply.node_id) for reply in matched}
        replies = [reply for reply in matched if not reply.sent.in_place_of]
        answers = [reply for reply in matched if reply.sent.in_place_of]
        validation.check_counts(replies, stock=self._stock)
        for group in (replies, answers):
            self._reader.read([reply for reply in group if reply.status != "missing"])
        echoes = list(map(as_echo, answers))

        are_weights = self._decodes or self._meaning.are_weights(kept(replies))
        self.judge.hear(self._round, kept(replies) + echoes, outbox.models, are_weights=are_weights)
        suspects = self._exclude_suspects(replies)
        self._exclude_unchanged(replies)
        self._forms.hold_to_usual(replies, suspects)

        result = self._handover.run(
            replies, aggregator, banning=bool(self.banned), asking=bool(answers)
        )
        if answers and kept(replies) and not (result and aggregator.model_in(result)):
            self.note(NEEDS_ANSWERS)

        self._forms.learn(kept(replies))
        self._meaning.remember(kept(replies))
        self._marker.learn([reply for reply in kept(replies) if reply not in suspects])
        if self._marker.forgotten:
            self.note(FORGOTTEN)
        for echo in echoes:
            echo.status = "excluded"
        return result, self._close(replies + echoes, before)

    def pass_on(self, replies: list[Reply]) -> dict[str, int]:
        """A round under secure aggregation: every reply is in the sum, and none can be read."""
        replies = self._outboxes["train"].match(replies)
        before = {reply.node_id: self.report._standing(reply.node_id) for reply in replies}
        for reply in replies:
            if reply.source:
                reply.status, reply.unjudged = "kept", SECURE_AGGREGATION
        self.note(SECURE_AGGREGATION)
        return self._close(replies, before)

    def evaluate(
        self, replies: list[Reply], aggregator: Aggregator[Result]
    ) -> tuple[Result | None, dict[str, int]]:
        replies = self._outboxes["evaluate"].match(replies)
        validation.check_counts(replies, stock=self._stock)
        self._exclude_suspects(replies)
        result = self._handover.run(replies, aggregator, banning=bool(self.banned))
        self._record("evaluate", replies)
        return result, self._announcer.rejections(self._round, "evaluate", replies)

    def note(self, text: str, *, standing: bool = True) -> None:
        """A standing note holds round after round, so the log has it only once."""
        rounds = self.report.notes.setdefault(text, [])
        if not (standing and rounds):
            log.warning("Round %d: %s", self._round, text)
        if self._round not in rounds:
            rounds[ROUNDS_NOTED - 1 :] = [self._round]

    def pardon(self, node_id: int, reason: str) -> None:
        before = self.report.standings.get(node_id)
        if before is None:
            log.warning("Node %s was not pardoned: the guard has never seen it.", node_id)
            return
        self.report._assess(node_id, Assessment())
        self.judge.casebook.forget(node_id)
        pardon = Pardoned(self._round, node_id, self.report.names.get(node_id, ""), reason)
        self.report.pardons.append(pardon)
        self._announcer.tell(pardon)
        if before != Standing.UNDECIDED:
            self._announcer.tell(self._announcer.change(self._round, node_id, before))

    def state(self) -> State:
        return {
            "detector": self.judge.casebook.detector.kind(),
            "round": self._round,
            "report": self.report._state(),
            "history": self.history.state(),
            "casebook": self.judge.casebook.state(),
            "counters": sorted(self._reader.counters),
            "varied": self._forms.varied,
            "meaning": self._meaning.state(),
            "marker": self._marker.state(),
            "drill": self.judge.drill.state() if self.judge.drill else None,
        }

    def restore(self, state: State) -> None:
        self.judge.casebook.restore(state["casebook"])  # first, since it may refuse
        self._round = state["round"]
        self.report._restore(state["report"])
        self.history.restore(state["history"])
        self._reader.counters = set(state["counters"])
        self._forms.varied = state["varied"]
        self._meaning.restore(state["meaning"])
        self._marker.restore(state["marker"])
        if self.judge.drill:
            self.judge.drill.restore(state["drill"])
        for node_id in self._trusted & self.report.free_riders:
            self.pardon(node_id, "It is now a trusted node.")

    def _may_ask(self) -> bool:
        needs_every_reply = NEEDS_ALL in self.report.notes or NEEDS_ANSWERS in self.report.notes
        readable = self._decodes or self._meaning.known != "changes"
        return self._asking and readable and not (needs_every_reply or self.may_be_summed)

    def _ask(self, node_id: int) -> int | None:
        return None if node_id in self._trusted else self.judge.casebook.detector.ask(node_id)

    def _close(self, replies: list[Reply], before: dict[int, Standing]) -> dict[str, int]:
        self.judge.note_unjudged(replies)
        if self.report._counts()[Standing.IDLE] and not self._may_ask():
            self.note(CANNOT_ASK)
        self._record("train", replies)
        return self._announcer.training(self._round, replies, before)

    def _exclude_suspects(self, replies: list[Reply]) -> set[Reply]:
        suspects = {r for r in kept(replies) if r.flagged or r.node_id in self.report.verdicts}
        for reply in suspects if self.action != "monitor" else ():
            reply.status = "excluded"
        return suspects

    def _exclude_unchanged(self, replies: list[Reply]) -> None:
        """They would only hold the average back. If there are no others, the strategy has them."""
        unchanged = [r for r in kept(replies) if r.finding and r.finding.unchanged]
        if self.action != "monitor" and len(unchanged) < len(kept(replies)):
            for reply in unchanged:
                reply.status = "excluded"

    def _record(self, phase: Phase, replies: list[Reply]) -> None:
        self.report._add([self._entry(phase, r) for r in replies if phase == "train" or r.remarks])

    def _entry(self, phase: Phase, reply: Reply) -> Entry:
        finding = reply.finding or Finding()
        return Entry(
            self._round,
            reply.node_id,
            phase,
            reply.status,
            reply.flagged,
            reply.node_id in self.report.verdicts,
            "; ".join([finding.reason] * bool(reply.flagged or finding.excuse) + reply.remarks),
            {name: float(f"{score:z.5g}") for name, score in finding.scores.items()},
            self.report._standing(reply.node_id).value,
            finding.excuse,
        )


def _detector(options: Options) -> Detector:
    if isinstance(options.detector, Detector):
        return options.detector
    settings = Settings(
        options.seed or 0,
        options.output_layer,
        options.false_accusation_rate,
        options.noisy_clients,
        options.require_work,
        options.checks,
        options.min_examples,
    )
    return DETECTORS[options.detector](settings)
