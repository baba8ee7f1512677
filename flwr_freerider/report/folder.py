"""Reading a run folder for the page and the CSV."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from flwr_freerider.contribution.account import Contribution
from flwr_freerider.detection.standing import Standing, WorkScore
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.events import Banned, Pardoned
from flwr_freerider.gate.holds import Hold
from flwr_freerider.report.entry import CheckTally, DrillResult, Entry, Participation
from flwr_freerider.report.view import RunView
from flwr_freerider.storage import read_json

NOT_SHOWN = "rounds", "true_free_riders", "attacks"  # as they are


class _Summary(BaseModel):
    """The part of summary.json, or of progress.json, that the views need."""

    rounds: int
    verdicts: dict[int, str]
    names: dict[int, str]
    notes: dict[str, list[int]]
    true_free_riders: list[int] | None
    attacks: dict[int, str]
    history: list[dict[str, float]]
    # Earlier format versions lack some of these.
    standings: dict[int, Standing] = {}
    reasons: dict[int, str] = {}
    work: dict[int, WorkScore] = {}
    contributions: dict[int, Contribution] = {}
    participation: dict[int, Participation] = {}
    checks: dict[str, CheckTally] = {}
    drill: dict[str, DrillResult] = {}
    pardons: list[Pardoned] = []
    bans: dict[int, Banned] = {}
    held: dict[int, Hold] = {}
    unmeasured: str = ""
    date: str = ""


def read_folder(folder: Path) -> RunView:
    config = read_json(folder / "config.json")
    finished = (folder / "summary.json").exists()
    path = folder / ("summary.json" if finished else "progress.json")
    run_name = folder.resolve().name
    if not path.exists():
        return RunView(config=config, run_name=run_name, finished=False)
    try:
        summary = _Summary.model_validate(read_json(path))
    except ValidationError as error:
        raise FreeRiderError(f"{path} is damaged: {_problem(error)}") from error
    summary.date = summary.date or str(datetime.fromtimestamp(path.stat().st_mtime, UTC).date())
    return RunView(
        lambda: _read_ledger(folder / "ledger.jsonl", summary, finished),
        **{key: value for key, value in summary if key not in NOT_SHOWN},
        attacks=None if summary.true_free_riders is None else summary.attacks,
        config=config,
        run_name=run_name,
        finished=finished,
    )


def _read_ledger(path: Path, summary: _Summary, finished: bool) -> Iterator[Entry]:
    """A killed run's ledger may end in part of a round, or part of a line."""
    to_entry, number, last = TypeAdapter(Entry).validate_python, 0, 0
    try:
        with path.open("rb") as file:
            for line in file:
                number += 1
                if finished or line.endswith(b"\n"):
                    entry = to_entry(json.loads(line.decode()))
                    if entry.round <= summary.rounds:
                        last = entry.round
                        yield entry
    except OSError as error:
        raise FreeRiderError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise FreeRiderError(f"{path} is damaged at line {number}: {_problem(error)}") from error
    # A round in which nobody was asked has no lines, and no loss either.
    if any("train_loss" in row for row in summary.history[last:]):
        raise FreeRiderError(f"{path} is damaged: it ends at round {last} of {summary.rounds}")


def _problem(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return "it is not JSON"
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"][:1]), first["msg"].lower()])
