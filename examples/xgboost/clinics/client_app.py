"""An ordinary XGBoost client, but for the two partitions that cheat."""

import numpy as np
import xgboost
from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from clinics.task import OPTIONS, load_rows, to_arrays, to_booster

COPIER, SHUFFLER = 2, 4

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    site = int(context.node_config["partition-id"])
    print(f"Partition {site} is node {context.node_id}")
    x, y = load_rows(site)
    if site == SHUFFLER:
        y = np.random.default_rng(0).permutation(y)

    booster = to_booster(message.content["arrays"])
    if site != COPIER:
        booster = xgboost.train(OPTIONS, xgboost.DMatrix(x, y), 1, xgb_model=booster)
    newest_tree = booster[booster.num_boosted_rounds() - 1 :].save_raw("json") if booster else b""

    arrays = to_arrays(newest_tree)
    metrics = MetricRecord({"num-examples": len(y)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
