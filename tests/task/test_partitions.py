import numpy as np
import pytest

from flwr_freerider.config import RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.datasets import load_dataset
from flwr_freerider.task.partitions import share_out

LABELS = load_dataset("digits").train.y


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "shards"])
@pytest.mark.parametrize("clients", [5, 100])
def test_all_the_data_is_shared_out_once_and_nobody_is_empty(partition, clients):
    shares = share_out(RunConfig(partition=partition, clients=clients, dirichlet_alpha=0.05))
    assert len(shares) == clients and all(map(len, shares))
    assert sorted(np.concatenate(shares)) == list(range(len(LABELS)))


def test_shards_have_two_classes_and_very_unequal_sizes():
    shares = share_out(RunConfig(partition="shards", clients=20))
    assert {len(set(LABELS[rows])) for rows in shares} == {2}
    assert 9 < max(map(len, shares)) / min(map(len, shares)) < 15


def test_too_many_clients_for_the_data_are_refused():
    with pytest.raises(FreeRiderError, match="2000 clients need 2000 examples"):
        share_out(RunConfig(clients=2000))
