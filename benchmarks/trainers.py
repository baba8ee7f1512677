"""The same guarded round with each way of training: the plain loop, `vmap`, hand-written layers."""

from statistics import median

from flwr_freerider.client.job import Trainer
from flwr_freerider.client.mapped import train_mapped
from flwr_freerider.client.plain import train_each
from flwr_freerider.client.stacked import train_stacked
from flwr_freerider.client.trainers import trainer_for_one
from flwr_freerider.config import RunConfig
from flwr_freerider.experiments.tables import Table
from flwr_freerider.server.federation import Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from flwr_freerider.simulation.cluster import ray_session

MLP, LENET = "benchmarks.own_models:Mlp", "benchmarks.own_models:LeNet"
MODELS = {
    "A user's MLP": {"model": MLP},
    "A user's MLP, with Adam": {"model": MLP, "optimizer": "adam", "learning_rate": 0.001},
    "A user's MLP, with MOON": {"model": MLP, "algorithm": "moon"},
    "A user's LeNet": {"model": LENET},
    "mlp": {"model": "mlp"},
    "cnn": {"model": "cnn"},
}


def round_seconds(config: RunConfig, train: Trainer) -> float:
    federation, clients = Federation(config), BuiltInClients(config)
    clients.train = train
    with BuiltInNodes(clients, workers=None) as nodes:
        federation.enrol(nodes.partitions)
        for _ in range(config.rounds):
            federation.play_round(nodes)
    return median(row["seconds"] for row in federation.history[1:])


def row(name: str, config: RunConfig) -> list[str]:
    plain = round_seconds(config, train_each)

    def cell(train: Trainer) -> str:
        seconds = round_seconds(config, train)
        return f"{seconds:.2f} ({plain / seconds:.1f}×)"

    by_hand = cell(train_stacked) if trainer_for_one(config) is train_stacked else ""
    return [name, f"{plain:.2f}", cell(train_mapped), by_hand]


def table(config: RunConfig) -> Table:
    with ray_session(None):
        rows = [row(name, config.replace(**options)) for name, options in MODELS.items()]
    title = f"Seconds a round of {config.clients} clients, by trainer, without the checkpoint"
    return Table(title, ["Model", "The plain loop", "vmap", "Hand-written layers"], rows)
