import io

import numpy as np
import pytest
from flwr.app import Message, RecordDict
from flwr.serverapp.strategy import FedAvg

from flwr_freerider.config import RunConfig
from flwr_freerider.server.averaging import SeededFedAvg
from flwr_freerider.simulation import flower_internals


def test_the_quick_average_of_quick_replies_is_bit_for_bit_flowers():
    flower_internals.start_run()
    rng = np.random.default_rng(0)
    results = [
        (
            {"w": rng.standard_normal((5, 7), np.float32).T, "steps": np.array(count)},
            {"num-examples": count, "train-loss": 1 / count},
        )
        for count in [3, 50, 11]
    ]
    replies = [
        Message(content, reply_to=Message(RecordDict(), node, "train"))
        for node, content in enumerate(flower_internals.quick_replies(results))
    ]
    for reply, (weights, _) in zip(replies, results, strict=True):
        for key, array in weights.items():
            assert np.array_equal(np.load(io.BytesIO(reply.content["arrays"][key].data)), array)
    arrays, metrics = SeededFedAvg(RunConfig(), {}).aggregate_train(1, replies)
    expected_arrays, expected_metrics = FedAvg().aggregate_train(1, replies)
    assert {k: v.data for k, v in arrays.items()} == {k: v.data for k, v in expected_arrays.items()}
    assert dict(metrics) == pytest.approx(dict(expected_metrics))
