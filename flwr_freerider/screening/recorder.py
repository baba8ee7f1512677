"""Keeping what the rounds have shown, of which the report is a snapshot."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from logging import getLogger

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.contribution.books import Books
from flwr_freerider.detection.evidence import Abstain
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.events import Banned, Pardoned
from flwr_freerider.gate.holds import Hold
from flwr_freerider.report.entry import CheckTally, DrillResult, Entry, Participation, Phase
from flwr_freerider.report.packed import PackedLedger
from flwr_freerider.report.snapshot import Report
from flwr_freerider.screening.reasons import NO_REASON, NO_REPLY_YET, why_unjudged
from flwr_freerider.screening.stages import Decision, Judged, claimed_examples, kept, shares
from flwr_freerider.state import Saved, Stateful
from flwr_freerider.storage import State

ROUNDS_NOTED = 50


class Recorder(Stateful):
    round: Saved[int] = 0
    assessments: Saved[dict[int, Assessment]]
    names: Saved[dict[int, str]]
    notes: Saved[dict[str, list[int]]]
    drill: Saved[dict[str, DrillResult]]
    pardons: Saved[list[Pardoned]]
    bans: Saved[dict[int, Banned]]  # the operator's own, while they hold
    heirs: Saved[set[int]]  # nodes that stand convicted because another of their name did
    holds: Saved[dict[int, Hold]]
    contributions: Saved[dict[int, Contribution]]
    unmeasured: Saved[str] = ""  # why the latest round's contributions were not measured
    ledger: Saved[PackedLedger] = PackedLedger()
    _unread: Saved[set[int]]  # nodes that have sent a usable update which could not be judged
    _checks: Saved[dict[str, CheckTally]]
    _excuses: Saved[dict[str, int]]
    _participation: Saved[dict[int, Participation]]  # each weight is a sum over rounds

    def __init__(self, names: Mapping[int, str]) -> None:
        self.assessments, self.names, self.notes, self.drill = {}, dict(names), {}, {}
        self.bans, self.holds, self.heirs, self.books = {}, {}, set(), Books()
        self.pardons, self._checks, self._excuses = [], {}, {}
        self.contributions, self._participation, self._unread = {}, {}, set()
        self._latest: tuple[list[object], Report] = [], Report()

    def restore(self, state: State) -> None:
        """New names replace saved ones, and a drill that is new begins."""
        names, drill = self.names, self.drill
        super().restore(state)
        self.names, self.drill = self.names | names, drill | self.drill

    def standing(self, node_id: int) -> Standing:
        known = self.assessments.get(node_id)
        return known.standing if known else Standing.UNDECIDED

    def having(self, standing: Standing) -> set[int]:
        return {node for node, one in self.assessments.items() if one.standing == standing}

    def who(self, node_id: int) -> str:
        name = self.names.get(node_id)
        return f"{node_id} ({name})" if name else str(node_id)

    def member(self, node_id: int) -> str:
        """Nodes of one name are one member."""
        return self.names.get(node_id) or f"Node {node_id}"

    def shares(self) -> dict[str, float]:
        found = defaultdict[str, float](float)
        for node, part in self.contributions.items():
            found[self.member(node)] += part.share
        return dict(found)

    def free_riders(self) -> set[int]:
        return {node for node, one in self.assessments.items() if one.is_free_rider}

    def note(self, text: str, *, repeat: bool = False) -> None:
        """The log has a note only once, unless it is to be repeated."""
        rounds = self.notes.get(text, [])
        if repeat or not rounds:
            getLogger("flwr").warning("Round %d: %s", self.round, text)
        if self.round not in rounds:
            self.notes[str(text)] = [*rounds[: ROUNDS_NOTED - 1], self.round]

    def add_standings(self, replies: Sequence[Judged]) -> None:
        """A client whose reply is missing keeps its standing, as a convicted one does."""
        assessed = {one.read.node_id: one.assessment for one in replies if one.assessment}
        for one in replies:
            node, cause = one.read.node_id, one.unjudged
            if cause and isinstance(cause, str):
                self.note(cause)
                if not one.read.is_echo:
                    self._unread.add(node)
            if one.read.reply.error:
                self.assessments.setdefault(node, Assessment(reason=NO_REPLY_YET))
            elif cause and self.standing(node) != Standing.CONVICTED:
                self.assessments[node] = Assessment(Standing.UNJUDGED, why_unjudged(cause))
        for node in assessed.keys() & self._unread:  # that reply may have been an update
            assessed[node] = replace(assessed[node], never_contributed=False)
        settled = self.bans.keys() | self.heirs
        self.assessments |= {node: one for node, one in assessed.items() if node not in settled}

    def inherit_conviction(self, node_id: int, convict: int) -> None:
        self.assessments[node_id] = self.assessments[convict]
        self.heirs.add(node_id)
        if convict in self.bans:
            self.bans[node_id] = replace(self.bans[convict], node_id=node_id)

    def add_checks(self, abstentions: Mapping[str, Abstain | None]) -> None:
        for name, abstention in abstentions.items():
            tally = self._checks.get(name, CheckTally())
            self._checks[name] = tally.added(abstention.reason if abstention else "")

    def add_participation(self, decisions: Sequence[Decision], *, has_result: bool) -> None:
        aggregated = kept(decisions) if has_result else []
        weights = Counter[int]()
        for decision, share in zip(aggregated, shares(aggregated).tolist(), strict=True):
            weights[decision.read.node_id] += share
        answered = {d.read.node_id for d in decisions if d.status not in ("missing", "rejected")}
        for node, count in {d.read.node_id: d.read.reply.count for d in decisions}.items():
            old = self._participation.get(node) or Participation()
            claim = claimed_examples(count)
            claim = old.examples if claim is None else claim
            self._participation[node] = Participation(
                claim,
                old.weight + weights[node],
                old.kept + (node in weights),
                old.rounds + 1,
                old.failed + (node not in answered),
            )

    def add_entries(
        self, phase: Phase, decisions: Sequence[Decision], judged: Sequence[Judged]
    ) -> list[Entry]:
        findings, entries = {one.read: one.finding for one in judged}, []
        for decision in decisions:
            node, finding = decision.read.node_id, findings[decision.read]
            seen = [finding.reason] if finding.flagged or finding.excuse else []
            entry = Entry(
                self.round,
                node,
                phase,
                decision.status,
                finding.flagged,
                self.standing(node) == Standing.CONVICTED,
                "; ".join([*seen, *map(str, decision.remarks)]),
                {name: float(f"{score:z.5g}") for name, score in finding.scores.items()},
                self.standing(node).value,
                str(finding.excuse),
                finding.figures,
                decision.read.sent.rung.number if decision.read.sent.rung else None,
            )
            entries += [entry] if phase == "train" or decision.remarks else []
        self._excuses = Counter(self._excuses) + Counter(e.excuse for e in entries if e.excuse)
        self.ledger = self.ledger.added(entries)
        return entries

    def snapshot(self, config: Mapping[str, object]) -> Report:
        """It is made anew only after a change, so that a loop may read `guard.report` freely."""
        now = [config, *(value for name, value in vars(self).items() if name != "_latest")]
        if now != self._latest[0]:
            self._latest = list(map(copy, now)), self._report(config)
        return self._latest[1]

    def _report(self, config: Mapping[str, object]) -> Report:
        known, convicted = self.assessments, self.having(Standing.CONVICTED)
        total = sum(one.weight for one in self._participation.values()) or 1.0
        return Report(
            self.ledger.entries,
            verdicts={node: known[node].reason for node in sorted(self.free_riders())},
            names=self.names,
            notes={text: list(rounds) for text, rounds in self.notes.items()},
            standings={node: one.standing for node, one in known.items()},
            reasons={n: one.reason or NO_REASON for n, one in known.items() if n not in convicted},
            work={node: one.work for node, one in known.items() if one.work},
            contributions=self.contributions,
            participation={
                n: replace(p, weight=p.weight / total) for n, p in self._participation.items()
            },
            checks=self._checks,
            excuses=self._excuses,
            drill=self.drill,
            pardons=list(self.pardons),
            bans=self.bans,
            held=self.holds,
            unmeasured=self.unmeasured,
            books=self.books,
            rounds=sorted({round for round, _ in self.ledger.pages}),
            config=config,
        )
