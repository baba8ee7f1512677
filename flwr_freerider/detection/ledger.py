"""From every check's evidence, round after round, to each client's standing and its reason."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flwr_freerider.detection import betting, reasons
from flwr_freerider.detection.base import Finding
from flwr_freerider.detection.evidence import (
    Abstain,
    Aligned,
    Evidence,
    Idle,
    LoudNoise,
    NoTraining,
    PValue,
    Replay,
    Strike,
    Twin,
    Work,
    excused,
)
from flwr_freerider.detection.reasons import ROUNDS_CITED, Charge, Excuse, Sign
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.work_record import WorkRecord
from flwr_freerider.state import Saved, Stateful
from flwr_freerider.text import sentence

STRIKE_CHANCE = 0.03  # allowed for an honest round: far above what is measured
STRIKE_FADE = 0.02  # what each clean round takes off, so that rare mishaps never add up
FLAGGED_P, CITED_P = 3e-7, 0.05
MOST_IN_A_ROUND = 0.8  # of the evidence that convicts, so that one round never does
PROBATION = 3  # clean updates, before which a forgery brings a conviction for silence back

Heard = Sequence[tuple[str, Evidence]]  # each piece with the name of its check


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

    @property
    def standing(self) -> Standing:
        """By the evidence alone, whatever `require_work` makes of it."""
        return Standing.CONVICTED if self.verdict else self.work.standing

    def charge(self, round: int, evidence: Strike | PValue, check: str = "") -> None:
        alike = (one for one in self.charges if (one.reason, one.check) == (evidence.reason, check))
        charge = next(alike, None)
        if charge is None:
            charge = Charge(evidence.reason, check=check)
            self.charges = [*self.charges[-7:], charge]
        charge.figures, charge.rounds = evidence.figures, [*charge.rounds, round][:ROUNDS_CITED]

    def gravest_check(self) -> str:
        return max(self.wealth, key=lambda check: betting.total(self.wealth[check]))

    def add_silence(self, idle: Idle) -> None:
        self.idle = str(idle.pause or sentence(f"in its latest round {idle.reason}"))
        if idle.guilt >= 1 and not self.verdict:
            self.silence, self.kept = self.idle, 0
        elif idle.answered and self.silence:
            self.kept = max(1, self.kept)

    def add_update(self, said: list[Evidence], *, flagged: bool) -> None:
        self.idle = ""
        self.flagged += flagged
        self.kept += not flagged
        if flagged or NoTraining() in said:
            self.kept = 0 if self.silence else self.kept
        elif self.kept >= PROBATION:
            self.silence = ""


def strikes_needed(false_accusation_rate: float) -> int:
    return max(2, math.ceil(math.log(false_accusation_rate) / math.log(STRIKE_CHANCE)))


class Ledger(Stateful):
    records: Saved[dict[int, Record]]
    _accounts: Saved[int] = 0  # pairs of a client and a check that has given it a p-value

    def __init__(self, false_accusation_rate: float, require_work: bool) -> None:
        self.records, self.require_work = {}, require_work
        self._rate = false_accusation_rate
        self._strikes_needed = strikes_needed(false_accusation_rate)

    def enter(self, round: int, record: Record, heard: Heard) -> Finding:
        """Take one round's evidence on a client, and say what it means for the update."""
        heard = _training_outranks_noise(heard, record.work)
        heard = _training_outranks_replay(heard, record.work.standing)
        said = [one for _, one in heard]
        strikes = [one for one in said if isinstance(one, Strike) and one.convicts]
        chances = {check: one for check, one in heard if isinstance(one, PValue)}
        record.strikes = record.strikes + 1 if strikes else max(0, record.strikes - STRIKE_FADE)
        for check, chance in chances.items():
            if chance.p < CITED_P:
                record.charge(round, chance, check)
        if strikes:
            record.charge(round, strikes[0])
        odds, needed = self._weigh(record, chances), self._odds_needed()
        if odds >= needed or (strikes and record.strikes > self._strikes_needed - 0.75):
            check = record.gravest_check() if odds >= needed else ""
            record.conviction = reasons.conviction(record.charges, check, odds)
        flags: list[Strike | PValue] = [*strikes]
        flags += [one for one in chances.values() if one.p < FLAGGED_P]
        for work in (one for one in said if isinstance(one, Work)):
            record.work.add(work, is_twin=Twin() in said, forged=bool(flags))

        flags += [one for one in said if isinstance(one, Strike)]
        idle = next((one for one in said if isinstance(one, Idle)), None)
        if idle and not flags:
            record.add_silence(idle)
        else:
            record.add_update(said, flagged=bool(flags))

        share = max(record.strikes / self._strikes_needed, odds / needed, idle.guilt if idle else 0)
        scores = {"evidence": 1.0 if record.verdict else min(share, 0.99)}
        if score := record.work.score:
            scores |= {"work": score.score, "work-error": score.error}
        for flag in flags[:1]:
            return Finding(True, flag.reason, scores, figures=flag.figures)
        if idle and record.silence and not record.kept:
            return Finding(True, idle.reason, scores)
        if idle:
            return Finding(False, idle.reason, scores, idle.excuse, idle.left_out)
        for explained in (one for one in said if isinstance(one, Abstain) and one.excuse):
            return Finding(False, explained.reason, scores, explained.excuse)
        return Finding(scores=scores)

    def assess(self, record: Record, blind_spot: str, last_flag: str) -> Assessment:
        """`blind_spot` says why there is no evidence of work here, if there is none."""
        work = record.work.score
        if record.verdict:
            return Assessment(Standing.CONVICTED, record.verdict, work)
        standing, reason = record.work.standing, record.work.reason()
        if record.idle:
            standing, reason = Standing.IDLE, record.idle
        elif standing == Standing.UNDECIDED and record.flagged and not record.kept:
            standing, reason = Standing.UNPROVEN, f"{reasons.ALL_LEFT_OUT} {last_flag}"
            if record.flagged < self._strikes_needed:  # too soon for a contract to act on
                return Assessment(standing, reason, work)
        if self.require_work and standing in (Standing.IDLE, Standing.UNPROVEN):
            return Assessment(Standing.CONVICTED, f"{reasons.WORK_REQUIRED} {reason}", work)
        reason = reason or reasons.undecided(record.flagged, record.work.rounds, blind_spot)
        return Assessment(standing, reason, work)

    def _weigh(self, record: Record, chances: dict[str, PValue]) -> float:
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


