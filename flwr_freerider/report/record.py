"""`guard.report`: the verdicts, and a ledger of every client's every round."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from flwr_freerider.detection.standing import Assessment, Standing, WorkScore
from flwr_freerider.events import Pardoned
from flwr_freerider.report.entry import CheckTally, DrillResult, Entry
from flwr_freerider.report.view import RunView
from flwr_freerider.storage import State


class Report:
    """What the guard has found so far.

    Attributes:
        verdicts: For each convicted node, a reason that could be sent to its owner.
        reasons: For any other node whose standing needs one, its reason.
        work: Each node's work score with its standard error, where the model gives one.
        checks: For each of the detector's checks, how often it ran and why it abstained.
        drill: With `drill=True`, how each attack's decoy has fared.
        pardons: Every pardon, with its round and reason.
        notes: What could not be tested or aggregated, with the rounds in which that was so.
        names: Optional names for nodes, which every view shows.
    """

    def __init__(self) -> None:
        self.verdicts: dict[int, str] = {}
        self.reasons: dict[int, str] = {}
        self.work: dict[int, WorkScore] = {}
        self.checks: dict[str, CheckTally] = {}
        self.drill: dict[str, DrillResult] = {}
        self.pardons: list[Pardoned] = []
        self._excuses: Counter[str] = Counter()  # of replies
        self._settings: dict[str, object] = {}  # those options of the guard that the page shows
        self._standings: dict[int, Standing] = {}
        self._tally: Counter[Standing] = Counter()  # of those
        self.notes: dict[str, list[int]] = {}
        self.names: dict[int, str] = {}
        self._pages: list[tuple[int, bytes]] = []  # compressed to tens of bytes an entry

    @property
    def free_riders(self) -> set[int]:
        return set(self.verdicts)

    @property
    def standings(self) -> dict[int, Standing]:
        """Each node that has been asked to train. The convicted ones are the `free_riders`."""
        return {node: self._standing(node) for node in {**self._standings, **self.verdicts}}

    @property
    def rounds(self) -> list[int]:
        return sorted({round for round, _ in self._pages})

    def entries(self, round: int | None = None) -> Iterator[Entry]:
        """The scores, flags and reasons of one round, or of all in order."""
        for number, page in self._pages:
            if round in (None, number):
                yield from (Entry(number, *row) for row in json.loads(zlib.decompress(page)))

    def write_html(self, path: str | PathLike[str]) -> None:
        """Write a page that explains the verdicts and needs no network."""
        from flwr_freerider.report.html import write_html

        write_html(self._view(), Path(path))

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write the ledger for a spreadsheet."""
        from flwr_freerider.report.spreadsheet import write_csv

        write_csv(self._view(), Path(path))

    def _view(self) -> RunView:
        return RunView(
            self.entries,
            self.verdicts,
            self.names,
            self.notes,
            config=self._settings,
            standings=self.standings,
            reasons=self.reasons,
            work=self.work,
            checks=self.checks,
            drill=self.drill,
            pardons=self.pardons,
        )

    def _summary(self) -> State:
        """Its part of summary.json. Node ids are text, as JSON readers round 64-bit numbers."""
        by_node: dict[str, dict[int, Any]] = {
            "verdicts": self.verdicts,
            "standings": self.standings,
            "reasons": self.reasons,
            "work": {node: work._asdict() for node, work in self.work.items()},
            "names": self.names,
        }
        return {
            **{key: {str(n): value for n, value in one.items()} for key, one in by_node.items()},
            "checks": {name: vars(tally) for name, tally in self.checks.items()},
            "excuses": dict(self._excuses),
            "drill": {name: vars(result) for name, result in self.drill.items()},
            "pardons": [vars(one) | {"node_id": str(one.node_id)} for one in self.pardons],
            "notes": self.notes,
        }

    def _standing(self, node_id: int) -> Standing:
        known = self._standings.get(node_id, Standing.UNDECIDED)
        return Standing.CONVICTED if node_id in self.verdicts else known

    def _counts(self) -> Counter[Standing]:
        """The nodes of each standing, without a walk through them all."""
        known = (self._standings[node] for node in self.verdicts if node in self._standings)
        counts = self._tally - Counter(known)
        return counts + Counter({Standing.CONVICTED: len(self.verdicts)})

    def _assess(self, node_id: int, assessment: Assessment) -> None:
        convicted = assessment.standing == Standing.CONVICTED
        if before := self._standings.get(node_id):
            self._tally[before] -= 1
        self._standings[node_id] = Standing.UNDECIDED if convicted else assessment.standing
        self._tally[self._standings[node_id]] += 1
        for known in (self.verdicts, self.reasons, self.work):
            known.pop(node_id, None)
        if convicted or assessment.reason:
            (self.verdicts if convicted else self.reasons)[node_id] = assessment.reason
        if assessment.work:
            self.work[node_id] = assessment.work

    def _add(self, entries: Sequence[Entry]) -> None:
        self._excuses.update(entry.excuse for entry in entries if entry.excuse)
        if entries:
            rows = [list(vars(entry).values())[1:] for entry in entries]
            self._pages.append((entries[0].round, zlib.compress(json.dumps(rows).encode(), 3)))

    def _state(self) -> State:
        return {
            "verdicts": list(self.verdicts.items()),
            "standings": list(self._standings.items()),
            "reasons": list(self.reasons.items()),
            "work": list(self.work.items()),
            "checks": {name: vars(tally) for name, tally in self.checks.items()},
            "excuses": self._excuses,
            "drill": {name: vars(result) for name, result in self.drill.items()},
            "pardons": list(map(vars, self.pardons)),
            "notes": self.notes,
            "names": list(self.names.items()),
            "pages": [(round, len(page)) for round, page in self._pages],
            "ledger": b"".join(page for _, page in self._pages),
        }

    def _restore(self, state: State) -> None:
        self.verdicts, self.names = dict(state["verdicts"]), dict(state["names"]) | self.names
        self._standings = {node: Standing(standing) for node, standing in state["standings"]}
        self._tally = Counter(self._standings.values())
        self.reasons = dict(state["reasons"])
        self.work = {node: WorkScore(*work) for node, work in state["work"]}
        self.checks = {name: CheckTally(**tally) for name, tally in state["checks"].items()}
        self.drill = {
            name: DrillResult(**saved | {"standing": Standing(saved["standing"])})
            for name, saved in state["drill"].items()
        }
        self.pardons = [Pardoned(**saved) for saved in state["pardons"]]
        self._excuses = Counter(state["excuses"])
        self.notes, self._pages = state["notes"], []
        start = 0
        for round, length in state["pages"]:
            self._pages.append((round, state["ledger"][start : start + length]))
            start += length
