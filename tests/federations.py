"""Small federations on the digits, in this process."""

from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.quirks import QuirkyTrainer
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes


def federate(quirk="", pool=None, **options):
    config = RunConfig.parse({"samples_per_client": 40, "rounds": 6, "seed": 31} | options)
    clients = BuiltInClients(config)
    if quirk:
        clients.train = QuirkyTrainer(clients.train, quirk)
    nodes = BuiltInNodes(clients)
    federation = Federation(config)
    federation.enrol(nodes.partitions)
    federation.pool = pool
    for round in range(1, config.rounds + 1):
        federation.play_round(nodes, evaluate=round == config.rounds)
    return federation


def named_exactly(federation):
    return federation.guard.report.free_riders == set(federation.true_riders)


def honest_flags(federation):
    entries = federation.guard.report.entries()
    return [e for e in entries if e.flagged and e.node_id not in federation.true_riders]