def _training_outranks_noise(heard: Heard, work: WorkRecord) -> Heard:
    """It adds the round's alignment to the record, in which an update without one counts as 0."""
    z = next((one.z for _, one in heard if isinstance(one, Aligned)), None)
    if z is not None or (work.alignment and not any(isinstance(one, Idle) for _, one in heard)):
        work.add_alignment(z or 0.0)
    if not work.is_aligned:
        return heard
    trained = excused(Sign.NOISE, Excuse.UNDER_NOISE)
    return [(check, trained if isinstance(one, LoudNoise) else one) for check, one in heard]


def _training_outranks_replay(heard: Heard, work: Standing) -> Heard:
    """A global step in an update counts only if the rest of the update holds no training.

    Otherwise its p-value is raised, which keeps the bound.
    """
    said = [one for _, one in heard]
    unclear = any(isinstance(one, Abstain | Strike) for one in said)
    struck = any(isinstance(one, Strike) and one.convicts for one in said)
    if struck or NoTraining() in said or (work == Standing.UNPROVEN and not unclear):
        return heard
    weighed: list[tuple[str, Evidence]] = []
    for check, one in heard:
        if isinstance(one, Replay) and one.p < FLAGGED_P:
            weighed.append((check, excused(Sign(one.reason), Excuse.MOMENTUM)))
        if isinstance(one, Replay) and one.p < 0.5:
            one = replace(one, p=0.5)
        weighed.append((check, one))
    return weighed
