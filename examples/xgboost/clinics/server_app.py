"""An ordinary ServerApp for bagging, but for the guard and its loss."""

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedXgbBagging

from clinics.task import SITES, load_rows, to_arrays, to_booster
from flwr_freerider import FreeRiderGuard

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    x, y = load_rows()

    def loss(arrays: ArrayRecord) -> np.ndarray:
        margins = to_booster(arrays).inplace_predict(x, predict_type="margin").astype(float)
        return np.logaddexp(0, margins) - y * margins  # each row's log loss

    bagging = FedXgbBagging(fraction_evaluate=0, min_available_nodes=SITES, min_train_nodes=SITES)
    strategy = FreeRiderGuard(bagging, loss=loss)
    result = strategy.start(grid, to_arrays(b""), num_rounds=int(context.run_config["rounds"]))

    print(f"Accuracy: {np.mean((to_booster(result.arrays).inplace_predict(x) > 0.5) == y):.3f}")
    print(f"Free riders: {sorted(strategy.report.free_riders)}")
    for member, line in strategy.report.statement(pool=1000).items():
        print(f"{member} is paid {line.amount}")
