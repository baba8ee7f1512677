"""Each client trains the model that it is sent on its own share of the digits."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from quickstart.task import fit, load_share, new_model

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    partition = int(context.node_config["partition-id"])
    print(f"Partition {partition} is node {context.node_id}")
    pixels, digits = load_share(partition, int(context.node_config["num-partitions"]))
    model = new_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    metrics = MetricRecord({"loss": fit(model, pixels, digits), "num-examples": len(digits)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
