"""Where a damaged model goes, and where the answer to it does not."""

import numpy as np
import pytest

from flwr_freerider import free_rider_mod
from tests.strategies.federation import MESSAGE, SOFTMAX, node, same

ECHO = free_rider_mod("echo", partitions=[0])
FIRST = SOFTMAX.initial()["weight"]


def is_damaged(weight):
    return np.vdot(weight, FIRST) < 0


def damaged_messages(api, rounds, **options):
    """The partition and kind of each."""
    found = []

    def look(message, context, call_next):
        (arrays,) = message.content.array_records.values()
        if is_damaged(arrays.to_numpy_ndarrays()[0]):
            found.append((context.node_config["partition-id"], message.metadata.message_type))
        return call_next(message, context)

    api.run(api.guard(api.strategy(), **options), mods=[look, ECHO], rounds=rounds)
    return found


def test_only_the_silent_client_gets_one_and_only_to_train(api):
    assert set(damaged_messages(api, 7)) == {(0, "train")}


@pytest.mark.parametrize("options", [{"watermark": False}, {"trusted": [node(0)]}], ids=str)
def test_none_goes_out_without_the_watermark_or_to_a_trusted_node(api, options):
    assert not damaged_messages(api, 5, **options)


def test_none_goes_out_in_the_last_round():
    assert [len(damaged_messages(MESSAGE, rounds)) for rounds in (3, 4)] == [0, 1]


@pytest.mark.parametrize("action", ["monitor", "exclude"])
def test_the_answer_reaches_neither_the_strategy_nor_the_metrics(api, action):
    class Careful:
        """Partition 0 answers a damaged model, with a step of this size."""

        initial = SOFTMAX.initial

        def __init__(self, step):
            self.step = step

        def fit(self, weights, partition, rng):
            if partition:
                return SOFTMAX.fit(weights, partition, rng)
            asked = is_damaged(next(iter(weights.values())))
            step = self.step * asked * rng.standard_normal(1, np.float32)
            return {key: array + step * np.sin(array) for key, array in weights.items()}, 50

    def run(step):
        strategy, offered = api.strategy(), []
        hook = "aggregate_train" if api is MESSAGE else "aggregate_fit"
        aggregate = getattr(strategy, hook)

        def counting(number, replies, *failures):
            offered.append(len(replies := list(replies)) + sum(map(len, failures)))
            return aggregate(number, replies, *failures)

        setattr(strategy, hook, counting)
        outcome = api.run(api.guard(strategy, action=action, seed=0), Careful(step), rounds=4)
        assert offered[2] == 4
        return outcome

    small, large = run(0.1), run(10)
    assert same(small.arrays, large.arrays) and small.train_metrics == large.train_metrics
