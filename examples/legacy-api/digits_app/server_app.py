"""An ordinary legacy ServerApp, but for the line that wraps the strategy."""

import numpy as np
from flwr.app import Context
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp

from flwr_freerider import LegacyFreeRiderGuard


def server_fn(context: Context) -> ServerAppComponents:
    blank = ndarrays_to_parameters([np.zeros((10, 64)), np.zeros(10)])
    strategy = FedAvg(min_available_clients=5, min_fit_clients=5, initial_parameters=blank)
    rounds = int(context.run_config["rounds"])
    strategy = LegacyFreeRiderGuard(strategy, action="ban", last_round=rounds)  # the one line

    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=rounds))


app = ServerApp(server_fn=server_fn)
