"""`guard.report`: the verdicts, and a ledger of every client's every round."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

from flwr_freerider.storage import State

Status = Literal["kept", "excluded", "rejected", "missing"]
Phase = Literal["train", "evaluate"]


@dataclass(frozen=True)
class Entry:
    """One client in one round. Evaluation replies appear only when something was wrong.

    `status` is what became of the reply, `flagged` is this round's finding, and `convicted` is the
    verdict on the client so far.
    """

    round: int
    node_id: int
    phase: Phase
    status: Status
    flagged: bool = False
    convicted: bool = False
    reason: str = ""
    scores: dict[str, float] = field(default_factory=dict)


class Report:
    """What the guard has found so far.

    Attributes:
        verdicts: For each convicted node, a reason that could be sent to its owner.
        notes: What could not be tested or aggregated, with the rounds in which that was so.
        names: Optional names for nodes, which the HTML and CSV views show.
    """

    def __init__(self) -> None:
        self.verdicts: dict[int, str] = {}
        self.notes: dict[str, list[int]] = {}
        self.names: dict[int, str] = {}
        self._pages: list[tuple[int, bytes]] = []  # compressed to tens of bytes an entry

    @property
    def free_riders(self) -> set[int]:
        return set(self.verdicts)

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
        from flwr_freerider.report.view import RunView

        write_html(RunView.of_report(self), Path(path))

    def write_csv(self, path: str | PathLike[str]) -> None:
        """Write the ledger for a spreadsheet."""
        from flwr_freerider.report.spreadsheet import write_csv
        from flwr_freerider.report.view import RunView

        write_csv(RunView.of_report(self), Path(path))

    def _add(self, entries: Sequence[Entry]) -> None:
        if entries:
            rows = [list(vars(entry).values())[1:] for entry in entries]
            self._pages.append((entries[0].round, zlib.compress(json.dumps(rows).encode(), 3)))

    def _state(self) -> State:
        return {
            "verdicts": list(self.verdicts.items()),
            "notes": self.notes,
            "names": list(self.names.items()),
            "pages": [(round, len(page)) for round, page in self._pages],
            "ledger": b"".join(page for _, page in self._pages),
        }

    def _restore(self, state: State) -> None:
        self.verdicts, self.names = dict(state["verdicts"]), dict(state["names"])
        self.notes, self._pages = state["notes"], []
        start = 0
        for round, length in state["pages"]:
            self._pages.append((round, state["ledger"][start : start + length]))
            start += length
