"""The server averages the clients' models, round after round."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from quickstart.task import new_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    arrays = ArrayRecord(new_model().state_dict())
    strategy = FedAvg(fraction_evaluate=0, min_available_nodes=6, min_train_nodes=6)
    strategy.start(grid, arrays, num_rounds=int(context.run_config["num-server-rounds"]))
