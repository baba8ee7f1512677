"""The strategies that wrap one another, and the differential-privacy wrapper among them."""

import gc
from collections.abc import Iterator

from flwr_freerider.screening.privacy import Privacy

HOOKS = ("configure_train", "aggregate_train", "configure_fit", "aggregate_fit")


def chain(strategy: object) -> Iterator[object]:
    """The strategy, and each that it wraps."""
    while any(hasattr(strategy, hook) for hook in HOOKS):
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def is_flowers_own(strategy: object) -> bool:
    """What those need of a reply is known. A user's may need less, or more."""
    return all(
        type(one).__module__.startswith("flwr.") and vars(one).keys().isdisjoint(HOOKS)
        for one in chain(strategy)
    )


def wrappers_around(guard: object, base: type) -> list[object]:
    """Flower's wrappers tell the strategy inside them nothing, so they have to be looked for."""
    kinds = [base]
    for kind in kinds:
        kinds += kind.__subclasses__()
    alive = [one for one in gc.get_referrers(*kinds) if type(one) in kinds and one is not guard]
    return [one for one in alive if any(inner is guard for inner in chain(one))]


def privacy_of(strategies: list[object], *, outside: bool) -> Privacy | None:
    for strategy in strategies:
        size = getattr(strategy, "num_sampled_clients", None)
        if size and hasattr(strategy, "noise_multiplier"):
            return Privacy(strategy, size, outside, bool(getattr(strategy, "accountant", None)))
    return None
