"""Every client's own record, round by round, as compact data for the page's script."""

import json
from collections import defaultdict
from dataclasses import dataclass

from markupsafe import Markup

from flwr_freerider.report.digest import Digest
from flwr_freerider.report.entry import Entry
from flwr_freerider.report.evidence import MOST_ROWS
from flwr_freerider.report.view import RunView
from flwr_freerider.text import printable, sentence

# Lines in a record: the clients in sight get the most, and the others share the budget.
MOST_LINES, FEWEST_LINES, LINES_IN_ALL = 300, 4, 30_000
LONGEST_TEXT, MOST_SCORES = 500, 16
FATES = {"kept": "kept", "excluded": "left out", "rejected": "rejected", "missing": "missing"}


@dataclass
class Line:
    """Rounds in a row that went alike, with the last of them."""

    first: int
    entry: Entry


class Record:
    """A long one has a line for each stretch of like rounds. A longer one loses its middle."""

    def __init__(self, rounds: int, most: int) -> None:
        self.lines: list[Line] = []
        self.is_cut = False
        self._merges, self._most = rounds > most, most

    def add(self, entry: Entry) -> None:
        if self._merges and self.lines and _gist(self.lines[-1].entry) == _gist(entry):
            self.lines[-1].entry = entry
            return
        if len(self.lines) >= self._most * (1 if self._merges else 2):  # faults have lines too
            del self.lines[self._most // 2]
            self.is_cut = True
        self.lines.append(Line(entry.round, entry))


def records_json(view: RunView, digest: Digest) -> Markup:
    """Text that comes again and again is stored once, in `words`, and referred to by its place."""
    share = min(max(LINES_IN_ALL // max(1, len(digest.clients)), FEWEST_LINES), MOST_LINES)
    records = {
        client.node_id: Record(len(client.marks), MOST_LINES if place < MOST_ROWS else share)
        for place, client in enumerate(digest.clients)
    }
    for entry in view.entries():
        records[entry.node_id].add(entry)
    words: dict[str, int] = defaultdict(lambda: len(words))
    scores = sorted(digest.scores - {"work", "work-error"})[:MOST_SCORES]
    pardons = defaultdict(list)
    for pardon in view.pardons:
        pardons[pardon.node_id].append(
            words[f"Pardoned after round {pardon.round}. {pardon.reason}"]
        )

    def row(line: Line) -> list[object]:
        entry = line.entry
        reason = entry.reason and sentence(entry.reason_with_figures[:LONGEST_TEXT].rstrip("."))
        texts = [_fate(entry), entry.standing_after, reason, entry.excuse]
        figures = [_rounded(entry.scores.get(name)) for name in ("work", "work-error", *scores)]
        return [line.first, entry.round, *(words[text] for text in texts), *figures]

    clients = [
        {
            "id": str(client.node_id),
            "name": printable(client.name),
            "standing": client.standing,
            "reason": words[client.reason],
            "work": str(client.work or ""),
            "share": str(client.contribution or ""),
            "part": words[sentence(str(client.participation)) if client.participation else ""],
            "pardons": pardons[client.node_id],
            "cut": records[client.node_id].is_cut,
            "lines": list(map(row, records[client.node_id].lines)),
        }
        for client in digest.clients
    ]
    data = {"words": [*map(printable, words)], "scores": [*map(printable, scores)]}
    text = json.dumps(data | {"clients": clients}, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))  # nothing in it can end its element


def _fate(entry: Entry) -> str:
    phase = " in evaluation" * (entry.phase == "evaluate")
    return f"{'flagged, ' * entry.flagged}{FATES[entry.status]}{phase}"


def _gist(entry: Entry) -> tuple[object, ...]:
    return _fate(entry), entry.standing_after, entry.excuse, entry.reason


def _rounded(score: float | None) -> float | str | None:
    if score is None:
        return None
    return float(f"{score:z.3g}") if abs(score) < 1e300 else str(score)
