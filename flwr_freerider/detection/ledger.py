"""From every check's evidence, round after round, to each client's standing and its reason."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

import numpy as np

from flwr_freerider.detection import betting, reasons
from flwr_freerider.detection.base import Finding
from flwr_freerider.detection.evidence import (
    Abstain,
    Aligned,
    Detached,
    Evidence,
    Idle,
    Noise,
    PValue,
    Strike,
    Twin,
    Work,
    excused,
)
from flwr_freerider.detection.hints import NEVER_LOADS, hint_for
from flwr_freerider.detection.reasons import ROUNDS_CITED, SILENT_TURNS, Charge, Excuse, Sign
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.work_record import WorkRecord
from flwr_freerider.state import Saved, Stateful
from flwr_freerider.text import sentence

STRIKE_CHANCE = 0.03  # allowed for an honest round: far above what is measured
STRIKE_FADE = 0.02  # what each clean round takes off, so that rare mishaps never add up
FLAGGED_P, CITED_P = 3e-7, 0.05
MOST_IN_A_ROUND = 0.8  # of the evidence that convicts, so that one round never does

Kind = TypeVar("Kind")


@dataclass
class ClientRecord:
    """All that the ledger keeps on one client."""

    strikes: float = 0.0
    wealth: dict[str, np.ndarray] = field(default_factory=dict)  # of the bets, by check
    tests: dict[str, int] = field(default_factory=dict)  # p-values, by check
    charges: list[Charge] = field(default_factory=list)
    conviction: str = ""
    kept: int = 0  # updates
    flagged: int = 0
    idle: str = ""  # what was seen, if it had nothing new in its latest turn
    idle_turns: int = 0  # in a row
    never_contributed: bool = False
    hint: str = ""  # the bug that its latest turn would fit
    work: WorkRecord = field(default_factory=WorkRecord)

    @property
    def standing(self) -> Standing:
        """By the evidence alone, whatever `require_work` makes of it."""
        return Standing.CONVICTED if self.conviction else self.work.standing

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
        self.idle_turns += 1
        self.never_contributed = bool(idle.pause and idle.pause.is_named)

    def add_update(self, *, flagged: bool) -> None:
        self.idle, self.idle_turns, self.never_contributed = "", 0, False
        self.flagged += flagged
        self.kept += not flagged


class Ledger(Stateful):
    records: Saved[dict[int, ClientRecord]]
    _accounts: Saved[int] = 0  # pairs of a client and a check that has given it a p-value

    def __init__(self, false_accusation_rate: float, require_work: bool) -> None:
        self.records, self.require_work = {}, require_work
        self._rate = false_accusation_rate
        self._strikes_needed = max(2, math.ceil(math.log(self._rate) / math.log(STRIKE_CHANCE)))

    def enter(
        self, round: int, record: ClientRecord, by_check: Sequence[tuple[str, Evidence]]
    ) -> Finding:
        """Take one round's evidence on a client, and say what it means for the update."""
        evidence = [piece for _, piece in by_check]
        strikes = [strike for strike in _all(Strike, evidence) if strike.convicts]
        p_values = {check: piece for check, piece in by_check if isinstance(piece, PValue)}
        progress = self._add_charges(round, record, strikes, p_values)

        accusations: list[Strike | PValue] = [*strikes]
        accusations += [p_value for p_value in p_values.values() if p_value.p < FLAGGED_P]
        was_working = record.standing == Standing.WORKING
        _add_work(record.work, evidence, is_forged=bool(accusations))

        doubts = [strike for strike in _all(Strike, evidence) if not strike.convicts]
        flags, excuses = list[Strike | PValue](), _all(Abstain, evidence)
        for flag in chain(accusations, doubts):
            if excuse := _excuse_for_noise(flag, record, was_working):
                excuses.append(excuse)
            else:
                flags.append(flag)

        idle = None if flags else next(iter(_all(Idle, evidence)), None)
        if idle:
            record.add_silence(idle)
        else:
            record.add_update(flagged=bool(flags))

        seen = flags[0].reason if flags else idle.reason if idle else ""
        record.hint = hint_for(seen) or NEVER_LOADS * (Detached() in evidence)

        scores = {"evidence": 1.0 if record.conviction else min(progress, 0.99)}
        if work := record.work.score:
            scores |= {"work": work.score, "work-error": work.error}
        if flags:
            return Finding(True, flags[0].reason, scores, figures=flags[0].figures)
        if explained := idle or next((one for one in excuses if one.excuse), None):
            is_unchanged = bool(idle and idle.left_out)
            return Finding(False, explained.reason, scores, explained.excuse, is_unchanged)
        return Finding(scores=scores)

    def assess(self, record: ClientRecord, blind_spot: str, last_flag: str) -> Assessment:
        """The client's standing. `blind_spot` says why there is no evidence of work, if so."""
        return self._standing(record, blind_spot, last_flag).with_hint(record.hint)

    def _standing(self, record: ClientRecord, blind_spot: str, last_flag: str) -> Assessment:
        work = record.work.score
        if record.conviction:
            return Assessment(Standing.CONVICTED, record.conviction, work)
        standing, reason = record.work.standing, record.work.reason()
        lacks_work = standing == Standing.UNPROVEN  # for long enough that a contract may act
        if record.idle:
            standing, reason = Standing.IDLE, record.idle
            lacks_work = record.idle_turns >= SILENT_TURNS
        elif standing == Standing.UNDECIDED and record.flagged and not record.kept:
            standing, reason = Standing.UNPROVEN, f"{reasons.ALL_LEFT_OUT} {last_flag}"
            lacks_work = record.flagged >= self._strikes_needed
        if self.require_work and lacks_work:
            return Assessment(Standing.CONVICTED, f"{reasons.WORK_REQUIRED} {reason}", work)
        reason = reason or reasons.undecided(record.flagged, record.work.rounds, blind_spot)
        return Assessment(
            standing, reason, work, record.never_contributed, record.work.is_promising
        )

    def _add_charges(
        self, round: int, record: ClientRecord, strikes: list[Strike], p_values: dict[str, PValue]
    ) -> float:
        """Count what speaks against a client, and convict it if that is enough.

        Returns how far the evidence has come, where 1 convicts.
        """
        for check, p_value in p_values.items():
            if p_value.p < CITED_P:
                record.charge(round, p_value, check)
        if strikes:
            record.strikes += 1
            record.charge(round, strikes[0])
        else:
            record.strikes = max(0, record.strikes - STRIKE_FADE)
        log_odds = self._bet(record, p_values)
        if log_odds >= self._log_odds_needed():
            record.conviction = reasons.conviction(record.charges, record.gravest_check(), log_odds)
        elif strikes and record.strikes > self._strikes_needed - 0.75:  # they may have faded a bit
            record.conviction = reasons.conviction(record.charges, "", log_odds)
        return max(record.strikes / self._strikes_needed, log_odds / self._log_odds_needed())

    def _bet(self, record: ClientRecord, p_values: dict[str, PValue]) -> float:
        """The log odds against a client, by the check that has the most on it."""
        self._accounts += len(p_values.keys() - record.tests.keys())
        for check, p_value in p_values.items():
            record.tests[check] = tests = record.tests.get(check, 0) + 1
            most = MOST_IN_A_ROUND * self._log_odds_needed()
            record.wealth[check] = betting.bet(record.wealth.get(check), p_value.p, tests, most)
        return max([0.0, *map(betting.total, record.wealth.values())])

    def _log_odds_needed(self) -> float:
        """The n-th account to open is allowed rate / (n(n+1)) or less, which sums to the rate."""
        accounts = max(1, self._accounts)
        return math.log(accounts * (accounts + 1) / self._rate)


def _all(kind: type[Kind], evidence: list[Evidence]) -> list[Kind]:
    return [piece for piece in evidence if isinstance(piece, kind)]


def _add_work(record: WorkRecord, evidence: list[Evidence], *, is_forged: bool) -> None:
    """Once a client's alignment has been measured, an update without one counts as 0."""
    if alignments := _all(Aligned, evidence):
        record.add_alignment(alignments[0].z)
    elif record.alignment and not _all(Idle, evidence):
        record.add_alignment(0.0)
    for work in _all(Work, evidence):
        record.add(work, is_twin=Twin() in evidence, forged=is_forged)


def _excuse_for_noise(
    flag: Strike | PValue, record: ClientRecord, was_working: bool
) -> Abstain | None:
    """Training outranks noise: such an update is kept, though a strike for it still counts."""
    if not isinstance(flag, Noise):
        return None
    if was_working or record.standing == Standing.WORKING:
        return excused(Sign.NOISE, Excuse.TRAINED_BEFORE)
    if record.work.is_aligned and not flag.convicts:
        return excused(Sign.NOISE, Excuse.UNDER_NOISE)
    return None
