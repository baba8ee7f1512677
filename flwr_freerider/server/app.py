"""The ServerApp, for `flwr run`: on Flower's simulation or on a real federation."""

import math
import time
from collections.abc import Set
from logging import INFO, WARNING
from pathlib import Path

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.common import log
from flwr.serverapp import Grid, ServerApp
from pydantic import TypeAdapter

from flwr_freerider.config import MAX_CLIENTS, RunConfig
from flwr_freerider.console import escape_what_the_console_lacks
from flwr_freerider.deploy.deadline import PunctualGrid
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.folder import read_folder
from flwr_freerider.report.terminal import print_summary
from flwr_freerider.screening.announcer import log_some
from flwr_freerider.server.federation import Federation
from flwr_freerider.server.run_folder import RunFolder

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    escape_what_the_console_lacks()
    options = dict(context.run_config)
    partitions: dict[int, int] = {}
    if options.get("deployment"):
        config = RunConfig.parse(options | {"free-riders": 0, "clients": options["clients"] or 1})
        grid = PunctualGrid(grid)
    else:
        stated = options.pop("clients")
        RunConfig.parse(options | {"clients": stated or MAX_CLIENTS})
        partitions = _simulated_nodes(grid, int(stated))
        config = RunConfig.parse(options | {"clients": len(partitions)})
    federation = Federation(config, saved=RunFolder.saved_task(config))
    federation.enrol(partitions)
    with RunFolder.open(config) as folder:
        federation.pool = folder.path / "pool" if config.collude else None
        folder.load(federation)
        expected = config.clients
        while federation.round < config.rounds:
            if config.deployment:
                _gather_sites(grid, federation, expected)
                expected = 0  # From now on, a round starts without the sites that are away.
            federation.play_round(grid)
            _account_for_round(federation)
            folder.save(federation, clients={})
        folder.finish(federation)
    print_summary(read_folder(folder.path), folder.path)


def _gather_sites(grid: Grid, federation: Federation, expected: int) -> None:
    """Wait for the expected sites for one timeout, and for ever while nobody could train."""
    config, screen = federation.config, federation.guard.screen
    banned = screen.access.banned()
    _wait_for(grid, expected - len(banned), banned, config.round_timeout)
    _wait_for(grid, 1, banned)
    if config.names:
        screen.recorder.names.update(_read_names(Path(config.names)))


def _read_names(path: Path) -> dict[int, str]:
    try:
        return TypeAdapter(dict[int, str]).validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FreeRiderError(f"cannot read the names in {path}: {error.strerror}") from error
    except ValueError as error:
        raise FreeRiderError(f"{path} is not a JSON object from node ids to names") from error


def _account_for_round(federation: Federation) -> None:
    report, round = federation.guard.report, federation.round
    entries = list(report.entries(round))
    absences = [
        f"{report.names.get(entry.node_id, entry.node_id)} is missing: {entry.reason}"
        for entry in entries
        if entry.status == "missing"
    ]
    # Later on this is an outage, but at the start it is a mistake that would use up every round.
    if round == 1 and absences and len(absences) == len(entries) and not federation.feigning:
        raise FreeRiderError(f"no node finished round 1. {absences[0]}")
    log_some(WARNING, absences, lambda absence: f"Round {round}: {absence}", "missing clients")
    accuracy = federation.history[-1]["accuracy"]
    log(INFO, "Round %d of %d: accuracy %.4f", round, federation.config.rounds, accuracy)


def _simulated_nodes(grid: Grid, stated: int) -> dict[int, int]:
    """Each node's partition. It names the nodes and scores the verdicts; no detector sees it."""
    _wait_for(grid, 1)
    _, total = next(iter(_ask_places(grid, list(grid.get_node_ids())[:1]).values()))
    if stated and stated != total:
        raise FreeRiderError(
            f'clients is {stated}, but Flower started {total} nodes: add --federation-config "num-'
            f'supernodes={stated}"'
        )
    _wait_for(grid, total)
    return {
        node: index for node, (index, _) in _ask_places(grid, list(grid.get_node_ids())).items()
    }


def _ask_places(grid: Grid, nodes: list[int]) -> dict[int, tuple[int, int]]:
    places = {}
    for reply in grid.send_and_receive(
        [Message(RecordDict(), n, MessageType.QUERY) for n in nodes]
    ):
        if reply.has_error():
            raise FreeRiderError(
                "a simulated node cannot start (real nodes need deployment=true): "
                f"{reply.error.reason}"
            )
        index, total = (int(str(value)) for value in reply.content.config_records["place"].values())
        places[reply.metadata.src_node_id] = index, total
    return places


def _wait_for(
    grid: Grid, nodes: int, banned: Set[int] = frozenset(), timeout: float = math.inf
) -> None:
    deadline, reported = time.monotonic() + timeout, None
    while (online := len(set(grid.get_node_ids()) - banned)) < nodes:
        if time.monotonic() > deadline:
            return
        if online != reported:
            log(INFO, "Waiting for nodes that may train: %d of %d are online", online, nodes)
            reported = online
        time.sleep(0.5)
