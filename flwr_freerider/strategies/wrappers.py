"""The strategies that wrap one another, and the differential-privacy wrapper among them."""

import gc
import inspect
from collections.abc import Iterator
from functools import cache

from flwr_freerider.screening.privacy import Privacy
from flwr_freerider.trees.growth import Scheme

HOOKS = ("configure_train", "aggregate_train", "configure_fit", "aggregate_fit")
CONTAINERS = (dict, list, tuple)
SCHEMES: dict[str, Scheme] = {"FedXgbBagging": "bagging", "FedXgbCyclic": "cyclic"}


def strategies_within(guard: object) -> list[object]:
    """The strategy that the guard wraps, and each that it holds under any attribute, outside in."""
    found = [guard]
    for strategy in found:
        for held in _attributes(strategy):
            kind: type = type(held)
            if _is_strategy(kind) and not any(held is known for known in found):
                found.append(held)
    return found[1:]


def calling_strategies() -> Iterator[object]:
    """The strategies whose hooks are running now, inside out.

    Flower's wrappers tell the strategy inside them nothing, so only the call stack shows them.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name in HOOKS:
            yield frame.f_locals.get("self")
        frame = frame.f_back


def is_flowers_own(strategy: object, hook: str) -> bool:
    """Whether this hook is Flower's code, so that what it needs of a reply is known."""
    return str(getattr(getattr(strategy, hook, None), "__module__", "")).startswith("flwr.")


def boosting_of(guard: object) -> Scheme | None:
    """Which of Flower's strategies for XGBoost the guard holds. Both APIs name them alike."""
    names = (kind.__name__ for one in strategies_within(guard) for kind in type(one).__mro__)
    return next((SCHEMES[name] for name in names if name in SCHEMES), None)


def privacy_around(guard: object) -> Privacy | None:
    """The privacy wrapper that the guard holds, or else one that is calling it."""
    # Innermost first, since a user's wrapper may pass on the attributes of the one that it holds.
    inside = [(strategy, False) for strategy in reversed(strategies_within(guard))]
    for strategy, is_outside in [*inside, *((caller, True) for caller in calling_strategies())]:
        size = getattr(strategy, "num_sampled_clients", None)
        if size and hasattr(strategy, "noise_multiplier"):
            return Privacy(strategy, size, is_outside, bool(getattr(strategy, "accountant", None)))
    return None


def _attributes(owner: object) -> list[object]:
    """Its attributes' values, slots included, and the items of the containers among them."""
    values = [*gc.get_referents(owner), *getattr(owner, "__dict__", {}).values()]
    return values + gc.get_referents(*(value for value in values if type(value) in CONTAINERS))


@cache
def _is_strategy(kind: type) -> bool:
    return any(hasattr(kind, hook) for hook in HOOKS)
