"""An ordinary ServerApp, but for the line that wraps the strategy."""

from flwr.app import Array, ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from flwr_freerider import FreeRiderGuard
from spirals.task import new_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = FedAvg(min_available_nodes=5, min_train_nodes=5)
    strategy = FreeRiderGuard(strategy)  # the one line

    arrays = ArrayRecord({name: Array(array) for name, array in new_model().items()})
    rounds = int(context.run_config["rounds"])
    result = strategy.start(grid, arrays, num_rounds=rounds)

    print(f"Accuracy: {result.evaluate_metrics_clientapp[rounds]['accuracy']:.3f}")
    print(f"Free riders: {sorted(strategy.report.free_riders)}")
