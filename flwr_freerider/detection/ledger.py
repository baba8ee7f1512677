"""From every check's evidence, round after round, to each client's standing and its reason."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from flwr_freerider.detection import betting
from flwr_freerider.detection.base import ROUNDS_CITED, Finding
from flwr_freerider.detection.evidence import (
    TRAINED_UNDER,
    Abstain,
    Aligned,
    Drowned,
    Evidence,
    Idle,
    NoTraining,
    PValue,
    Replay,
    Strike,
    Work,
)
from flwr_freerider.detection.standing import Assessment, Standing, WorkScore
from flwr_freerider.detection.work_record import WorkRecord
from flwr_freerider.storage import State
from flwr_freerider.text import in_rounds, sentence

STRIKE_CHANCE = 0.03  # allowed for an honest round: far above what is measured
STRIKE_FADE = 0.02  # what each clean round takes off, so that rare mishaps never add up
FLAGGED_P, CITED_P = 3e-7, 0.05
MOST_IN_A_ROUND = 0.8  # of the evidence that convicts, so that one round never does
PROBATION = 3  # clean updates, before which a forgery brings a conviction for silence back
REQUIRED = "This federation requires evidence of work."
ALL_LEFT_OUT = "Every update that it has sent was left out."
TRAINING_SHOWS = Abstain("its update held a global step, but may hold training too", "momentum")


@dataclass
class Charge:
    """One kind of suspect behaviour, and the rounds in which it was seen."""

    reason: str
    figures: str = ""  # of the latest
    rounds: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        later = " and later" * (len(self.rounds) == ROUNDS_CITED)
        measured = f" In the last of them: {self.figures}." if self.figures else ""
        return f"{sentence(in_rounds(self.rounds))[:-1]}{later} {self.reason}.{measured}"


@dataclass
class Record:
    """All that the ledger keeps on one client."""

    strikes: float = 0.0
    wealth: dict[str, np.ndarray] = field(default_factory=dict)  # by check
    tests: dict[str, int] = field(default_factory=dict)
    charges: list[Charge] = field(default_factory=list)
    conviction: str = ""
    silence: str = ""  # its conviction for that alone, which real work or an answer lifts
    idle: str = ""  # what was seen, if it had nothing new in its latest round
    kept: int = 0  # its updates that were not flagged, since any conviction for silence
    flagged: int = 0
    work: WorkRecord = field(default_factory=WorkRecord)

    @property
    def verdict(self) -> str:
        return self.conviction or ("" if self.kept else self.silence)

    def charge(self, round: int, evidence: Strike | PValue) -> None:
        charge = next((one for one in self.charges if one.reason == evidence.reason), None)
        if charge is None:
            self.charges = [*self.charges[-7:], charge := Charge(evidence.reason)]
        charge.figures, charge.rounds = evidence.figures, [*charge.rounds, round][:ROUNDS_CITED]

    def add_silence(self, idle: Idle) -> None:
        self.idle = idle.summary or sentence(f"in its latest round {idle.reason}")
        if idle.guilt >= 1 and not self.verdict:
            self.silence, self.kept = self.idle, 0
        elif idle.answered and self.silence:
            self.kept = max(1, self.kept)

    def add_update(self, said: list[Evidence], *, flagged: bool) -> None:
        self.idle = ""
        self.flagged += flagged
        self.kept += not flagged
        if flagged or any(isinstance(one, NoTraining) for one in said):
            self.kept = 0 if self.silence else self.kept
        elif self.kept >= PROBATION:
            self.silence = ""


def strikes_needed(false_accusation_rate: float) -> int:
    return max(2, math.ceil(math.log(false_accusation_rate) / math.log(STRIKE_CHANCE)))


class Ledger:
    def __init__(self, false_accusation_rate: float, require_work: bool) -> None:
        self._rate, self._require_work = false_accusation_rate, require_work
        self._strikes_needed = strikes_needed(false_accusation_rate)
        self._records: dict[int, Record] = {}
        self._accounts = 0  # pairs of a client and a check that has given it a p-value

    def enter(self, round: int, node_id: int, evidence: Mapping[str, Evidence]) -> Finding:
        """Take one round's evidence on a client, by check, and say what it means for the update."""
        record = self._records[node_id] = self._records.get(node_id) or Record()
        evidence = _training_outranks_noise(evidence, record.work)
        evidence = _training_outranks_replay(evidence, record.work.standing)
        said = list(evidence.values())
        strikes = [one for one in said if isinstance(one, Strike) and one.convicts]
        chances = {name: one for name, one in evidence.items() if isinstance(one, PValue)}
        record.strikes = record.strikes + 1 if strikes else max(0, record.strikes - STRIKE_FADE)
        for one in strikes[:1] or [one for one in chances.values() if one.p < CITED_P][:1]:
            record.charge(round, one)
        odds = self._weigh(record, chances)
        needed = self._odds_needed()
        if odds >= needed or (strikes and record.strikes > self._strikes_needed - 0.75):
            record.conviction = _conviction(record, odds if odds >= needed else 0)
        flags: list[Strike | PValue] = [*strikes]
        flags += [one for one in chances.values() if one.p < FLAGGED_P]
        record.work.add([one for one in said if isinstance(one, Work)], forged=bool(flags))

        flags += [one for one in said if isinstance(one, Strike)]
        idle = next((one for one in said if isinstance(one, Idle)), None)
        if idle and not flags:
            record.add_silence(idle)
        else:
            record.add_update(said, flagged=bool(flags))

        share = max(record.strikes / self._strikes_needed, odds / needed, idle.guilt if idle else 0)
        scores = {"evidence": 1.0 if record.verdict else min(share, 0.99)}
        if work := record.work.score:
            scores |= {"work": work.score, "work-error": work.error}
        for flag in flags[:1]:
            return Finding(True, flag.reason + f" ({flag.figures})" * bool(flag.figures), scores)
        if idle and record.silence and not record.kept:
            return Finding(True, idle.reason, scores)
        if idle:
            return Finding(False, idle.reason, scores, idle.excuse, idle.left_out)
        for excused in (one for one in said if isinstance(one, Abstain) and one.excuse):
            return Finding(False, excused.reason, scores, excused.excuse)
        return Finding(scores=scores)

    def assess(self, node_id: int) -> Assessment:
        record = self._records.get(node_id) or Record()
        work = record.work.score
        if record.verdict:
            return Assessment(Standing.CONVICTED, record.verdict, work)
        standing, reason = record.work.standing, record.work.reason()
        if record.idle:
            standing, reason = Standing.IDLE, record.idle
        elif standing == Standing.UNDECIDED and record.flagged and not record.kept:
            standing, reason = Standing.UNPROVEN, ALL_LEFT_OUT
            if record.flagged < self._strikes_needed:  # too soon for a contract to act on
                return Assessment(standing, reason, work)
        if self._require_work and standing in (Standing.IDLE, Standing.UNPROVEN):
            lack = "It sent no new work in its latest round." if record.idle else reason
            return Assessment(Standing.CONVICTED, f"{lack} {REQUIRED}", work)
        return Assessment(standing, reason, work)

    def standing(self, node_id: int) -> Standing:
        """By the evidence alone, whatever the contract makes of it."""
        record = self._records.get(node_id)
        if record is None:
            return Standing.UNDECIDED
        return Standing.CONVICTED if record.verdict else record.work.standing

    def has_forged(self, node_id: int) -> bool:
        """Whether it is convicted of more than silence."""
        return node_id in self._records and bool(self._records[node_id].conviction)

    def clients(self) -> int:
        return len(self._records)

    def work(self, node_id: int) -> WorkScore | None:
        return self._records[node_id].work.score if node_id in self._records else None

    def forget(self, node_id: int) -> None:
        self._records.pop(node_id, None)

    def state(self) -> State:
        records = [
            (node, vars(one) | {"charges": list(map(vars, one.charges)), "work": vars(one.work)})
            for node, one in self._records.items()
        ]
        return {"records": records, "accounts": self._accounts}

    def restore(self, state: State) -> None:
        self._accounts, self._records = state["accounts"], {}
        for node, saved in state["records"]:
            charges, work = [Charge(**one) for one in saved["charges"]], WorkRecord(**saved["work"])
            self._records[node] = Record(**saved | {"charges": charges, "work": work})

    def _weigh(self, record: Record, chances: Mapping[str, PValue]) -> float:
        """The log odds against a client, by the check that has the most on it."""
        self._accounts += len(chances.keys() - record.tests.keys())
        for name, chance in chances.items():
            record.tests[name] = tests = record.tests.get(name, 0) + 1
            most = MOST_IN_A_ROUND * self._odds_needed()
            record.wealth[name] = betting.bet(record.wealth.get(name), chance.p, tests, most)
        return max([0.0, *map(betting.total, record.wealth.values())])

    def _odds_needed(self) -> float:
        """The n-th account to open is allowed rate / (n(n+1)) or less, which sums to the rate."""
        accounts = max(1, self._accounts)
        return math.log(accounts * (accounts + 1) / self._rate)


