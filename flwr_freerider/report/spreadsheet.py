"""The ledger as CSV, in which text stays text when a spreadsheet opens it."""

import csv
import io
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import IO

from flwr_freerider.gate.holds import Hold
from flwr_freerider.report.entry import Entry
from flwr_freerider.report.view import RunView
from flwr_freerider.storage import replacing
from flwr_freerider.text import printable

COLUMNS = ("round", "node_id", "name", "phase", "status", "flagged", "convicted", "reason")
STANDING_COLUMNS = ("standing", "standing_reason", "excuse")
HOLD_COLUMNS = ("earlier_model", "held_since", "held_reason", "newest_model")
LONGEST_NUMBER = 11  # digits; spreadsheets show longer ones as 1.23457E+11, and save them so
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
INNER_FORMULA = re.compile(r';(?=[ "]*[-+=@])')


def write_csv(view: RunView, path: Path) -> None:
    with replacing(path, durable=False) as file:
        dump_csv(view, file)


def dump_csv(view: RunView, file: IO[bytes]) -> None:
    names, last_rounds, has_earlier_models = set[str](), {}, False
    for entry in view.entries():
        names.update(entry.scores)
        last_rounds[entry.node_id] = entry.round
        has_earlier_models |= entry.earlier_model is not None
    scores = sorted(names)
    columns = [*COLUMNS, *["truth"] * (view.attacks is not None), *STANDING_COLUMNS]
    last = ["riding"] if view.attacks else []
    totals = [(names, known) for names, known in _totals(view) if known]
    holds = HOLD_COLUMNS if view.held or has_earlier_models else ()
    last += [name for names, _ in totals for name in names] + [*holds]
    columns += [f"score {name}" if name in columns + last else as_text(name) for name in scores]
    # Without the byte-order mark, Excel does not read UTF-8.
    stream = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(stream)
    writer.writerow(columns + last)
    for entry in view.entries():
        node = str(entry.node_id)
        truth = [] if view.attacks is None else [as_text(view.attacks.get(entry.node_id, "honest"))]
        riding = ["simulated" * (entry.node_id in view.attacks)] if view.attacks else []
        is_last = entry.round == last_rounds[entry.node_id]
        writer.writerow(
            [
                entry.round,
                node if len(node) <= LONGEST_NUMBER else as_text(node),
                as_text(view.names.get(entry.node_id, "")),
                entry.phase,
                entry.status,
                int(entry.flagged),
                int(entry.convicted),
                as_text(entry.reason_with_figures),
                *truth,
                as_text(entry.standing_after),
                as_text(view.reason(entry.node_id)) if is_last else "",
                as_text(entry.excuse),
                *(_number(entry.scores.get(name)) for name in scores),
                *riding,
                *(
                    _number(getattr(known.get(entry.node_id), field, None) if is_last else None)
                    for names, known in totals
                    for field in names.values()
                ),
                *(_hold(entry, view.held.get(entry.node_id) if is_last else None) if holds else ()),
            ]
        )
    stream.detach()


def _totals(view: RunView) -> list[tuple[dict[str, str], Mapping[int, object]]]:
    """Columns for a client's last line: each one's field, and the records that have it."""
    return [
        ({"examples": "examples", "weight": "weight", "rounds_kept": "kept"}, view.participation),
        ({"share": "share", "share_low": "low", "share_high": "high"}, view.contributions),
    ]


def _hold(entry: Entry, hold: Hold | None) -> list[object]:
    totals = [hold.since, as_text(hold.reason), hold.newest_model] if hold else [None] * 3
    return [entry.earlier_model, *totals]


@lru_cache(maxsize=2**15)  # names and reasons come again in every round
def as_text(text: str) -> str:
    """Only what starts with a letter is sure to be taken for neither a formula nor a number."""
    text = INNER_FORMULA.sub(";'", printable(text))
    return text if not text or text[0].isalpha() else f"'{text}"


def _number(score: float | None) -> float | str | None:
    if score is None:
        return None
    return score + 0.0 if math.isfinite(score) else as_text(str(score))  # -0.0 becomes 0.0
