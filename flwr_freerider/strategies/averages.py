"""FedAvg is linear, so the marks can be taken out of its result rather than of every reply."""

from flwr.app import ArrayRecord, MetricRecord
from flwr.serverapp.strategy import FedAvg, Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from flwr_freerider.screening.codec import decode
from flwr_freerider.screening.sent import Mark
from flwr_freerider.screening.traces import without
from flwr_freerider.strategies.records import to_array
from flwr_freerider.strategies.wrappers import is_flowers_own

Aggregate = tuple[ArrayRecord | None, MetricRecord | None]


def is_plain_average(strategy: Strategy) -> bool:
    """Whether it is Flower's own average, with no code of the user's that could see a reply."""
    kind = type(strategy)
    known = is_flowers_own(strategy) and kind.aggregate_train is FedAvg.aggregate_train
    return (
        (known or vars(kind).get("only_averages", False))
        and not any(hasattr(FedAvg, name) for name in vars(strategy))
        and getattr(strategy, "train_metrics_aggr_fn", None) is aggregate_metricrecords
    )


def unmarked(aggregate: Aggregate, marks: dict[str, Mark]) -> Aggregate:
    arrays, _ = aggregate
    if arrays is not None:
        for key, mark in marks.items():
            mean = decode(arrays[key].data)
            arrays[key] = to_array(without(mark, mean, mean.dtype))
    return aggregate
