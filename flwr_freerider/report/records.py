"""Each client's own record, as text for a page of its own and as data for the report's script."""

import json
from collections import defaultdict
from dataclasses import dataclass

from markupsafe import Markup

from flwr_freerider.detection.standing import Standing
from flwr_freerider.gate.holds import model_name
from flwr_freerider.report import glossary
from flwr_freerider.report.digest import Client, Digest
from flwr_freerider.report.entry import Entry
from flwr_freerider.report.evidence import MOST_ROWS
from flwr_freerider.report.view import RunView
from flwr_freerider.text import printable, sentence

# Lines in a record: the clients in sight get the most, and the others share the budget.
MOST_LINES, FEWEST_LINES, LINES_IN_ALL = 300, 4, 30_000
LONGEST_TEXT, MOST_SCORES = 500, 16
FATES = {"excluded": "left out", "held": "not used"}  # where the status would not be understood
FACTS = ("truth", "meaning", "reason", "ban", "work", "share", "part", "pardons")  # in this order


@dataclass
class Line:
    """Rounds in a row that went alike, with the last of them."""

    first: int
    entry: Entry

    @property
    def fate(self) -> str:
        phase = " in evaluation" * (self.entry.phase == "evaluate")
        fate = FATES.get(self.entry.status, self.entry.status)
        number = self.entry.earlier_model
        held = "" if number is None else f" (held back at {model_name(number)})"
        return f"{'flagged, ' * self.entry.flagged}{fate}{phase}{held}"

    @property
    def seen(self) -> str:
        reason = self.entry.reason_with_figures[:LONGEST_TEXT].rstrip(".")
        return self.entry.reason and sentence(reason)

    def score(self, name: str) -> float | str | None:
        if (score := self.entry.scores.get(name)) is None:
            return None
        return float(f"{score:z.3g}") if abs(score) < 1e300 else str(score)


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


def facts(view: RunView, client: Client) -> dict[str, str]:
    """The paragraphs at the top of a record, by their names in `FACTS`."""
    pardons = [one for one in view.pardons if one.node_id == client.node_id]
    is_mistake = client.tone != client.standing
    is_harmful = client.contribution and client.contribution.harmful
    return {
        "truth": _truth(client),
        "meaning": "" if is_mistake or is_harmful else glossary.STANDINGS[client.standing],
        "reason": client.reason,
        "ban": _ban(view, client),
        "work": f"Work score: {client.work}" if client.work else "",
        "share": f"Share of the contribution: {client.contribution}" if client.contribution else "",
        "part": sentence(str(client.participation)) if client.participation else "",
        "pardons": " ".join(f"Pardoned after round {one.round}. {one.reason}" for one in pardons),
    }


def measurements(digest: Digest) -> list[str]:
    """The scores that a record lists beside the work score."""
    return sorted(digest.scores - {"work", "work-error"})[:MOST_SCORES]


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
    scores = measurements(digest)

    def row(line: Line) -> list[object]:
        entry = line.entry
        texts = [line.fate, entry.standing_after, line.seen, entry.excuse]
        figures = map(line.score, ("work", "work-error", *scores))
        return [line.first, entry.round, *(words[text] for text in texts), *figures]

    files = view.file_names(records)
    clients = [
        {
            "id": str(client.node_id),
            "name": printable(client.name),
            "file": files[client.node_id],
            "standing": words[client.standing],
            "badge": [words[client.tone], words[client.label]],
            "facts": [words[text] for text in facts(view, client).values()],
            "cut": records[client.node_id].is_cut,
            "lines": list(map(row, records[client.node_id].lines)),
        }
        for client in digest.clients
    ]
    data = {"words": [*map(printable, words)], "scores": [*map(printable, scores)]}
    text = json.dumps(data | {"clients": clients}, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))  # nothing in it can end its element


def _truth(client: Client) -> str:
    if client.outcome == "wronged":
        return "In this simulation it was honest, so naming it is a mistake."
    if not client.attack:
        return ""
    role = f"In this simulation it was a rider ({client.attack}). {glossary.rider(client.attack)}"
    missed = f" The guard missed it, and has it as {client.standing}."
    return role.rstrip() + missed * (client.outcome == "missed")


def _ban(view: RunView, client: Client) -> str:
    action = view.config.get("action") if client.standing == Standing.CONVICTED else None
    hold = view.held.get(client.node_id)
    if hold and client.node_id not in view.bans:
        way_back = " That is no accusation: each kept update earns it a newer model."
        return f"{hold}{'' if action else way_back}"
    if action in ("ban", "withhold") or client.node_id in view.bans:
        last = f" It was last sent one in round {max(client.marks)}." if client.marks else ""
        return f"It is banned, so it is sent no more models.{last}"
    if action == "exclude":
        return "It is not banned: it is still sent the model, but its updates are left out."
    return "It is not banned, and its updates are still used." if action == "monitor" else ""


def _gist(entry: Entry) -> tuple[object, ...]:
    fate = entry.phase, entry.flagged, entry.status, entry.earlier_model
    return fate, entry.standing_after, entry.excuse, entry.reason
