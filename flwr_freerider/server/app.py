"""The ServerApp, for `flwr run`: on Flower's simulation or on a real federation."""

import json
import time
from logging import INFO
from pathlib import Path

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.terminal import print_summary
from flwr_freerider.server.federation import Federation
from flwr_freerider.server.run_folder import RunFolder

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    options = dict(context.run_config)
    partitions: dict[int, int] = {}
    if options.get("deployment"):
        config = RunConfig.parse(options | {"free-riders": 0, "clients": options["clients"] or 1})
    else:
        stated = options.pop("clients")
        RunConfig.parse(options | {"clients": stated or options["free-riders"] or 1})
        partitions = _simulated_nodes(grid, int(stated))
        config = RunConfig.parse(options | {"clients": len(partitions)})
    federation = Federation(config)
    federation.enrol(partitions)
    folder = RunFolder.open(config)
    federation.pool = folder.path / "pool" if config.collude else None
    folder.load(federation)

    _wait_for(grid, config.clients - len(federation.guard._screen.banned), config.round_timeout)
    while federation.round < config.rounds:
        _wait_for(grid, 1, float("inf"))
        if config.names:
            names = json.loads(Path(config.names).read_bytes())
            federation.guard.report.names.update({int(node): names[node] for node in names})
        federation.play_round(grid)
        folder.save(federation, clients={})
        accuracy = federation.history[-1]["accuracy"]
        log(INFO, "Round %d of %d: accuracy %.4f", federation.round, config.rounds, accuracy)
    folder.finish(federation)
    print_summary(federation.summary(), folder.path)


def _simulated_nodes(grid: Grid, stated: int) -> dict[int, int]:
    """Each node's partition. It names the nodes and scores the verdicts; no detector sees it."""
    _wait_for(grid, 1, float("inf"))
    _, total = next(iter(_ask_places(grid, list(grid.get_node_ids())[:1]).values()))
    if stated and stated != total:
        raise FreeRiderError(
            f'clients is {stated}, but Flower started {total} nodes: add --federation-config "num-'
            f'supernodes={stated}"'
        )
    _wait_for(grid, total, float("inf"))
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
                "a node could not tell its partition; for real nodes, set deployment=true: "
                f"{reply.error.reason}"
            )
        index, total = (int(str(value)) for value in reply.content.config_records["place"].values())
        places[reply.metadata.src_node_id] = index, total
    return places


def _wait_for(grid: Grid, nodes: int, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while len(list(grid.get_node_ids())) < nodes and time.monotonic() < deadline:
        time.sleep(0.2)
