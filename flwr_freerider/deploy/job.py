"""Submit a run and see it through to its report.

Flower does not restart a ServerApp that died. The job does, as a new Flower run that goes on
from the checkpoint in the same run folder.
"""

import tomllib
from pathlib import Path

from flwr.app import UserConfig
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from flwr_freerider.deploy.superlink import SuperLink, UnreachableError
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.storage import read_json
from flwr_freerider.text import printable

PAUSE = wait_fixed(2)  # seconds


def see_through(link: SuperLink, *, app: Path, out: Path, config: UserConfig) -> None:
    """Run `app` into the folder `out`, waiting out any outage of the SuperLink."""
    config = {**config, "deployment": True, "resume": True, "out": str(out)}
    # The SuperLink refuses an unknown key too, but does not say which.
    project = tomllib.loads((app / "pyproject.toml").read_text("utf-8"))
    if unknown := config.keys() - project["tool"]["flwr"]["app"]["config"].keys():
        raise FreeRiderError(f"{min(unknown)} is not a setting: pyproject.toml lists them.")
    while True:
        try:
            _attempt(link, app, config)
            break
        except UnreachableError as error:
            print(f"{error}\nThe run will go on from its checkpoint when it is back.", flush=True)
            Retrying(retry=retry_if_exception_type(UnreachableError), wait=PAUSE)(link.runs)
    riders = read_json(out / "summary.json")["free_rider_names"]
    print(f"Free riders: {printable(', '.join(riders)) or 'none'}")
    print(printable(f"Report: {out / 'report.html'}"))


def _attempt(link: SuperLink, app: Path, config: UserConfig) -> None:
    # A restarted SuperLink takes a dead run for live, and a restarted job finds one that is.
    # Either way, two runs must not share a folder.
    for run in link.runs().values():
        if not run.outcome and run.config.get("out") == config["out"]:
            link.stop(run.id)
    run_id = link.start(app, config)
    for text in link.logs(run_id):
        print(text, end="", flush=True)
    run = link.runs()[run_id]
    if run.outcome != "completed":
        raise FreeRiderError(
            f"Run {run_id} {run.outcome}. {run.details} "
            "Starting the job again goes on from the last finished round."
        )
