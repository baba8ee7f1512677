"""From every check's evidence, round after round, to each client's standing and its reason."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from flwr_freerider.detection import betting
from flwr_freerider.detection.base import ROUNDS_CITED, Finding
from flwr_freerider.detection.evidence import Abstain, Evidence, Idle, PValue, Strike, Work
from flwr_freerider.detection.standing import Assessment, Standing, WorkScore
from flwr_freerider.detection.work_record import WorkRecord
from flwr_freerider.storage import State
from flwr_freerider.text import in_rounds, sentence

STRIKE_CHANCE = 0.03  # allowed for an honest round: far above what is measured
STRIKE_FADE = 0.02  # what each clean round takes off, so that rare mishaps never add up
FLAGGED_P, CITED_P = 3e-7, 0.05
MOST_IN_A_ROUND = 0.8  # of the evidence that convicts, so that one round never does
REQUIRED = "This federation requires evidence of work."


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
    idle: str = ""  # what was seen, if it had nothing new in its latest round
    work: WorkRecord = field(default_factory=WorkRecord)

    def charge(self, round: int, evidence: Strike | PValue) -> None:
        charge = next((one for one in self.charges if one.reason == evidence.reason), None)
        if charge is None:
            self.charges = [*self.charges[-7:], charge := Charge(evidence.reason)]
        charge.figures, charge.rounds = evidence.figures, [*charge.rounds, round][:ROUNDS_CITED]


class Ledger:
    def __init__(self, false_accusation_rate: float, require_work: bool) -> None:
        self._rate, self._require_work = false_accusation_rate, require_work
        self._strikes_needed = max(2, math.ceil(math.log(self._rate) / math.log(STRIKE_CHANCE)))
        self._records: dict[int, Record] = {}
        self._accounts = 0  # pairs of a client and a check that has given it a p-value

    def enter(self, round: int, node_id: int, evidence: Mapping[str, Evidence]) -> Finding:
        """Take one round's evidence on a client, by check, and say what it means for the update."""
        record = self._records[node_id] = self._records.get(node_id) or Record()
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
        record.idle = next((one.reason for one in said if isinstance(one, Idle)), "")
        flags: list[Strike | PValue] = [*strikes]
        flags += [one for one in chances.values() if one.p < FLAGGED_P]
        record.work.add([one for one in said if isinstance(one, Work)], forged=bool(flags))

        share = min(max(record.strikes / self._strikes_needed, odds / needed), 0.99)
        scores = {"evidence": 1.0 if record.conviction else share}
        if work := record.work.score:
            scores |= {"work": work.score, "work-error": work.error}
        flags += [one for one in said if isinstance(one, Strike)]
        for flag in flags[:1]:
            return Finding(True, flag.reason + f" ({flag.figures})" * bool(flag.figures), scores)
        for excused in (one for one in said if isinstance(one, Abstain) and one.excuse):
            return Finding(False, excused.reason, scores, excused.excuse)
        return Finding(scores=scores)

    def assess(self, node_id: int) -> Assessment:
        record = self._records.get(node_id) or Record()
        work = record.work.score
        if record.conviction:
            return Assessment(Standing.CONVICTED, record.conviction, work)
        standing, reason = record.work.standing, record.work.reason()
        if record.idle:
            standing, reason = Standing.IDLE, sentence(f"in its latest round {record.idle}")
        if self._require_work and standing in (Standing.IDLE, Standing.UNPROVEN):
            lack = "It sent no new work in its latest round." if record.idle else reason
            return Assessment(Standing.CONVICTED, f"{lack} {REQUIRED}", work)
        return Assessment(standing, reason, work)

    def standing(self, node_id: int) -> Standing:
        """By the evidence alone, whatever the contract makes of it."""
        record = self._records.get(node_id)
        if record is None:
            return Standing.UNDECIDED
        return Standing.CONVICTED if record.conviction else record.work.standing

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


def _conviction(record: Record, odds: float) -> str:
    charges = sorted(record.charges, key=lambda charge: -len(charge.rounds))[:2]
    chance = f"The chance that training does this is under 1 in 10^{odds // math.log(10):.0f}."
    return " ".join([*map(str, charges), *[chance] * bool(odds)])
