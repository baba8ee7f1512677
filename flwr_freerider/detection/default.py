"""The default detector: every check gives evidence, and the ledger gives standings."""

from collections.abc import Sequence
from dataclasses import replace
from logging import getLogger

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.detection.batches import serial_blas
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.detection.evidence import Abstain, Evidence
from flwr_freerider.detection.ledger import Ledger
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.work_record import FEWEST_PEERS
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.storage import State

TOO_SMALL = (
    f"require_work can name only idle clients here: to find one unproven takes {FEWEST_PEERS + 1} "
    "clients that send updates, and a model with two layers that train."
)


class DefaultDetector(Detector):
    """docs/detection.md explains each check, and what bounds its false accusations."""

    uses_watermark = True

    def __init__(
        self, checks: Sequence[Check], *, false_accusation_rate: float, require_work: bool
    ) -> None:
        self._checks = {check.name: check for check in checks}
        if len(self._checks) < len(checks):
            raise FreeRiderError("two checks have the same name: give each a `name` of its own")
        self._ledger = Ledger(false_accusation_rate, require_work)
        self._require_work = require_work
        self._abstentions: dict[str, Abstain] = {}
        self._notes: list[str] = []

    @serial_blas()
    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        standings = [self._ledger.standing(update.node_id) for update in updates]
        work = [self._ledger.work(update.node_id) for update in updates]
        round = Round(updates[0].round, updates, standings, work)
        self._abstentions = {}
        for name, check in self._checks.items():
            answer = _answer(check, round)
            if isinstance(answer, Abstain):
                self._abstentions[name] = answer
            else:
                round.hear(name, answer)
        findings = []
        for row, node in enumerate(round.nodes):
            one = self._ledger.enter(round.number, node, round.evidence[row])
            findings.append(replace(one, scores=round.scores[row] | one.scores))
        self._notes = round.notes
        too_small = self._ledger.clients() <= FEWEST_PEERS or len(round.moving_layers) == 1
        if self._require_work and too_small:
            self._notes.append(TOO_SMALL)
        return findings

    def ask(self, node_id: int) -> int | None:
        if self._ledger.has_forged(node_id):
            return None
        numbers = (check.ask(node_id) for check in self._checks.values())
        return next((number for number in numbers if number is not None), None)

    def assess(self, case: Case) -> Assessment:
        return self._ledger.assess(case.node_id)

    def verdict(self, case: Case) -> str | None:
        assessment = self.assess(case)
        return assessment.reason if assessment.standing == Standing.CONVICTED else None

    def forget(self, node_id: int) -> None:
        self._ledger.forget(node_id)
        for check in self._checks.values():
            check.forget(node_id)

    def abstentions(self) -> dict[str, str]:
        return {name: self._abstentions.get(name, Abstain("")).reason for name in self._checks}

    def notes(self) -> list[str]:
        return self._notes + [
            f"The {name} check abstained: {abstention.reason}."
            for name, abstention in self._abstentions.items()
            if not abstention.routine
        ]

    def state(self) -> State:
        checks = {name: check.state() for name, check in self._checks.items()}
        return {"ledger": self._ledger.state(), "checks": checks}

    def restore(self, state: State) -> None:
        """A check that was not there when the state was saved starts afresh."""
        self._ledger.restore(state["ledger"])
        for name in self._checks.keys() & state["checks"].keys():
            self._checks[name].restore(state["checks"][name])


def _answer(check: Check, round: Round) -> list[Evidence | None] | Abstain:
    """A check that fails costs its own evidence, and neither the others' nor the run."""
    try:
        answer = check.examine(round)
        if isinstance(answer, Abstain):
            return answer
        answer = list(answer)
        kinds = set(map(type, answer))
        if len(answer) != len(round) or not all(issubclass(k, Evidence | None) for k in kinds):
            raise TypeError("`examine` must give a PValue, Strike, Abstain or None for each update")
    except FreeRiderError:
        raise
    except Exception as error:
        getLogger("flwr").debug("The %s check raised:", check.name, exc_info=error)
        return Abstain(f"it failed with {type(error).__name__}: {error}")
    return answer
