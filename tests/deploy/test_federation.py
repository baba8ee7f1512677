"""One run of every service, in which first a MOON site and then the server are killed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from flwr_freerider.task.datasets import load_dataset
from tests.deploy.stack import PATIENCE, Stack

ROUNDS = 5
RIDER, VICTIM, OWN_DATA = "site-e", "site-a", "site-d"


@dataclass
class Outcome:
    stack: Stack
    folder: Path
    server_killed_after: int = 0

    def ledger(self, name: str | None = None) -> list[dict[str, Any]]:
        path = self.folder / "ledger.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, whole_lines) if name in (None, entry["name"])]

    def statuses(self, name: str) -> dict[int, str]:
        return {entry["round"]: entry["status"] for entry in self.ledger(name)}


@pytest.fixture(
    scope="module", params=["small", pytest.param("whole", marks=pytest.mark.exhaustive)]
)
def run(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Outcome]:
    """The small run has three sites. Its victim signs off, which spares a minute of waiting."""
    small, folder = request.param == "small", tmp_path_factory.mktemp("stack")
    settings = f"rounds={ROUNDS} round-timeout={PATIENCE} clients={3 if small else 5}"
    stack = Stack(folder, {"FREERIDER_CONFIG": settings})
    run = Outcome(stack, stack.volume("runs") / "demo")
    if small:
        del stack.services["site-b"], stack.services["site-c"]

    # One site brings a file of its own, as a site on another machine does.
    own = load_dataset("digits").train[:360]
    np.savez(folder / "own.npz", x=own.x, y=own.y)
    stack.services[OWN_DATA]["command"] = ["--node-config", f'data="{folder / "own.npz"}"']

    def until(event: Any) -> None:
        stack.wait(lambda: event() or stack.processes["job"].poll() is not None)
        assert event(), stack.log("job")

    try:
        stack.up(*stack.services)
        # In its second round the site holds a model of its own, which the crash takes from it.
        until(lambda: "Sent successfully" in stack.log(VICTIM))
        with stack.stalled(VICTIM):
            until(lambda: stack.log(VICTIM).count("Received successfully") >= 2)
            until(lambda: stack.log(OWN_DATA).count("Sent successfully") >= 2)
            # Round 3 is held open until the site is back, so that its return is no race.
            with stack.stalled(OWN_DATA):
                (stack.stop if small else stack.kill)(VICTIM)
                until(lambda: 2 in run.statuses(VICTIM))
                stack.up(VICTIM)
                until(lambda: stack.log(VICTIM).count("SuperNode ID") >= 2)

        until(lambda: 4 in run.statuses(VICTIM))
        until(lambda: any(entry["convicted"] for entry in run.ledger(RIDER)))
        stack.kill("superlink")
        run.server_killed_after = max(entry["round"] for entry in run.ledger())
        assert not stack.healthy("gateway")
        stack.up("superlink")

        assert stack.exit_status("job") == 0, stack.log("job")
        yield run
    finally:
        stack.down()


def test_the_rider_is_named_by_a_server_that_knows_no_truth(run: Outcome) -> None:
    summary = json.loads((run.folder / "summary.json").read_text())
    assert summary["free_rider_names"] == [RIDER]
    assert summary["true_free_riders"] is None
    assert f"Free riders: {RIDER}\n" in run.stack.log("job")
    assert RIDER in (run.folder / "report.html").read_text()


def test_the_honest_sites_train_the_model_in_every_round_once(run: Outcome) -> None:
    for site in {"site-b", "site-c", OWN_DATA} & run.stack.services.keys():
        assert [entry["round"] for entry in run.ledger(site)] == list(range(1, ROUNDS + 1))
        assert run.statuses(site)[ROUNDS] == "kept"
    assert json.loads((run.folder / "summary.json").read_text())["accuracy"] > 0.5


def test_a_killed_site_is_not_accused_and_rejoins_under_its_id(run: Outcome) -> None:
    entries = run.ledger(VICTIM)
    statuses = run.statuses(VICTIM)
    assert [statuses[round] for round in (1, 2, ROUNDS)] == ["kept", "missing", "kept"]
    assert "held" in (statuses.get(3), statuses[4])
    assert f"Round 2: {VICTIM} is missing" in run.stack.log("job")
    assert not any(entry["flagged"] or entry["convicted"] for entry in entries)
    assert len({entry["node_id"] for entry in entries}) == 1


def test_a_restarted_server_keeps_the_model_from_the_rider(run: Outcome) -> None:
    assert run.server_killed_after < ROUNDS
    assert "will go on from its checkpoint" in run.stack.log("job")
    assert [entry["earlier_model"] for entry in run.ledger(RIDER)] == [None] + [0] * (ROUNDS - 1)
    assert run.stack.healthy(RIDER)


def test_the_checkpoint_is_for_its_owner_alone(run: Outcome) -> None:
    assert (run.folder / "checkpoint.npz").stat().st_mode & 0o777 == 0o600
