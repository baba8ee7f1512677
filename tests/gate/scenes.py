"""Federations under `action="withhold"`, with a record of what each client is sent."""

from collections import defaultdict

from flwr_freerider import RoundJudged, SimulationGrid
from tests.strategies.federation import same
from tests.strategies.models import Torch, mlp

NETWORK = Torch(mlp(64, 32, 10))


def arrays_in(message):
    return next(iter(message.content.array_records.values())).to_numpy_ndarrays()


class Scene:
    """Partition 0 plays `habit`, a mod for each round's training or None, and may be offline."""

    def __init__(
        self, api, habit=lambda round: None, online=lambda round: True, nodes=6, **options
    ):
        self.api, self.habit, self.online, self.nodes = api, habit, online, nodes
        self.events, self.sent, self.round = [], defaultdict(list), 1
        self.guard = self.new_guard(**options)

    def new_guard(self, strategy=None, **options):
        options = {"action": "withhold", "seed": 0, "on_event": self._note} | options
        return self.api.guard(strategy or self.api.strategy(model=NETWORK), **options)

    def run(self, rounds, mods=(), **how):
        grid = SimulationGrid(self.api.app(NETWORK, [self._play, *mods]), self.nodes, workers=0)
        grid.get_node_ids = lambda: list(grid.partitions)[not self.online(self.round) :]
        self.outcome = self.api.run(self.guard, NETWORK, grid=grid, rounds=rounds, **how)
        return self

    def models(self, kind="train", partition=0):
        """By round, the number of the model that it was sent. The last client is always honest."""
        known = [self.sent[self.nodes - 1, "train"][0][1]]
        known += [arrays for _, arrays in self.sent[self.nodes - 1, "evaluate"]]
        return {
            round: next(number for number, model in enumerate(known) if same(model, arrays))
            for round, arrays in self.sent[partition, kind]
        }

    def earned(self, node_id):
        model = self.guard.earned(node_id)
        return model if isinstance(model, list) else model.to_numpy_ndarrays()

    def _note(self, event):
        self.events.append(event)
        if isinstance(event, RoundJudged):
            self.round = event.round + 1

    def _play(self, message, context, call_next):
        partition, kind = context.node_config["partition-id"], message.metadata.message_type
        self.sent[partition, kind].append((self.round - (kind != "train"), arrays_in(message)))
        mod = self.habit(self.round) if (partition, kind) == (0, "train") else None
        return mod(message, context, call_next) if mod else call_next(message, context)
