"""One shape for a run folder and for a bare guard's report, which the page and the CSV read."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.record import Entry, Report
from flwr_freerider.storage import read_json


@dataclass(frozen=True)
class RunView:
    entries: Callable[[], Iterator[Entry]]
    verdicts: dict[int, str]
    names: dict[int, str]
    notes: dict[str, list[int]]
    attacks: dict[int, str] | None = None  # the truth, which only a simulation has
    history: list[dict[str, float]] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    finished: bool = True

    @classmethod
    def of_report(cls, report: Report) -> Self:
        return cls(report.entries, report.verdicts, report.names, report.notes)

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        config = read_json(folder / "config.json")
        finished = (folder / "summary.json").exists()
        path = folder / ("summary.json" if finished else "progress.json")
        if not path.exists():
            return cls(lambda: iter(()), {}, {}, {}, config=config, finished=False)
        summary = read_json(path)

        def by_node(key: str) -> dict[int, str]:
            return {int(node): text for node, text in summary[key].items()}

        return cls(
            lambda: _read_ledger(folder / "ledger.jsonl", summary["rounds"]),
            by_node("verdicts"),
            by_node("names"),
            summary["notes"],
            None if summary["true_free_riders"] is None else by_node("attacks"),
            summary["history"],
            config,
            finished,
        )


def _read_ledger(path: Path, rounds: int) -> Iterator[Entry]:
    """A killed run's ledger may end in part of a round, or part of a line."""
    try:
        with path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n") and (row := json.loads(line))["round"] <= rounds:
                    del row["name"]
                    yield Entry(**row | {"node_id": int(row["node_id"])})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FreeRiderError(f"cannot read {path}: {error}") from error
