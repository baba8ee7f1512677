"""Small federations on the digits, in this process."""

from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.quirks import QuirkyTrainer
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients
from flwr_freerider.simulation.grid import SimulationGrid


def federate(quirk="", pool=None, **options):
    config = RunConfig.parse({"samples_per_client": 40, "rounds": 6, "seed": 31} | options)
    clients = BuiltInClients(config)
    if quirk:
        clients.train = QuirkyTrainer(clients.train, quirk)
    grid = SimulationGrid(clients, config.clients, workers=0)
    federation = Federation(config)
    federation.enrol(grid.partitions)
    federation.pool = pool
    for round in range(1, config.rounds + 1):
        federation.play_round(grid, evaluate=round == config.rounds)
    return federation


def named_exactly(federation):
    return federation.guard.report.free_riders == set(federation.true_riders)


def honest_flags(federation):
    entries = federation.guard.report.entries()
    return [e for e in entries if e.flagged and e.node_id not in federation.true_riders]
