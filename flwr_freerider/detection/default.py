"""The default detector: every check gives evidence, and the ledger gives standings."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from logging import getLogger

from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.detection.batches import serial_blas
from flwr_freerider.detection.checks.base import BuiltInCheck, Check, UsersCheck, recall
from flwr_freerider.detection.checks.copied import Copied
from flwr_freerider.detection.checks.replay import Replay
from flwr_freerider.detection.checks.silence import Silence
from flwr_freerider.detection.checks.unstructured import Unstructured
from flwr_freerider.detection.checks.unusual import Unusual
from flwr_freerider.detection.checks.work import EvidenceOfWork
from flwr_freerider.detection.evidence import Abstain, Evidence, Failure
from flwr_freerider.detection.ledger import ClientRecord, Ledger
from flwr_freerider.detection.past import PastHistory
from flwr_freerider.detection.reasons import TOO_SMALL, abstained
from flwr_freerider.detection.round import Round
from flwr_freerider.detection.standing import Assessment
from flwr_freerider.detection.work_record import FEWEST_PEERS
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.state import Nested, Stateful


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    output_layer: str | None = None
    false_accusation_rate: float = 1e-4
    noisy_clients: bool = False
    require_work: bool = False
    checks: Sequence[Check] = ()  # a user's own, beside the built-in ones
    min_examples: int | None = None


class DefaultDetector(Stateful, Detector):
    """docs/detection.md explains each check, and how often it accuses falsely."""

    _ledger: Nested[Ledger]
    _checks: Nested[dict[str, BuiltInCheck]]

    def __init__(self, given: Settings, without: Collection[str] = ()) -> None:
        checks = [  # in the order that they run
            Replay(),
            Copied(),
            Unstructured(noisy_clients=given.noisy_clients),
            Silence(given.min_examples),
            EvidenceOfWork(),
            Unusual(
                output_layer=given.output_layer, seed=given.seed, flags=not given.noisy_clients
            ),
            *map(UsersCheck, given.checks),
        ]
        if len({check.name for check in checks}) < len(checks):
            raise FreeRiderError("two checks have the same name: give each a `name` of its own")
        self._checks = {check.name: check for check in checks if check.name not in without}
        self._users_checks = [one for one in self._checks.values() if isinstance(one, UsersCheck)]
        self._built_in_checks = [c for c in self._checks.values() if c not in self._users_checks]
        self._ledger = Ledger(given.false_accusation_rate, given.require_work)
        self._abstentions: dict[str, Abstain | None] = {}
        self._notes: list[str] = []

    @serial_blas()
    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        by_history = defaultdict(list)
        for update in updates:
            by_history[update.history].append(update)
        self._abstentions, self._notes = {}, []
        rounds = [self._examined(alike) for alike in by_history.values()]
        # A user's check gets whole updates only, and all of them at once.
        if self._users_checks:
            rounds.append(round := self._round(updates))
            self._abstentions |= {check.name: _run(check, round) for check in self._users_checks}
        self._notes += [
            abstained(name, abstention.reason)
            for name, abstention in self._abstentions.items()
            if abstention and not abstention.routine
        ]
        evidence = defaultdict[int, list[tuple[str, Evidence]]](list)
        scores = defaultdict[int, dict[str, float]](dict)
        for round in rounds:
            for node, found, shown in zip(round.nodes, round.evidence, round.scores, strict=True):
                evidence[node] += found
                scores[node] |= shown
        findings = []
        for update in updates:
            node = update.node_id
            finding = self._ledger.enter(update.round, self._ledger.records[node], evidence[node])
            findings.append(replace(finding, scores=scores[node] | finding.scores))
        return findings

    def assess(self, case: Case) -> Assessment:
        record = self._ledger.records.get(case.node_id) or ClientRecord()
        abstention = self._abstentions.get(EvidenceOfWork.name)
        return self._ledger.assess(record, abstention.reason if abstention else "", case.reason)

    def forget(self, node_id: int) -> None:
        self._ledger.records.pop(node_id, None)
        for check in self._checks.values():
            check.forget(node_id)

    def abstentions(self) -> dict[str, Abstain | None]:
        return self._abstentions

    def notes(self) -> list[str]:
        return self._notes

    def _round(self, updates: Sequence[Update]) -> Round:
        records = recall([update.node_id for update in updates], self._ledger.records, ClientRecord)
        return Round(updates, [r.standing for r in records], [r.work.score for r in records])

    def _examined(self, updates: list[Update]) -> Round:
        """One model's updates, with the evidence of the built-in checks."""
        history, ledger = updates[0].history, self._ledger
        stored = history.stored_updates(updates[0]) if isinstance(history, PastHistory) else []
        round = self._round(updates + stored)
        abstentions = {check.name: _run(check, round) for check in self._built_in_checks}
        for update in stored:
            self.forget(update.node_id)
        if not round.is_past:
            self._abstentions, self._notes = abstentions, round.notes
            too_small = len(ledger.records) <= FEWEST_PEERS or len(round.moving_layers) == 1
            self._notes += [TOO_SMALL] * (ledger.require_work and too_small)
        return round


def _run(check: BuiltInCheck, round: Round) -> Abstain | None:
    """Why it abstained, if it did. A check that fails costs neither the others nor the run."""
    abstention = None
    try:
        for found in check.examine(round):
            if isinstance(found, Abstain):
                abstention = found
            else:
                round.add(found[0], check.name, found[1])
    except FreeRiderError:
        raise
    except Exception as error:
        getLogger("flwr").debug("The %s check raised:", check.name, exc_info=error)
        return Failure(f"it failed with {type(error).__name__}: {error}")
    return abstention
