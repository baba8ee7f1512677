"""An ordinary ClientApp. The mod is here only to give the guard someone to catch."""

from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from flwr_freerider import free_rider_mod
from spirals.task import Model, accuracy, fit, load_points

app = ClientApp(mods=[free_rider_mod("delta", partitions=[2])])


@app.train()
def train(message: Message, context: Context) -> Message:
    partition = int(context.node_config["partition-id"])
    print(f"Partition {partition} is node {context.node_id}")
    model, (points, arms) = received(message), load_points(seed=partition)
    fit(model, points, arms)
    arrays = ArrayRecord({name: Array(array) for name, array in model.items()})
    metrics = MetricRecord({"num-examples": len(arms)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    points, arms = load_points(seed=1000 + int(context.node_config["partition-id"]))
    score = accuracy(received(message), points, arms)
    metrics = MetricRecord({"num-examples": len(arms), "accuracy": score})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def received(message: Message) -> Model:
    return {name: array.numpy() for name, array in message.content["arrays"].items()}
