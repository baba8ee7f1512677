"""An ordinary NumPyClient. The mod is here only to give the guard someone to catch."""

import numpy as np
from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

from flwr_freerider import free_rider_mod


class DigitsClient(NumPyClient):
    def __init__(self, partition: int, partitions: int) -> None:
        images, labels = load_digits(return_X_y=True)
        own = slice(partition, None, partitions)
        self.train_images, self.test_images, self.train_labels, self.test_labels = train_test_split(
            images[own] / 16, labels[own], random_state=0
        )
        self.model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.05)
        self.model.classes_ = np.arange(10)

    def fit(self, parameters, config):
        self.model.coef_, self.model.intercept_ = parameters
        self.model.partial_fit(self.train_images, self.train_labels)
        return [self.model.coef_, self.model.intercept_], len(self.train_labels), {}

    def evaluate(self, parameters, config):
        self.model.coef_, self.model.intercept_ = parameters
        errors = 1 - self.model.score(self.test_images, self.test_labels)
        return errors, len(self.test_labels), {}


def client_fn(context: Context) -> Client:
    partition = int(context.node_config["partition-id"])
    print(f"Partition {partition} is node {context.node_id}")
    return DigitsClient(partition, int(context.node_config["num-partitions"])).to_client()


app = ClientApp(client_fn, mods=[free_rider_mod("constant", partitions=[2])])
