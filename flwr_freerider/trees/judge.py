"""From each reply's new trees to a finding and a standing, by the default detector's ledger."""

from dataclasses import dataclass, field

from flwr_freerider.detection.base import Case, Finding
from flwr_freerider.detection.evidence import Evidence, Idle, Strike, excused
from flwr_freerider.detection.ledger import ClientRecord, Ledger
from flwr_freerider.detection.reasons import EXPLANATIONS, SILENT_TURNS, Excuse, Pause, Sign
from flwr_freerider.detection.standing import Assessment
from flwr_freerider.state import Nested, Saved, Stateful
from flwr_freerider.trees.copies import MARGIN, Sources
from flwr_freerider.trees.growth import Growth

CHECK = "trees"
SPLITS_KEPT = 256  # of a site's latest trees
NEW_TREES = "new trees alone do not show that real data is behind them"
SAME_FIGURES = f"their training statistics differed by under 1 part in {1 / MARGIN:,.0f}"


@dataclass
class Grower:
    case: Case = field(default_factory=Case)
    splits: list[str] = field(default_factory=list)  # of the trees that it has grown itself


class TreeJudge(Stateful):
    _ledger: Nested[Ledger]
    _growers: Saved[dict[int, Grower]]

    def __init__(self, false_accusation_rate: float, require_work: bool) -> None:
        self._ledger, self._growers = Ledger(false_accusation_rate, require_work), {}

    @property
    def has_seen_trees(self) -> bool:
        return any(grower.splits for grower in self._growers.values())

    def judge(
        self, round: int, node_id: int, growth: Growth, sources: Sources | None
    ) -> tuple[Finding, Assessment]:
        record = self._ledger.records.setdefault(node_id, ClientRecord())
        grower = self._growers.setdefault(node_id, Grower())
        evidence = _evidence(round, growth, sources, grower, record)
        finding = self._ledger.enter(round, record, [(CHECK, evidence)] if evidence else [])
        if not evidence:
            grower.splits = [*grower.splits, *(one.splits for one in growth.trees)][-SPLITS_KEPT:]
        grower.case.add(round, finding)
        assessment = self._ledger.assess(record, NEW_TREES, grower.case.reason)
        return finding, grower.case.dated(assessment, round)

    def forget(self, node_id: int) -> None:
        self._ledger.records.pop(node_id, None)
        self._growers.pop(node_id, None)

    def hand_over(self, old: int, new: int) -> None:
        if old in self._growers:
            self._ledger.records[new] = self._ledger.records.pop(old)
            self._growers[new] = self._growers.pop(old)


def _evidence(
    round: int, growth: Growth, sources: Sources | None, grower: Grower, record: ClientRecord
) -> Evidence | None:
    if not any(tree.values.any() for tree in growth.trees):
        turns, has_sent = record.idle_turns + 1, bool(record.kept)
        is_named = turns >= SILENT_TURNS and not has_sent
        pause = Pause(Sign.NO_TREE, turns, round, has_sent, None, is_named)
        reason = Sign.NO_TREE + EXPLANATIONS[Excuse.PAUSE]
        return Idle(reason, Excuse.PAUSE, left_out=not growth.trees, pause=pause)
    if not (sources and sources.are_copied_by(growth.trees)):
        return None
    # Where sites pull against each other, the model stands still and each repeats its own tree.
    if all(grower.splits.count(tree.splits) > 1 for tree in growth.trees if len(tree.leaves) > 1):
        return excused(Sign.COPIED_TREES, Excuse.SAME_ANSWER)
    return Strike(Sign.COPIED_TREES, SAME_FIGURES)