def _training_outranks_noise(
    evidence: Mapping[str, Evidence], work: WorkRecord
) -> Mapping[str, Evidence]:
    """It adds the round's alignment to the record, in which an update without one counts as 0."""
    z = next((one.z for one in evidence.values() if isinstance(one, Aligned)), None)
    is_idle = any(isinstance(one, Idle) for one in evidence.values())
    if z is not None or (work.alignment and not is_idle):
        work.add_alignment(z or 0.0)
    if not work.is_aligned:
        return evidence
    return {name: TRAINED_UNDER if isinstance(e, Drowned) else e for name, e in evidence.items()}


def _training_outranks_replay(
    evidence: Mapping[str, Evidence], work: Standing
) -> dict[str, Evidence]:
    """A global step in an update counts only if the rest of the update holds no training.

    Otherwise a p-value is raised, which keeps its bound.
    """
    said = evidence.values()
    unclear = any(isinstance(one, Abstain | Strike) for one in said)
    untrained = (work == Standing.UNPROVEN and not unclear) or any(
        isinstance(one, NoTraining) or (isinstance(one, Strike) and one.convicts) for one in said
    )
    weighed = dict(evidence)
    for name, one in evidence.items():
        if not isinstance(one, Replay):
            continue
        if untrained:
            weighed[name] = one.evidence
        elif isinstance(chance := one.evidence, PValue):
            weighed[name] = replace(chance, p=max(chance.p, 0.5))
            if chance.p < FLAGGED_P:
                weighed["replay"] = TRAINING_SHOWS
        else:
            weighed[name] = TRAINING_SHOWS
    return weighed


def _conviction(record: Record, odds: float) -> str:
    charges = sorted(record.charges, key=lambda charge: -len(charge.rounds))[:2]
    chance = f"The chance that training does this is under 1 in 10^{odds // math.log(10):.0f}."
    return " ".join([*map(str, charges), *[chance] * bool(odds)])
